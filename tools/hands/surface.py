"""The skin round a skeleton, as a signed distance field. Points are arrays of shape (3, n)."""

from functools import reduce

import numpy as np

from tools.hands.skeleton import Array, Bone, Skeleton


def bone_distance(bone: Bone, points: Array) -> Array:
    axis = bone.end - bone.start
    offset = points - bone.start[:, None]
    along = np.clip(axis @ offset / (axis @ axis), 0, 1)
    offset -= axis[:, None] * along
    radius = np.float32(bone.start_radius) + np.float32(bone.end_radius - bone.start_radius) * along
    return np.sqrt(np.einsum("ij,ij->j", offset, offset)) - radius


def blend(first: Array, second: Array, width: float) -> Array:
    """The union of two shapes, with the crease between them filled."""
    overlap = np.maximum(width - np.abs(first - second), 0)
    return np.minimum(first, second) - overlap * overlap / (4 * width)


def distance(hand: Skeleton, points: Array) -> Array:
    def join(bones: list[Bone], width: float) -> Array:
        return reduce(lambda a, b: blend(a, b, width), (bone_distance(bone, points) for bone in bones))

    arm = reduce(lambda a, b: blend(a, b, 7), (join(hand.arm[i : i + 2], 0.5) for i in (0, 2, 4)))
    along = hand.arm_axis @ points
    if np.isfinite(hand.sleeve_from):
        folds = 0.9 * np.sin(along / 4.5 + points[1] / 11 + 1.5 * np.sin(points[2] / 9))
        arm = arm - np.clip((along - np.float32(hand.sleeve_from)) / 4, 0, 1) * (3.5 + folds)
    body = blend(join(hand.palm, 7.5) + 0.8, arm, 7)
    # Fingers merge with the palm, but not with each other.
    digits = reduce(np.minimum, (join(digit[-3 + (i == 4) :], 1.6) for i, digit in enumerate(hand.digits)))
    return blend(body, digits, 5)


def gradient(hand: Skeleton, points: Array) -> Array:
    steps = np.eye(3, dtype=np.float32)[:, :, None] * 0.9
    slope = np.stack([distance(hand, points + step) - distance(hand, points - step) for step in steps])
    return slope / np.maximum(np.linalg.norm(slope, axis=0), 1e-6)


def march(hand: Skeleton, origins: Array, direction: Array, depth: float) -> tuple[Array, Array]:
    """Where parallel rays end, and which of them met the skin."""
    travelled = np.zeros(origins.shape[1], np.float32)
    live = np.arange(origins.shape[1])
    for _ in range(90):
        gap = distance(hand, origins[:, live] + direction[:, None] * travelled[live])
        travelled[live] += gap * 0.92
        live = live[(np.abs(gap) > 0.04) & (travelled[live] < depth)]
        if not live.size:
            break
    return origins + direction[:, None] * travelled, travelled < depth


def openness(hand: Skeleton, points: Array, normals: Array) -> Array:
    """Ambient light: 1 in the open, less between fingers."""
    shut = sum(np.clip(1 - distance(hand, points + normals * step) / step, 0, 1) for step in (2.5, 6, 12, 22))
    return np.clip(1 - 0.4 * shut, 0.05, 1)


def sunlight(hand: Skeleton, points: Array, light: Array) -> Array:
    """A soft shadow: 1 in the light, 0 in full shade."""
    gaps = (distance(hand, points + light[:, None] * step) / step for step in (4, 7, 11, 16, 23, 32, 44, 60))
    return np.clip(0.55 + 1.9 * reduce(np.minimum, gaps), 0, 1)
