"""Local features: RootSIFT (Arandjelović and Zisserman, CVPR 2012)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

DESCRIPTOR_SCALE = 512
"""Descriptors have this length, so that they fit in bytes."""


class Features(NamedTuple):
    """`places` are complex, x + iy. So are `frames`: a feature's size, rotated by its angle."""

    places: Pixels
    frames: Pixels
    descriptors: Pixels

    @classmethod
    def joined(cls, parts: Sequence["Features"]) -> "Features":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def find_features(image: Pixels, stretch: tuple[float, float], most: int, mask: Pixels | None = None) -> Features:
    """The strongest features of an RGB image once stretched by (across, down), placed in the image as it is."""
    size = max(8, round(image.shape[1] * stretch[0])), max(8, round(image.shape[0] * stretch[1]))
    how = cv2.INTER_AREA if max(stretch) <= 1 else cv2.INTER_LINEAR
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=how)
    within = None if mask is None else cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
    points, descriptors = cv2.SIFT.create(most, contrastThreshold=0.025).detectAndCompute(grey, within)
    if not points:
        return Features(np.zeros(0, np.complex64), np.zeros(0, np.complex64), np.zeros((0, 128), np.uint8))
    x, y, side, angle = np.array([(*point.pt, point.size, point.angle) for point in points], np.float32).T
    across, down, angle = image.shape[1] / size[0], image.shape[0] / size[1], np.radians(angle)
    places = (x + 0.25) * across - 0.5 + 1j * ((y + 0.25) * down - 0.5)  # OpenCV's SIFT is off by a quarter pixel
    # The angle is a gradient's, which turns against the stretch.
    frames = side * np.sqrt(across * down) * np.exp(1j * np.angle(np.cos(angle) / across + 1j * np.sin(angle) / down))
    roots = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1)) * DESCRIPTOR_SCALE
    return Features(places.astype(np.complex64), frames.astype(np.complex64), roots.clip(0, 255).astype(np.uint8))
