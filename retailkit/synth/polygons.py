"""Turns a product's mask into the polygons that COCO stores."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Mask, Points

_ZOOM = 4  # contours run through the middles of pixels, so a mask is enlarged to find its true edge
_TOLERANCE_PX = 0.7  # by which a polygon may stray, so that a slanted edge is a line and no staircase


def mask_polygons(mask: Mask | None, size_wh: tuple[int, int]) -> list[list[float]]:
    """Each piece of the mask, which spans a picture of `size_wh`, as a list of x, y, x, y, … None stands for all of it.

    A polygon cannot have a hole, such as a smaller pack leaves that lies on top. So each hole is joined to its piece's
    outline by a cut of no width.
    """
    solid = np.ones(size_wh[::-1], np.uint8) if mask is None else (cv2.resize(mask, size_wh) > 127).view(np.uint8)
    left, top, width, height = cv2.boundingRect(solid)
    if not width:
        return []
    enlarged = solid[top : top + height, left : left + width].repeat(_ZOOM, 0).repeat(_ZOOM, 1)
    contours, hierarchy = cv2.findContours(enlarged, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_simplified(contour) for contour in contours]
    parents = hierarchy[0, :, 3].tolist()
    for hole, parent in enumerate(parents):
        if parent >= 0:
            rings[parent] = _joined(rings[parent], rings[hole])
    pieces = (ring + np.array([left, top]) for ring, parent in zip(rings, parents, strict=True) if parent < 0)
    return [piece.ravel().tolist() for piece in pieces]


def _simplified(contour: Points) -> Points:
    """A contour of the enlarged mask, on the corners of the mask's own pixels. A sliver keeps all its points."""
    corners = np.rint((contour + 0.5) / _ZOOM).astype(np.int32)
    fewer = cv2.approxPolyDP(corners, _TOLERANCE_PX, True)
    return (fewer if len(fewer) > 3 else corners).reshape(-1, 2)


def _joined(outline: Points, hole: Points) -> Points:
    """Along the outline to where the hole is nearest, round the hole, and back."""
    distances = np.abs(outline[:, None] - hole).sum(2)
    here, there = divmod(int(distances.argmin()), len(hole))
    return np.vstack([outline[: here + 1], hole[there:], hole[: there + 1], outline[here:]])
