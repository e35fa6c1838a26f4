"""A hand that holds a pack: its fingers go behind it and come round the far edge, and its thumb's side lies in
front."""

import math
from typing import TypedDict

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.synth.draws import random_int, uniform
from retailkit.synth.hands.bank import HandBank
from retailkit.synth.hands.pasting import draw_glove, dressed
from retailkit.synth.layers import alpha_over

_LAYER_PX = 174


class Grip(TypedDict):
    """The arm comes from `angle_deg`, clockwise from the pack's right. `length` is the hand's, over the pack's longer
    side. The fingers `reach` this fraction of the way from the pack's edge to its middle."""

    hand: str
    angle_deg: float
    length: float
    reach: float
    flip: bool
    tone: float
    glove: list[int] | None
    fingertips: bool


def draw_grip(bank: HandBank, gloves: float, rng: np.random.Generator) -> Grip:
    return {
        "hand": bank[random_int(rng, (0, len(bank) - 1))].hash,
        "angle_deg": uniform(rng, (-15, 195)),
        "length": uniform(rng, (0.7, 1.1)),
        "reach": uniform(rng, (0.5, 1.3)),
        "flip": rng.random() < 0.5,
        "tone": uniform(rng, (-0.3, 0.2)),
        "glove": draw_glove(gloves, rng),
        "fingertips": rng.random() < 0.6,
    }


def gripped(pack: Pixels, corners: Pixels, grip: Grip, bank: HandBank) -> tuple[Pixels, Pixels]:
    """A pack's layer with the hand added, and the alpha of the hand's part in front. `corners` are as from `posed`."""
    size_px, zoom = len(pack), min(1, _LAYER_PX / len(pack))
    corners = corners * zoom
    across, down = corners[1] - corners[0] + corners[2] - corners[3], corners[3] - corners[0] + corners[2] - corners[1]
    way = np.exp(1j * math.radians(grip["angle_deg"]))
    to_edge = min(abs(across) / max(abs(way.real), 1e-6), abs(down) / max(abs(way.imag), 1e-6)) / 4
    outward, length_px = way * across / (abs(across) or 1), grip["length"] * max(abs(across), abs(down), 2) / 2
    arm = dressed(bank.arm(grip["hand"], length_px), grip["tone"], grip["glove"])
    hand, axis = (arm.pixels[::-1], len(arm.pixels) - 1 - arm.axis_px) if grip["flip"] else (arm.pixels, arm.axis_px)
    width, step = hand.shape[1], -outward * length_px / (hand.shape[1] - arm.wrist_px)

    def warped(sprite: Pixels, tips_at: complex, step: complex, border: int = cv2.BORDER_REPLICATE) -> Pixels:
        origin = tips_at - step * (sprite.shape[1] + 1j * axis)
        matrix = np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]])
        return cv2.warpAffine(np.ascontiguousarray(sprite), matrix, (round(size_px * zoom),) * 2, borderMode=border)

    tips_at = corners.mean() + outward * to_edge * (1 - grip["reach"])
    near_side = np.clip((axis - np.arange(len(hand))) / len(hand) * 20, 0, 1)[:, None, None]
    behind, front = warped(hand, tips_at, step), warped((hand * near_side).astype(np.uint8), tips_at, step)
    if grip["fingertips"] and abs(way.real) > 0.5:
        tips, side = (
            hand[:, -max(2, (width - arm.wrist_px) // 5) :],
            math.copysign(1, way.real) * across / (abs(across) or 1),
        )
        fade = np.clip(np.arange(tips.shape[1]) / tips.shape[1] * 4, 0, 1)[:, None]
        far_edge = corners.mean() - side * (abs(across) / 4 - 0.6 * tips.shape[1] * abs(step))
        front = alpha_over(
            front, warped((tips * fade).astype(np.uint8), far_edge, side * abs(step), cv2.BORDER_CONSTANT)
        )
    alpha, soft = cv2.extractChannel(front, 3), max(3, round(length_px / 12))
    # The contact shadow is a soft copy of the hand's front part, in black and on the pack alone.
    shadow = cv2.multiply(
        cv2.blur(alpha, (soft, soft)), cv2.resize(cv2.extractChannel(pack, 3), alpha.shape), scale=0.7 / 255
    )
    front[..., 3] = cv2.max(alpha, shadow)
    behind, front = (cv2.resize(part, (size_px, size_px)) for part in (behind, front))
    return alpha_over(alpha_over(behind, pack), front), alpha
