"""The scene step: a cut-out pack on a background, in perspective, lit unevenly, and held by a hand."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from retailkit.imaging.images import Pixels, shrink
from retailkit.imaging.opencv import cv2
from retailkit.synth.backgrounds import Backgrounds
from retailkit.synth.bank import HandBank
from retailkit.synth.draws import random_int, uniform
from retailkit.synth.grip import GripParams, draw_grip, grip_layers
from retailkit.synth.hands import alpha_over
from retailkit.synth.recipe import SceneSettings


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


def draw_scene(
    settings: SceneSettings, backgrounds: Backgrounds, bank: HandBank, rng: np.random.Generator
) -> SceneParams:
    return {
        "size_px": settings.size_px,
        "background": backgrounds.hashes[random_int(rng, (0, len(backgrounds.hashes) - 1))],
        "window": [uniform(rng, span) for span in ((0.5, 1), (0, 1), (0, 1))],
        "span": uniform(rng, settings.span),
        "turn_deg": uniform(rng, settings.turn_deg),
        "shift": [uniform(rng, (-0.4, 0.4)) for _ in range(2)],
        "corner_shifts": [uniform(rng, (-settings.perspective, settings.perspective)) for _ in range(8)],
        "light": [round(gain * uniform(rng, (0.85, 1.15)), 4) for gain in [uniform(rng, settings.light)] * 4],
        "grip": draw_grip(bank, rng) if rng.random() < settings.grip else None,
        "still_background": rng.random() < settings.still_background,
    }


def render_scene(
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
    backdrop = cv2.cvtColor(_backdrop(backgrounds.read(scene["background"]), scene["window"], size), cv2.COLOR_RGB2RGBA)
    return cv2.cvtColor(alpha_over(backdrop, move(layer)), cv2.COLOR_RGBA2RGB), np.array(
        [left, top, left + wide, top + tall], float
    )


def _backdrop(photo: Pixels, window: list[float], size_px: int) -> Pixels:
    side = max(1, round(window[0] * min(photo.shape[:2])))
    left, top = (
        round(fraction * (length - side)) for fraction, length in zip(window[1:], photo.shape[1::-1], strict=True)
    )
    how = cv2.INTER_AREA if side > size_px else cv2.INTER_LINEAR
    return cv2.resize(photo[top : top + side, left : left + side], (size_px, size_px), interpolation=how)
