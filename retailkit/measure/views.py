"""Finds where two frames show the same place, as neighbouring frames of a walk do."""

from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Boxes, Features, Image, Indices, Points, Transform
from retailkit.imaging.images import shrink

_SIDE_PX = 720  # a frame's longer side when its features are found
_FEATURES = 2000  # of a frame
_RATIO = 0.8  # Lowe's test, which also drops the print that many facings repeat
_TOLERANCE = 0.012  # of the frame's longer side; packs stand at different depths, so no homography fits exactly
_MIN_INLIERS = 25
_MIN_SPREAD = 0.06  # of the frame's area; inliers on less may be another facing of one product, somewhere else


class View(NamedTuple):
    """A frame's SIFT features, placed in its own pixels."""

    points: Points
    descriptors: Features
    size_wh: tuple[int, int]

    @classmethod
    def of(cls, image: Image) -> "View":
        small = cv2.cvtColor(shrink(image, _SIDE_PX), cv2.COLOR_RGB2GRAY)
        keypoints, descriptors = cv2.SIFT.create(_FEATURES).detectAndCompute(small, None)
        points = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2)) * (len(image) / len(small))
        return cls(points.astype(np.float32), descriptors, (image.shape[1], image.shape[0]))


def find_homography(first: View, second: View) -> Transform | None:
    """What carries one frame into another; None where they show different places."""
    if min(len(first.points), len(second.points)) < _MIN_INLIERS:
        return None
    ours, theirs = _distinct_matches(first.descriptors, second.descriptors)
    if len(ours) < _MIN_INLIERS:
        return None
    here, there = first.points[ours], second.points[theirs]
    homography, is_inlier = cv2.findHomography(here, there, cv2.RANSAC, _TOLERANCE * max(second.size_wh))
    if homography is None or is_inlier.sum() < _MIN_INLIERS:
        return None
    spread = cv2.contourArea(cv2.convexHull(there[is_inlier[:, 0] > 0])) / np.prod(second.size_wh)
    return homography if spread >= _MIN_SPREAD else None


def _distinct_matches(first: Features, second: Features) -> tuple[Indices, Indices]:
    """Those that pass Lowe's test. One matrix product is several times as fast as OpenCV's matcher."""
    squares = first @ (-2 * second.T)
    squares += np.square(second).sum(axis=1)
    rows, nearest, lengths = np.arange(len(first)), squares.argmin(axis=1), np.square(first).sum(axis=1)
    best = squares[rows, nearest] + lengths
    squares[rows, nearest] = np.inf
    is_distinct = best < _RATIO**2 * (squares.min(axis=1) + lengths)
    return rows[is_distinct], nearest[is_distinct]


def carried(corners: Boxes, homography: Transform) -> Boxes:
    """Boxes in the other frame, where they may lie outside it. The middles of their sides are carried."""
    left, top, right, bottom = corners[:, :4].T
    across, down = (left + right) / 2, (top + bottom) / 2
    points = np.array([[left, across, right, across], [down, top, down, bottom], np.ones((4, len(corners)))])
    x, y, depth = np.tensordot(homography, points, 1)
    return np.column_stack([x[0], y[1], x[2], y[3]]) / depth.T
