"""Finds where two frames show the same place, as neighbouring frames of a walk do."""

from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Boxes, Features, Image, Points, Transform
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
    nearest = cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, k=2)
    pairs = [best for best, runner_up in nearest if best.distance < _RATIO * runner_up.distance]
    if len(pairs) < _MIN_INLIERS:
        return None
    here, there = first.points[[pair.queryIdx for pair in pairs]], second.points[[pair.trainIdx for pair in pairs]]
    homography, is_inlier = cv2.findHomography(here, there, cv2.RANSAC, _TOLERANCE * max(second.size_wh))
    if homography is None or is_inlier.sum() < _MIN_INLIERS:
        return None
    spread = cv2.contourArea(cv2.convexHull(there[is_inlier[:, 0] > 0])) / np.prod(second.size_wh)
    return homography if spread >= _MIN_SPREAD else None


def carried(corners: Boxes, homography: Transform) -> Boxes:
    """Boxes in the other frame, where they may lie outside it. The middles of their sides are carried."""
    left, top, right, bottom = corners[:, :4].T
    across, down = (left + right) / 2, (top + bottom) / 2
    points = np.array([[left, across, right, across], [down, top, down, bottom], np.ones((4, len(corners)))])
    x, y, depth = np.tensordot(homography, points, 1)
    return np.column_stack([x[0], y[1], x[2], y[3]]) / depth.T
