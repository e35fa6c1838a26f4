"""Tells the pack that an image is about from its neighbours on the shelf."""

import math

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

# A gap is the distance from the image's middle to a pack, over the square root of the pack's area.
_NEAR_GAP = 0.15  # as when a pack is held a little to one side
_FAR_GAP = 0.35  # beyond this, a small pack stands on the shelf behind
_SMALLER = 0.35  # of the area of the largest pack that matches: one under this stands behind it
_LARGE = 0.55  # of the image's longer side: a pack that spans this much is near the camera
_DOMINANT = 0.75  # of the image's longer side: one that spans this much was aimed at
_WHOLE = 0.95  # of a pack's area: with less inside the image, the camera was aimed at something else
_FILLING = 0.6  # of the image: a pack that covers this much is what a crop was cut for
_LEAST_SHOWN = 0.25  # of its print at the middle: with less, another pack is held in front of it
_ALIKE = 0.35  # the colours that two facings, or two sides of one pack, have in common


def is_subject(outline: Pixels, shown_at_middle: float, image: Pixels, largest_area: float) -> bool:
    """Whether the pack with this convex `outline` is the one that was photographed.

    The pack at the middle may be blurred, bent or missing from the catalogue, and a neighbour then matches best. So a
    pack must dominate the image, or show at its middle, or have the colours of what is there.
    """
    (height, width), area = image.shape[:2], cv2.contourArea(outline)
    if area < _SMALLER * largest_area:
        return False
    gap = -cv2.pointPolygonTest(outline, (width / 2, height / 2), True) / math.sqrt(area + 1)
    pack = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), outline.round().astype(np.int32), 1)
    span = max(cv2.boundingRect(pack)[2:]) / max(width, height)
    is_whole = cv2.countNonZero(pack) >= _WHOLE * area
    if pack.mean() >= _FILLING or (is_whole and span >= _DOMINANT):
        return True
    if gap <= (_NEAR_GAP if is_whole else 0):
        return shown_at_middle >= _LEAST_SHOWN
    return (gap < _FAR_GAP or span > _LARGE) and _colours_shared_with_middle(image, pack) >= _ALIKE


def _colours_shared_with_middle(image: Pixels, pack: Pixels) -> float:
    """From 0 to 1: the intersection of the colour histograms of a pack and of the rest of the image's middle."""
    height, width = pack.shape
    middle = np.zeros_like(pack)
    middle[3 * height // 8 : 5 * height // 8, 3 * width // 8 : 5 * width // 8] = 1
    lab, histograms = cv2.cvtColor(image, cv2.COLOR_RGB2LAB), []
    for mask in cv2.subtract(pack, middle), cv2.subtract(middle, pack):
        # The bins are shifted so that grey lies inside one, and not on an edge.
        counts = cv2.calcHist([lab], [0, 1, 2], mask, [4, 16, 16], [0, 256, 4, 260, 4, 260])
        histograms.append(counts / max(counts.sum(), 1))
    return float(np.minimum(*histograms).sum())
