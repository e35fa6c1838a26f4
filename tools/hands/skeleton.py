"""A right hand's bones in a gripping pose, in millimetres.

The wrist is the origin. x runs to the fingertips, y to the thumb, and z out of the back of the hand.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Knuckle position, the three phalanges' lengths, and the radius at the base; from index finger to little finger.
FINGERS = (
    ((88, 26, 1), (43, 25, 19), 10.0),
    ((91, 5, 4), (47, 29, 20), 10.0),
    ((86, -14, 2), (44, 27, 20), 9.4),
    ((77, -31, -2), (35, 20, 18), 8.4),
)

# Degrees. The flexion of each finger's three joints, how far the fingers fan out, and the thumb's
# (swing away from the index finger, dip under the palm, flexion).
GRIPS = {
    "box": ([(28, 28, 14), (28, 32, 16), (28, 34, 16), (26, 32, 16)], 5, (42, 34, 14)),
    "wide": ([(10, 22, 14), (10, 26, 15), (12, 28, 15), (12, 26, 16)], 10, (50, 20, 12)),
    "bottle": ([(26, 44, 24), (32, 48, 26), (36, 50, 26), (38, 48, 26)], 3, (38, 42, 24)),
    "flat": ([(8, 10, 6), (8, 12, 7), (10, 13, 7), (10, 12, 8)], 2, (36, 16, 8)),
    "pinch": ([(38, 38, 20), (32, 36, 18), (22, 30, 16), (12, 24, 14)], 5, (28, 40, 16)),
    "power": ([(48, 74, 36), (56, 80, 38), (60, 82, 38), (64, 78, 36)], 0, (30, 36, 30)),
    "lead": ([(12, 16, 10), (30, 44, 22), (42, 58, 28), (48, 62, 30)], 4, (38, 28, 16)),
    "claw": ([(4, 42, 28), (6, 46, 30), (8, 48, 30), (8, 44, 28)], 9, (48, 32, 26)),
}


@dataclass(frozen=True)
class Bone:
    """A cone with round ends. `back` points out of its nail side."""

    start: Array
    end: Array
    start_radius: float
    end_radius: float
    back: Array


@dataclass(frozen=True)
class Skeleton:
    digits: list[list[Bone]]
    palm: list[Bone]
    arm: list[Bone]
    arm_axis: Array
    arm_length: float
    sleeve_from: float


def turn(axis: int, degrees: float) -> Array:
    """A rotation about x (0), y (1) or z (2)."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3, dtype=np.float32)
    matrix[first, first] = matrix[second, second] = cos
    matrix[first, second], matrix[second, first] = -sin, sin
    return matrix


def point(*xyz: float) -> Array:
    return np.array(xyz, np.float32)


def pose(grip: str, rng: np.random.Generator) -> Skeleton:
    flexions, fan, (swing, dip, curl) = GRIPS[grip]
    girth, reach, squeeze = rng.uniform(0.98, 1.16), rng.uniform(0.9, 1.02), rng.uniform(0.9, 1.25)
    up = point(0, 0, 1)
    digits, palm = [], []
    for index, ((knuckle, lengths, radius), flexion) in enumerate(zip(FINGERS, flexions, strict=True)):
        frame = turn(2, (1.2 - index) * (fan + rng.uniform(-1.5, 2)) + rng.normal(0, 1)) @ turn(0, (index - 1.2) * 4)
        angles = np.array(flexion) * squeeze + rng.normal(0, 3.5, 3)
        radii = np.array([1.04, 0.97, 0.86, 0.77]) * radius * girth
        digits.append(_chain(point(*knuckle), frame, np.array(lengths) * reach, radii, angles))
        palm.append(Bone(point(12, knuckle[1] * 0.46, 1), point(*knuckle), 14 * girth, radius * 1.17 * girth, up))
    frame = turn(2, swing + rng.normal(0, 5)) @ turn(1, dip + rng.normal(0, 5)) @ turn(0, -62)
    radii = np.array([16.5, 12.3, 10.6, 8.8]) * girth
    thumb = _chain(point(14, 15, -5), frame, np.array([45, 33, 24]) * reach, radii, np.array([0, curl, curl * 0.9]))
    palm += [
        thumb[0],
        Bone(point(20, 6, -11), thumb[0].end - point(4, 6, 2), 15 * girth, 11 * girth, up),  # ball of the thumb
        Bone(point(62, 20, -3), thumb[0].end, 9.5, 8.5, up),  # its web
        Bone(point(26, 14, -1), (thumb[0].end + point(58, 20, 0)) / 2, 13 * girth, 12 * girth, up),
        Bone(point(18, -17, -8), point(66, -31, -7), 14 * girth, 10.5 * girth, up),  # heel of the hand
        Bone(point(97, 23, -6), point(86, -28, -8), 8.5, 8, up),  # pads under the knuckles
    ]
    wrist = turn(2, rng.uniform(-10, 18)) @ turn(1, rng.uniform(-22, 6))
    arm = [
        Bone(wrist @ point(*start), wrist @ point(*end), thin * girth, thick * girth, up)
        for side in (-1, 0, 1)
        for start, end, thin, thick in (
            ((4, side * 10, -1), (-24, side * 9, -1), 15.5, 15.5),
            ((-24, side * 9, -1), (-220, side * 11, -1), 15.5, 31),
        )
    ]
    length = rng.uniform(45, 105)
    sleeve = length - rng.uniform(22, 40) if rng.random() < 0.25 else np.inf
    return Skeleton([*digits, thumb], palm, arm, wrist @ point(-1, 0, 0), length, sleeve)


def _chain(start: Array, frame: Array, lengths: Array, radii: Array, flexion: Array) -> list[Bone]:
    bones = []
    for index, length in enumerate(lengths):
        frame = frame @ turn(1, flexion[index])
        end = start + frame[:, 0] * float(length)
        bones.append(Bone(start, end, float(radii[index]), float(radii[index + 1]), frame[:, 2]))
        start = end
    return bones
