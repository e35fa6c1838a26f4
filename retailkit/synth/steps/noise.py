"""The noise step: white Gaussian noise, per pixel and channel, rounded and clipped.

Drawing normal numbers would cost more than all other steps together, so they are copied in short runs from random
places in a table that holds every draw with both signs. The expected correlation of any two values is then zero, in
one image or in two, at any offset. One long window into the table would repeat between images.
"""

import hashlib
from functools import cache, lru_cache
from typing import Annotated, Any, TypedDict

import numpy as np
from pydantic import Field

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.synth.picture import Picture
from retailkit.synth.steps.step import RANGE, BuiltInStep, random_int, ranged, uniform

# Stored images are replayed from these numbers: changing one changes the noise of every seed.
_TABLE = 2**20
_RUN = 256
_STRIP = 2**19


class NoiseParams(TypedDict):
    sigma: float
    seed: int


_Sigma = Annotated[float, Field(strict=True, ge=0, le=100)]


class NoiseSettings(BuiltInStep):
    sigma: Annotated[tuple[_Sigma, _Sigma], *RANGE] = ranged((0.0, 0.0), "a number from 0 to 100")

    def draw(self, picture: Picture, rng: np.random.Generator) -> NoiseParams:
        sigma = uniform(rng, self.sigma)
        if picture.scale != 1:  # shrinking averages noise away; few distinct values keep the tables cached
            sigma = round(sigma * picture.scale * 4) / 4
        return {"sigma": sigma, "seed": random_int(rng, (0, 2**48 - 1))}

    def render(self, picture: Picture, params: NoiseParams) -> None:
        picture.image = picture.image.copy()
        add_noise(picture.image, **params)


def add_noise(image: Pixels, sigma: float, seed: int) -> None:
    """Add noise in place, to a contiguous image. `sigma` is on the 0–255 scale."""
    if not sigma:
        return
    (runs, kind), values = _runs(sigma), image.reshape(1, -1)
    for start in range(0, image.size, _STRIP):
        strip = values[:, start : start + _STRIP]
        bits = hashlib.shake_128(b"%d %d" % (seed, start)).digest(4 * -(-strip.size // _RUN))
        noise = runs[np.frombuffer(bits, "<u4") & (_TABLE - 1)].view(kind).reshape(1, -1)[:, : strip.size]
        if noise.dtype == np.int8:  # shifted by 128, the image is signed too, and like types add five times as fast
            strip ^= 128
            cv2.add(strip.view(np.int8), noise, strip.view(np.int8))
            strip ^= 128
        else:
            cv2.add(strip, noise, strip, dtype=cv2.CV_8U)


@cache
def _normal_table() -> Pixels:
    # RandomState, because NumPy promises never to change its stream.
    half = np.random.RandomState(71).standard_normal(_TABLE // 2).astype(np.float32)
    return np.concatenate([half, -half, half[:_RUN]])


@lru_cache(maxsize=8)
def _runs(sigma: float) -> tuple[Pixels, np.dtype[Any]]:
    """The run that starts at each place, as one opaque element, which NumPy copies at once; and the values' type."""
    table = _normal_table()
    depth = cv2.CV_8S if sigma <= 24 else cv2.CV_16S  # no draw in the table is beyond 5 σ
    values = cv2.addWeighted(table[None], sigma, table[None], 0, 0, dtype=depth)
    return np.ndarray(_TABLE, f"V{_RUN * values.itemsize}", values, strides=values.itemsize), values.dtype
