"""Cuts a product out by its convex hull, as matching needs it: no print is ever lost."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

_PLAIN_RIM = 0.6


def convex_cut_out(image: Pixels) -> Pixels | None:
    """An RGB or RGBA packshot as RGBA, cropped to the product. None where it has no plain background.

    Without alpha, the product is the convex hull of what differs from the background, since a white pack on white
    shows only through its print and edges. So a bottle's neck keeps some background, and a soft shadow is dropped.
    """
    alpha = image[..., 3] if image.shape[2] == 4 and image[..., 3].min() < 128 else convex_alpha(image[..., :3])
    if alpha is None or not (alpha > 128).any():
        return None
    left, top, width, height = cv2.boundingRect((alpha > 128).view(np.uint8))
    return np.ascontiguousarray(np.dstack([image[..., :3], alpha])[top : top + height, left : left + width])


def convex_alpha(image: Pixels) -> Pixels | None:
    rim = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]).astype(np.float32)
    colour = np.median(rim, 0)
    spread = np.abs(rim - colour).max(1)
    if np.mean(spread < 14) < _PLAIN_RIM:
        return None
    distance = np.abs(cv2.GaussianBlur(image, (3, 3), 0) - colour).max(2)
    faint = 10 + 2 * np.median(spread)
    # A shadow or a reflection is faint and smooth. A pale pack is faint too, but has edges.
    edges = cv2.morphologyEx(distance, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    product = (distance > 90) | ((distance > faint) & (cv2.dilate(edges, np.ones((3, 3), np.uint8)) > 22))
    gap = max(3, max(image.shape[:2]) // 25)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(
        cv2.dilate(product.view(np.uint8), np.ones((gap, gap), np.uint8))
    )
    if len(stats) < 2:
        return None
    large = 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= stats[1:, cv2.CC_STAT_AREA].max() / 8)
    hull = cv2.convexHull(cv2.findNonZero((product & np.isin(parts, large)).view(np.uint8)))
    alpha = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), hull, 255)
    return cv2.GaussianBlur(cv2.erode(alpha, np.ones((3, 3), np.uint8)), (3, 3), 0)
