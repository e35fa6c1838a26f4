"""Estimates an image's noise."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

_TILE_PX = 12
_SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)


def estimate_noise(image: Pixels) -> float:
    """The σ, on the 0–255 scale, of the white noise per channel that would look alike in grey. It is read from the
    quieter tiles with Immerkær's filter. JPEG removes weak noise, and what it has removed is not counted."""
    rough = cv2.sepFilter2D(image.mean(2, dtype=np.float32), -1, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE)
    tiles = [max(1, side // _TILE_PX) for side in rough.shape[::-1]]
    power = cv2.resize(rough * rough, tiles, interpolation=cv2.INTER_AREA)
    live = power[power > 0.1]  # tiles that are clipped flat would hide the rest
    # The filter's gain is 36, grey holds a third of the variance, and the lower quartile of pure noise is 0.84 of it.
    return float(np.sqrt(np.quantile(live, 0.25) / 36 * 3 / 0.84)) if live.size > power.size / 4 else 0
