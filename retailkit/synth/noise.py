"""The noise step: white Gaussian noise, per pixel and channel, rounded and clipped.

Drawing normal numbers would cost more than all other steps together. So *magnitudes* are copied in short runs from
random places in a table of normal draws, and every *sign* is a fresh random bit. The signs make any two values
uncorrelated, in one image or in two, at any offset; a plain window into the table would repeat between images.
"""

from functools import cache, lru_cache
from typing import TypedDict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from retailkit.data.images import Pixels
from retailkit.data.opencv import cv2
from retailkit.synth.draws import uniform, whole
from retailkit.synth.recipe import NoiseSettings

# Stored images are replayed from these numbers: changing one changes the noise of every seed.
_TABLE = 2**19
_RUN = 256
_STRIP = 2**19


class NoiseParams(TypedDict):
    sigma: float
    seed: int


def draw_noise(settings: NoiseSettings, rng: np.random.Generator) -> NoiseParams:
    return {"sigma": uniform(rng, settings.sigma), "seed": whole(rng, (0, 2**48 - 1))}


def add_noise(image: Pixels, sigma: float, seed: int) -> None:
    """Add noise in place, to a contiguous image. `sigma` is on the 0–255 scale."""
    if not sigma:
        return
    runs, bits, values = _magnitudes(sigma), np.random.SFC64(seed), image.reshape(1, -1)
    for start in range(0, image.size, _STRIP):
        strip = values[:, start : start + _STRIP]
        count = -(-strip.size // _RUN)
        raw = bits.random_raw(count * (1 + _RUN // 64))
        magnitude = runs[raw[:count].view(np.int64) & (_TABLE - 1)].reshape(1, -1)[:, : strip.size]
        up = np.unpackbits(raw[count:].view(np.uint8), count=strip.size)[None]
        up *= magnitude
        magnitude -= up
        cv2.subtract(cv2.add(strip, up, up), magnitude, strip)


@cache
def _normal_table() -> Pixels:
    # RandomState, because NumPy promises never to change its stream.
    return np.random.RandomState(71).standard_normal((1, _TABLE + _RUN)).astype(np.float32)


@lru_cache(maxsize=8)
def _magnitudes(sigma: float) -> Pixels:
    return sliding_window_view(cv2.convertScaleAbs(_normal_table(), alpha=sigma)[0], _RUN)
