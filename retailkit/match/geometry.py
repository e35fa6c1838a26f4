"""Finds where a reference lies in an image, from their features."""

from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.match.features import DESCRIPTOR_SCALE, Features

_PAIRS, _MIN_COSINE, _MIN_INLIERS = 100, 0.85, 4


class Placement(NamedTuple):
    """`homography` leads from the reference to the image. `inliers` counts the separate places that agree with it."""

    homography: Pixels
    inliers: int


def place(reference: Features, image: Features, side_px: float) -> Placement | None:
    """The best placement of a reference whose longer side is `side_px`, if there is any."""
    if min(len(reference.places), len(image.places)) < _MIN_INLIERS:
        return None
    cosines = image.descriptors.astype(np.float32) @ reference.descriptors.T.astype(np.float32)
    nearest = cosines.argmax(1)
    similarity = cosines[np.arange(len(nearest)), nearest] / DESCRIPTOR_SCALE**2
    chosen = np.argsort(-similarity, kind="stable")[: min(_PAIRS, np.count_nonzero(similarity > _MIN_COSINE))]
    if len(chosen) < _MIN_INLIERS:
        return None
    here, there = reference.places[nearest[chosen]], image.places[chosen]
    rotations = image.frames[chosen] / reference.frames[nearest[chosen]]
    # Each pair proposes a rotation and a scale. Others agree if theirs are similar, and lie where it expects them.
    apart, change = here - here[:, None], rotations / rotations[:, None]
    miss = np.abs((there - there[:, None]) / rotations[:, None] - apart)
    agree = (miss < 0.02 * side_px + 0.35 * np.abs(apart)) & (np.abs(change - 1.05) < 0.6)
    best = None
    for _ in range(2):  # a shelf may show the product more than once
        group = agree[agree.sum(1).argmax()].copy()
        if group.sum() < max(_MIN_INLIERS, best.inliers + 1 if best else 0):
            break
        tolerance = 0.018 * side_px * float(np.median(np.abs(rotations[group])))
        found = _fit(here[group], there[group], tolerance, side_px)
        if found and (best is None or found.inliers > best.inliers):
            best = found
        agree[group] = agree[:, group] = False
    return best


def as_xy(places: Pixels) -> Pixels:
    return np.stack([places.real, places.imag], 1).astype(np.float32)


def is_plausible(homography: Pixels, size_wh: tuple[float, float]) -> bool:
    """Whether a camera could see a flat pack so: not mirrored, and neither squeezed nor tapered beyond reason."""
    corners = np.array([[0, 0, 1], [size_wh[0], 0, 1], [*size_wh, 1], [0, size_wh[1], 1]]) @ homography.T
    depths = corners[:, 2] / homography[2, 2]
    if not np.isfinite(corners).all() or depths.min() < 0.35 * depths.max():
        return False
    a, b, c, d = corners[:, :2] / corners[:, 2:]
    linear = np.stack([(b - a + c - d) / size_wh[0], (d - a + c - b) / size_wh[1]], 1)
    most, least = np.linalg.svd(linear, compute_uv=False)
    return bool(np.linalg.det(linear) > 0 and least > most / 3.5)


def _fit(here: Pixels, there: Pixels, tolerance_px: float, side_px: float) -> Placement | None:
    for estimate in cv2.estimateAffine2D, cv2.estimateAffinePartial2D:
        affine, kept = estimate(as_xy(here), as_xy(there), ransacReprojThreshold=tolerance_px, maxIters=150)
        if affine is not None and is_plausible(homography := np.vstack([affine, [0, 0, 1]]), (side_px, side_px)):
            inliers = len(np.unique(np.round(here[kept[:, 0] > 0] / (0.015 * side_px))))
            return Placement(homography, inliers) if inliers >= _MIN_INLIERS - 1 else None
    return None
