"""Tells whether two boxes may show one product by their colour histograms, which blur and turning change little."""

import numpy as np

from retailkit._core.types import Pixels
from retailkit.video.flow import sampled

_LEVELS = 6  # bins for each channel; few, since cameras differ in white balance and exposure


def colour_histograms(image: Pixels, corners: Pixels) -> Pixels:
    """A row that sums to 1 for the middle of each box in an RGB image. A colour is shared among its nearest bins."""
    scaled = sampled(image, corners, points_per_side=16) * ((_LEVELS - 1) / 255)
    shares = (1 - np.abs(scaled[..., None] - np.arange(_LEVELS))).clip(0)
    red, green, blue = shares.transpose(2, 0, 1, 3)
    counts = np.einsum("npr,npg,npb->nrgb", red, green, blue)
    return counts.reshape(len(corners), _LEVELS**3) / scaled.shape[1]


def likeness(first: Pixels, second: Pixels) -> Pixels:
    """For each row of `first`, its intersection with the most similar row of `second`, from 0 to 1."""
    return np.minimum(first[:, None], second).sum(axis=2).max(axis=1, initial=0)
