"""Gives a hand's cut-out a forearm of any length, from its wrist."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

_ARM_LENGTH, _WIDENING = 0.5, 0.25


class ArmSprite(NamedTuple):
    """Premultiplied RGBA with the fingers to the right. Its first column is the forearm, and its other borders are
    clear, so a warp that replicates the border draws the arm out of the picture.

    `to_hand` maps its pixels to the cut-out, taken as a unit square about the origin. The cut-out begins at the
    column `wrist_px`, and the forearm's axis is the row `axis_px`.
    """

    pixels: Pixels
    to_hand: Pixels
    wrist_px: int
    axis_px: float


def with_forearm(sprite: Pixels) -> ArmSprite:
    """From a premultiplied cut-out."""
    quarters = max(range(4), key=lambda each: _wrist_score(np.rot90(sprite[..., 3], each)))
    hand = np.rot90(sprite, quarters)
    height, width = hand.shape[:2]
    inset, length, room = width // 30, round(_ARM_LENGTH * width) + 2, round(_WIDENING * height / 2) + 2
    top, bottom = _longest_run(hand[:, inset, 3] > 128)
    section = hand[top:bottom, inset : inset + 3].astype(np.float32).mean(1)
    section = cv2.blur(section[:, None, :3] * 255 / np.maximum(section[:, None, 3:], 1), (1, (bottom - top) // 8 | 1))[
        :, 0
    ]

    # The wrist's own colours fade into a plain cylinder, since drawn out they would be stripes.
    along, axis = np.linspace(1, 0, length + inset)[None], room + (top + bottom - 1) / 2
    radius = (bottom - top) / 2 * (1 + _WIDENING * np.sin(along * np.pi / 2))
    across = (np.arange(height + 2 * room)[:, None] - axis) / radius
    own = section[((across.clip(-1, 1) + 1) / 2 * (len(section) - 1)).round().astype(int)]
    plain = section.mean(0) * (0.68 + 0.4 * np.sqrt(np.maximum(1 - across**2, 0)))[..., None]
    fade = np.minimum(2.5 * along, 1)[..., None]
    alpha = ((1 - np.abs(across)) * radius + 0.5).clip(0, 1)[..., None]
    pixels = np.pad(hand, ((room, room), (length, 2), (0, 0)))
    pixels[:, : length + inset] = np.dstack([(own + fade * (plain - own)).clip(0, 255) * alpha, 255 * alpha])

    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    here = np.array([(0, 0), (width, 0), (0, height)]) + (length - 0.5, room - 0.5)
    there = np.roll(corners, -quarters, 0)[[0, 1, 3]]
    to_hand = np.vstack([cv2.getAffineTransform(here.astype(np.float32), there.astype(np.float32)), (0, 0, 1)])
    return ArmSprite(pixels, to_hand, length, axis)


def gloved(arm: ArmSprite, colour: Sequence[float]) -> ArmSprite:
    """With the hand in a glove of an RGB colour, which keeps some of the skin's shading."""
    pixels, cuff = arm.pixels.copy(), arm.wrist_px + (arm.pixels.shape[1] - arm.wrist_px) // 4
    *skin, alpha = cv2.mean(pixels[:, cuff:])
    shading = 0.6 * alpha / 255 / max(sum(skin), 1)
    matrix = np.vstack([np.outer(colour, (shading, shading, shading, 0.4 / 255)), (0, 0, 0, 1)])
    glove = cv2.transform(pixels[:, cuff:], matrix)
    pixels[:, cuff:] = np.minimum(glove, glove[..., 3:])
    return arm._replace(pixels=pixels)


def _wrist_score(alpha: Pixels) -> float:
    """How much the left edge looks like a cut through a wrist: at once as thick as further in, not too thick, and at an
    end of the longer axis.
    """
    width = alpha.shape[1]
    cut, inner = (np.ptp(_longest_run(alpha[:, column] > 128)) for column in (width // 60, width // 7))
    lengthwise = width / max(alpha.shape)
    return cut * lengthwise**3 * min(cut / max(inner, 1), 1) ** 2 * min(0.55 * width / max(cut, 1), 1) ** 3


def _longest_run(solid: Pixels) -> tuple[int, int]:
    edges = np.flatnonzero(np.diff(solid, prepend=False, append=False)).reshape(-1, 2)
    return (
        tuple(edges[np.ptp(edges, axis=1).argmax()].tolist()) if len(edges) else (len(solid) // 2, len(solid) // 2 + 1)
    )
