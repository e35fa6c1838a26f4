"""Follows boxes from frame to frame by dense optical flow."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

_LEAST_PX = 32
_CHANGED_LEVELS = 18


def optical_flow(first: Pixels, second: Pixels) -> Pixels:
    """For each pixel of a small RGB image, the (x, y) by which it has moved in another."""
    if first.shape != second.shape or min(first.shape[:2]) < _LEAST_PX:
        return np.zeros((*first.shape[:2], 2), np.float32)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(1)
    return search.calc(cv2.cvtColor(first, cv2.COLOR_RGB2GRAY), cv2.cvtColor(second, cv2.COLOR_RGB2GRAY), None)  # type: ignore[call-overload]


def changed_pixels(first: Pixels, second: Pixels) -> Pixels:
    """Where two small RGB images of one size differ by more than noise."""
    return cv2.blur(cv2.absdiff(first, second), (3, 3)).max(axis=2) > _CHANGED_LEVELS


def sampled(image: Pixels, corners: Pixels, points_per_side: int = 6) -> Pixels:
    """The values on a grid over the middle of each box, of shape (boxes, points, channels) or (boxes, points)."""
    steps = np.linspace(0.15, 0.85, points_per_side)
    grid = np.column_stack([np.tile(steps, points_per_side), steps.repeat(points_per_side)])
    points = corners[:, None, :2] + grid * (corners[:, None, 2:4] - corners[:, None, :2])
    x, y = points.clip(0, np.subtract(image.shape[1::-1], 1)).astype(np.intp).transpose(2, 0, 1)
    return image[y, x]


def carried(corners: Pixels, flow: Pixels) -> Pixels:
    """Each box moved by the median flow inside it, so that fingers and background do not lead it astray."""
    return corners + np.tile(np.median(sampled(flow, corners), axis=1), 2)


def similarity(first: Pixels, second: Pixels) -> Pixels:
    """From 0 to 1, how alike two sets of `sampled` colours are, box by box."""
    first, second = first.astype(np.float32), second.astype(np.float32)
    contrast = np.abs(first - first.mean(axis=1, keepdims=True)).mean(axis=(1, 2))
    return np.exp(-np.abs(first - second).mean(axis=(1, 2)) / (2 * contrast + 20))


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
