"""Estimates where the product is in a photo with any background."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

_SIDE_PX = 40  # enough to tell a pack from the shelf, in a fraction of a millisecond
_RADIUS = 0.3  # of the photo's side: nearer to the middle than this, a pixel is more likely product than not
_PRIOR_SLOPE = 7.0  # the log odds that are lost over a distance of one side
_SMOOTHING_PX = 1.25  # neighbours share their evidence
_ROUNDS = 2  # more change little
_RARE_COLOUR = 0.001  # of the pixels: a colour as rare as this is little evidence
_BINS = 8 * 16 * 16  # of lightness and the two axes of colour
_CAMERA_SHAPES = (1, 5 / 4, 4 / 3, 3 / 2, 16 / 9)  # the longer side over the shorter
_SHAPE_TOLERANCE = 0.015  # for rounding, once a photo has been made small

_offsets = (np.arange(_SIDE_PX, dtype=np.float32) + 0.5) / _SIDE_PX - 0.5
_PRIOR = _PRIOR_SLOPE * (_RADIUS - np.hypot(_offsets, _offsets[:, None]))


def has_camera_shape(image: Pixels) -> bool:
    """Whether an image has the aspect ratio of a whole photo. A crop has that of its product."""
    ratio = max(image.shape[:2]) / min(image.shape[:2])
    return any(abs(ratio / shape - 1) < _SHAPE_TOLERANCE for shape in _CAMERA_SHAPES)


def salient_region(image: Pixels) -> Pixels:
    """A small `uint8` mask that spans an RGB photo: the convex region whose colours are those of the photo's middle
    and not of its rim. Colour histograms of the two are estimated in turn with the region, from a centre prior."""
    lab = cv2.cvtColor(cv2.resize(image, (_SIDE_PX, _SIDE_PX)), cv2.COLOR_RGB2LAB).astype(np.intp)
    hues = ((lab[..., 1:] - 60) // 8).clip(0, 15)
    colours = (lab[..., 0] // 32 * 256 + hues[..., 0] * 16 + hues[..., 1]).ravel()
    counts, log_odds = np.bincount(colours, minlength=_BINS), _PRIOR
    for _ in range(_ROUNDS):
        inside = np.bincount(colours, (1 + np.tanh(log_odds.ravel())) / 2, _BINS)
        outside = counts - inside
        ratios = (inside / inside.sum() + _RARE_COLOUR) / (outside / outside.sum() + _RARE_COLOUR)
        evidence = np.log(ratios.astype(np.float32))[colours].reshape(_PRIOR.shape)
        log_odds = cv2.GaussianBlur(evidence, (0, 0), _SMOOTHING_PX) + _PRIOR
    likely = (log_odds >= min(0, log_odds.max())).view(np.uint8)
    contours, _ = cv2.findContours(likely, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.fillConvexPoly(np.zeros_like(likely), cv2.convexHull(max(contours, key=cv2.contourArea)), 255)
