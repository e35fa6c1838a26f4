"""Replays the scenes of release 0.2.0. Nothing here may change, since stored manifests must give the same bytes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypedDict

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.images import shrink
from retailkit.imaging.outline import convex_cut_out
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.layers import alpha_over
from retailkit.synth.picture import Instance, Picture
from retailkit.synth.scenes.backgrounds import Backgrounds, photo_window
from retailkit.synth.steps.blur import motion_blur

_MIN_WRIST = 0.15


class GripParams(TypedDict):
    """The arm comes from `angle_deg`, clockwise from the pack's right. `length` is the hand's, over the pack's longer
    side. The fingertips `reach` this fraction of the way from the pack's edge to its middle."""

    hand: str
    angle_deg: float
    length: float
    reach: float
    flip: bool


def grip_layers(grip: GripParams, corners: Pixels, size_px: int, bank: HandBank) -> tuple[Pixels, Pixels]:
    """The whole hand and its part in front, as premultiplied RGBA. `corners` are the pack's, complex and clockwise
    from its top left."""
    across, down = corners[1] - corners[0] + corners[2] - corners[3], corners[3] - corners[0] + corners[2] - corners[1]
    way = np.exp(1j * np.radians(grip["angle_deg"]))
    to_edge = min(abs(across) / max(abs(way.real), 1e-6), abs(down) / max(abs(way.imag), 1e-6)) / 4
    outward = way * across / abs(across)
    length_px = grip["length"] * max(abs(across), abs(down)) / 2
    hand = shrink(_wrist_at_left(bank.sprite(grip["hand"]).pixels), max(8, round(length_px)))
    # A clear rim on three sides: the border is replicated, which draws the wrist out into an arm.
    hand = cv2.copyMakeBorder(hand[:: -1 if grip["flip"] else 1], 1, 1, 0, 1, cv2.BORDER_CONSTANT, value=(0,) * 4)
    step = -outward * length_px / max(hand.shape[:2])
    origin = corners.mean() + outward * to_edge * (1 - grip["reach"]) - step * (hand.shape[1] + 0.5j * hand.shape[0])
    matrix = np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
    front = (hand * np.clip((0.5 - np.arange(len(hand)) / len(hand)) * 20, 0, 1)[:, None, None]).astype(np.uint8)
    whole_hand, part = (
        cv2.warpAffine(h, matrix, (size_px, size_px), borderMode=cv2.BORDER_REPLICATE) for h in (hand, front)
    )
    return whole_hand, part


def _wrist_at_left(sprite: Pixels) -> Pixels:
    """The wrist is where a cut-out ends in the longest straight edge. That edge is made the first column."""
    inset = min(3, min(sprite.shape[:2]) - 1)
    rotated = max(
        (np.rot90(sprite, turns)[:, inset:] for turns in range(4)), key=lambda image: int(image[:, 0, 3].sum())
    )
    rotated = rotated.copy()
    if (rotated[:, 0, 3] > 128).mean() < _MIN_WRIST:  # none: no arm is drawn
        rotated[:, 0] = 0
    return rotated


class SceneParams(TypedDict):
    """`window` is the part of the background: its side, left and top, as fractions of their ranges. `shift` and
    `corner_shifts` are fractions of the free room and of the pack's sides. `light` is the gain at the pack's
    corners.
    """

    size_px: int
    background: str
    window: list[float]
    span: float
    turn_deg: float
    shift: list[float]
    corner_shifts: list[float]
    light: list[float]
    grip: GripParams | None
    still_background: bool


def is_earlier_scene(params: Mapping[str, Any]) -> bool:
    """Whether a manifest line's `params` are those of a scene that 0.2.0 made."""
    return bool(params.get("scene")) and "products" not in params["scene"]


def replay_scene(picture: Picture, params: Mapping[str, Any]) -> dict[str, Any]:
    """Render the scene of a manifest line, and return the parameters of the steps that are still to come."""
    scene, blur = params["scene"], partial(motion_blur, **params["blur"])
    if picture.assets.backgrounds is None:
        raise RetailkitError("this image is a scene; give the backgrounds that it was made with")
    if (pack := convex_cut_out(picture.source)) is None:
        raise FileError("image", "has neither a plain background nor transparency, so it cannot be cut out")
    move = blur if scene["still_background"] else lambda layer: layer
    picture.image, box = _render(pack, scene, picture.assets.backgrounds, picture.assets.hands, move)
    picture.products = [Instance(None, box)]
    return {**params, "scene": None, "blur": None if scene["still_background"] else params["blur"]}


def _render(
    pack: Pixels, scene: SceneParams, backgrounds: Backgrounds, bank: HandBank, move: Callable[[Pixels], Pixels]
) -> tuple[Pixels, Pixels]:
    """The picture, and the pack's box in it with what the hand covers. `move` blurs the pack and its hand alone."""
    size = scene["size_px"]
    pack = shrink(cv2.cvtColor(pack, cv2.COLOR_RGBA2mRGBA), max(2, round(1.2 * scene["span"] * size)))
    height, width = pack.shape[:2]
    gains = cv2.resize(np.array(scene["light"], np.float32).reshape(2, 2), (width, height))[..., None]
    pack = np.dstack([np.minimum(pack[..., :3] * gains, pack[..., 3:]).astype(np.uint8), pack[..., 3]])
    flat = np.array([0, width, width + 1j * height, 1j * height])
    shifts = np.reshape(scene["corner_shifts"], (4, 2)) @ [width, 1j * height]
    corners = (
        (flat - flat.mean() + shifts)
        * np.exp(-1j * np.radians(scene["turn_deg"]))
        * scene["span"]
        * size
        / max(width, height)
    )
    room = np.maximum(size - np.array([np.ptp(corners.real), np.ptp(corners.imag)]), 0)
    corners += size * (0.5 + 0.5j) + (scene["shift"] * room) @ [1, 1j]
    here, there = (np.stack([places.real, places.imag], 1).astype(np.float32) - 0.5 for places in (flat, corners))
    layer = cv2.warpPerspective(pack, cv2.getPerspectiveTransform(here, there), (size, size))
    left, top, wide, tall = cv2.boundingRect((layer[..., 3] > 64).view(np.uint8))
    if scene["grip"]:
        behind, in_front = grip_layers(scene["grip"], corners, size, bank)
        layer = alpha_over(alpha_over(behind, layer), in_front)
    backdrop = cv2.cvtColor(
        photo_window(backgrounds.read(scene["background"]), scene["window"], size), cv2.COLOR_RGB2RGBA
    )
    return cv2.cvtColor(alpha_over(backdrop, move(layer)), cv2.COLOR_RGBA2RGB), np.array(
        [left, top, left + wide, top + tall], float
    )
