"""Colour and fine relief of the skin: tone, mottling, nails, creases, tendons, veins and sleeves."""

from dataclasses import dataclass

import numpy as np

from tools.hands.skeleton import Array, Bone, Skeleton, point
from tools.hands.surface import bone_distance

# sRGB of the back of the hand, from very light to very dark.
TONES = np.array([(236, 196, 176), (220, 172, 142), (198, 146, 110), (164, 112, 78), (120, 78, 54), (74, 49, 38)])


@dataclass
class Skin:
    """Per point: colour in linear light (3, n), height above the smooth surface in mm, and gloss."""

    colour: Array
    relief: Array
    gloss: Array

    def tint(self, amount: Array, *factors: float) -> None:
        self.colour = self.colour * (1 + amount * (point(*factors)[:, None] - 1))

    def paint(self, amount: Array, colour: Array) -> None:
        self.colour = self.colour + amount * (colour[:, None] - self.colour)


def linear(srgb: Array) -> Array:
    return (srgb / 255) ** 2.2


def ramp(value: Array, low: float, high: float) -> Array:
    share = np.clip((value - low) / (high - low), 0, 1)
    return share * share * (3 - 2 * share)


def bell(value: Array, width: float) -> Array:
    return np.exp(-np.square(value / width))


def mottle(points: Array, wavelength: float, rng: np.random.Generator) -> Array:
    """Smooth noise of unit variance."""
    waves = rng.normal(0, 3.6 / wavelength, (24, 3))
    return np.sin(waves @ points + rng.uniform(0, 7, (24, 1))).sum(axis=0) / np.sqrt(12)


def dress(hand: Skeleton, points: Array, normals: Array, darkness: float, rng: np.random.Generator) -> Skin:
    """`darkness` runs from 0 to 1 over `TONES`."""
    srgb = np.array([np.interp(darkness, np.linspace(0, 1, len(TONES)), channel) for channel in TONES.T])
    tone = linear(srgb * rng.normal(1, (0.01, 0.015, 0.035)))
    pale = tone * 0.55 + linear(np.array([226, 168, 146])) * (0.45 - 0.2 * darkness)
    count, age = points.shape[1], rng.uniform(0.5, 1.25)
    skin = Skin(np.repeat(tone[:, None], count, axis=1), np.zeros(count), np.ones(count))

    bones = [*hand.palm[:4], *(bone for digit in hand.digits for bone in digit), *hand.arm]
    gaps = np.stack([bone_distance(bone, points) for bone in bones])
    weights = np.exp(-(gaps - gaps.min(axis=0)) / 2.5)
    weights /= weights.sum(axis=0)
    facing = np.einsum("bn,bk,kn->n", weights, np.stack([bone.back for bone in bones]), normals)
    back, inside = ramp(facing, -0.1, 0.5), ramp(-facing, -0.1, 0.6)
    skin.paint(inside * ramp(points[0], -30, 5), pale)
    warp = mottle(points, 14, rng)
    _back_of_hand(skin, hand, points, back * weights[:4].sum(axis=0), age, rng)
    _palm_lines(skin, points, inside * ramp(-gaps[:4].min(axis=0), -16, -10), warp)
    for index, digit in enumerate(hand.digits):
        share = weights[4 + 3 * index : 7 + 3 * index].sum(axis=0)
        _joints(skin, digit[index == 4 :], points, (share * back, share * inside), warp, age)
        _nail(skin, digit[-1], points, share, pale)

    skin.tint(mottle(points, 45, rng), 1.02, 0.965, 0.96)
    skin.tint(mottle(points, 11, rng) * age, 0.975, 0.955, 0.95)
    skin.tint(mottle(points, 3, rng) * age, 0.975, 0.965, 0.96)
    skin.tint(ramp(mottle(points, 7, rng), 2.5, 3.2) * back, 0.8, 0.72, 0.66)
    skin.relief += age * (0.014 * mottle(points, 2.6, rng) + 0.05 * mottle(points, 9, rng))
    skin.relief += 0.22 * mottle(points, 30, rng)
    along = hand.arm_axis @ points
    skin.relief -= 0.07 * age * bell(along - 4, 12) * np.sin(along * 1.1 + warp)
    if np.isfinite(hand.sleeve_from):
        cloth = ramp(along, hand.sleeve_from, hand.sleeve_from + 1)
        skin.paint(cloth, linear(rng.uniform(35, 170) * rng.uniform(0.7, 1.25, 3)))
        skin.gloss *= 1 - cloth
    return skin


def _back_of_hand(
    skin: Skin, hand: Skeleton, points: Array, where: Array, age: float, rng: np.random.Generator
) -> None:
    x, y = points[:2]
    for bone in hand.palm[:4]:
        tendon = bone.end[1] * (0.3 + 0.7 * x / bone.end[0])
        ridge = bell(y - tendon, 3.4) * ramp(x, 20, 70) * where
        knuckle = bell(np.hypot(x - bone.end[0] - 1, y - bone.end[1]), 8.5) * where
        skin.relief += 0.65 * age * ridge + 1.7 * knuckle
        skin.tint(knuckle, 0.98, 0.86, 0.83)
    for _ in range(4):
        start, end, phase = rng.uniform(-16, 16), rng.uniform(-28, 24), rng.uniform(0, 7)
        path = start + (end - start) * x / 80 + 4 * np.sin(x / rng.uniform(9, 16) + phase)
        vein = bell(y - path, 2.1) * (1 - ramp(x, 55, 80)) * where * age
        skin.relief += 0.33 * vein
        skin.tint(vein, 0.9, 0.95, 1.0)


def _palm_lines(skin: Skin, points: Array, where: Array, warp: Array) -> None:
    x, y = points[:2]
    life = np.hypot((x - 28) / 1.45, y - 27) - 27
    for line in life, x - 56 - 0.3 * y, x - 72 - 0.2 * y - 0.004 * y * y, x - 4:
        groove = bell(line + 0.35 * warp, 1.0) * where
        skin.relief -= 0.3 * groove
        skin.tint(groove, 0.8, 0.68, 0.65)


def _joints(skin: Skin, bones: list[Bone], points: Array, sides: tuple[Array, Array], warp: Array, age: float) -> None:
    back, inside = sides
    for index, bone in enumerate(bones):
        axis = (bone.end - bone.start) / np.linalg.norm(bone.end - bone.start)
        offset = points - bone.start[:, None]
        if index:
            before = bone.start - bones[index - 1].start
            axis = axis + before / np.linalg.norm(before)
            axis /= np.linalg.norm(axis)
        along, near = axis @ offset, 1 - ramp(np.linalg.norm(offset, axis=0), 15, 24)
        if index:
            across = np.cross(axis, bone.back) @ offset
            patch = bell(along, 7.5 - 1.6 * index) * back * near
            wrinkle = np.cos(along * (2.3 + 0.02 * across**2) + 0.8 * warp)
            skin.relief += patch * (0.8 + 0.11 * age * wrinkle)
            skin.tint(patch * (1 - 0.6 * wrinkle), 0.89, 0.79, 0.77)
        crease = bell(along - (0 if index else 17) + 0.3 * warp, 1.0) * inside * (near if index else 1)
        skin.relief -= 0.4 * crease
        skin.tint(crease, 0.75, 0.6, 0.57)


def _nail(skin: Skin, tip: Bone, points: Array, share: Array, pale: Array) -> None:
    axis = (tip.end - tip.start) / np.linalg.norm(tip.end - tip.start)
    offset = points - tip.end[:, None]
    along, across = axis @ offset + 1.2, np.cross(axis, tip.back) @ offset
    skin.tint(bell(np.linalg.norm(offset, axis=0), 18) * share, 1.0, 0.86, 0.85)
    edge = (np.abs(along / 7.2) ** 3 + np.abs(across / (0.74 * tip.end_radius)) ** 3) ** (1 / 3)
    top = ramp(tip.back @ offset, 1, 3) * share
    nail = (1 - ramp(edge, 0.9, 1.02)) * top
    skin.paint(nail * 0.9, pale * (1.08, 1.04, 1.16))
    skin.paint(nail * ramp(along, 4.6, 5.8) * 0.7, np.sqrt(pale) * (0.85, 0.88, 0.84))
    skin.tint(bell(edge - 1.03, 0.1) * top, 0.76, 0.64, 0.62)
    skin.relief -= 0.22 * bell(edge - 1, 0.12) * top
    skin.gloss += 1.2 * nail
