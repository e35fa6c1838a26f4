"""A hand that holds a pack from its edge: the palm and fingers behind it, one side of the hand in front."""

from typing import TypedDict

import numpy as np

from retailkit.imaging.images import Pixels, shrink
from retailkit.imaging.opencv import cv2
from retailkit.synth.bank import HandBank
from retailkit.synth.draws import random_int, uniform

_MIN_WRIST = 0.15


class GripParams(TypedDict):
    """The arm comes from `angle_deg`, clockwise from the pack's right. `length` is the hand's, over the pack's longer
    side. The fingertips `reach` this fraction of the way from the pack's edge to its middle."""

    hand: str
    angle_deg: float
    length: float
    reach: float
    flip: bool


def draw_grip(bank: HandBank, rng: np.random.Generator) -> GripParams:
    return {
        "hand": bank[random_int(rng, (0, len(bank) - 1))].hash,
        "angle_deg": uniform(rng, (-15, 195)),
        "length": uniform(rng, (0.8, 1.2)),
        "reach": uniform(rng, (0.6, 1.3)),
        "flip": rng.random() < 0.5,
    }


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
