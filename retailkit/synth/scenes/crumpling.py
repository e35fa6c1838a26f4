"""Bends the picture of a soft pack: it bulges, creases and shines."""

from functools import cache

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image
from retailkit.synth.steps import random_int, uniform

_PATTERNS = 128  # of creases; each is computed once, and so costs a pack only a resize
_PATTERN_PX = 96  # the side at which a pattern is computed
_CREASES = 22  # in one pattern
_FAINTEST = 0.15  # strength that shows, and so is worth its time
_SOFTNESS = {"bag": 1.0, "box": 0.2, "bottle": 0.0, "loose": 0.3}  # how much of a crumple each shape takes


def draw_crumple(strengths: tuple[float, float], rng: np.random.Generator) -> tuple[float, int]:
    """The strength and the pattern for one pack."""
    return uniform(rng, strengths), random_int(rng, (0, _PATTERNS - 1))


def crumpled(face: Image, shape: str, strength: float, pattern: int) -> Image:
    """A premultiplied face of the same size. `strength` is from 0 to 1."""
    strength *= _SOFTNESS[shape]
    if strength < _FAINTEST:
        return face
    height, width = face.shape[:2]
    shifts, shade, shine = _pattern(pattern)
    places = cv2.resize(shifts, (width, height)) * np.float32(strength)
    across = places[..., 0] * width + np.arange(width, dtype=np.float32)
    down = places[..., 1] * height + np.arange(height, dtype=np.float32)[:, None]
    bent = cv2.remap(face, across, down, cv2.INTER_LINEAR)
    alpha = cv2.extractChannel(bent, 3)
    gain = cv2.resize(cv2.convertScaleAbs(shade, alpha=128 * strength, beta=128), (width, height))
    white = cv2.multiply(cv2.resize(shine, (width, height)), alpha, scale=strength / 255)
    shaded = cv2.multiply(bent, cv2.merge([gain, gain, gain, np.full_like(gain, 128)]), scale=1 / 128)
    return cv2.min(cv2.add(shaded, cv2.merge([white] * 4)), cv2.merge([alpha] * 4))


@cache
def _pattern(number: int) -> tuple[Array, Array, Array]:
    """For each pixel: where its print comes from, as a shift in fractions of the sides; the change in its brightness,
    from -1 to 1; and its highlight, from 0 to 255. All follow from the relief of a creased pillow."""
    rng = np.random.RandomState(number)  # NumPy promises never to change this stream
    x, y = np.meshgrid(*[np.linspace(-1, 1, _PATTERN_PX, dtype=np.float32)] * 2)
    relief = 0.35 * (1 - x**4) * (1 - y**4) * (1 - 0.3 * x**2)
    for across, down, angle, reach, depth in rng.uniform(-1, 1, (_CREASES, 5)).tolist():
        local = (x - across + 1j * (y - down)) * complex(np.exp(3j * angle))
        length = 0.45 + 0.3 * reach
        ridge = np.maximum(0.3 * length - np.hypot(local.imag, 0.015), 0) * np.exp(-((local.real / length) ** 2))
        relief += 0.9 * depth * ridge
    slope_y, slope_x = np.gradient(relief, 2 / _PATTERN_PX)

    waist, slump, bow, view_x, view_y, lamp_x, gloss = rng.uniform(-1, 1, 7).tolist()
    # The outline only ever moves inwards, so the face needs no margin.
    squeeze = (0.09 + 0.07 * waist) * (1 - y**2) + 0.08 * (abs(slump) + slump * y)
    rounding = 0.05 * x * (x**2 - 1)  # the print is larger in the middle, which is nearer
    shift_x = x * squeeze + 0.07 * bow * (1 - y**2) * (1 - 0.7 * x**2) + rounding + 0.4 * view_x * relief
    shift_y = y * (0.05 * (1 - x**2) + 0.05 * (abs(bow) + bow * x)) + 0.4 * view_y * relief
    shade = (0.3 * slope_y - 0.3 * lamp_x * slope_x - 0.14 * (slope_x**2 + slope_y**2)).clip(-0.6, 0.25)
    off_mirror = (slope_x - 0.4 * lamp_x) ** 2 + (slope_y - 0.4) ** 2
    shine = (170 + 85 * gloss) * np.exp(-off_mirror / 0.03)
    return np.dstack([shift_x, shift_y]).astype(np.float32) / 2, shade.astype(np.float32), shine.astype(np.uint8)
