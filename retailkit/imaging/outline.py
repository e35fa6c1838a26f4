"""Finds the product in an image roughly: on a plain background, or in a photo with any. See also `cut_outs`."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image, Mask
from retailkit.imaging.backdrops import MAX_FRAME

_RIM_POINTS = 24  # on each side, for the quick test of a plain background
_PLAIN_RIM = 0.6  # of the rim must be of one colour; the product may touch the rest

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


def may_be_packshot(image: Image) -> bool:
    """A quick test for a plain rim, which may lie inside a frame."""
    frame_px = max(2, round(MAX_FRAME * max(image.shape[:2])))
    inner = image[frame_px:-frame_px, frame_px:-frame_px]
    return has_plain_rim(image) or (inner.size > 0 and has_plain_rim(inner))


def has_plain_rim(image: Image) -> bool:
    """A quick test on a few pixels. A rim that is not light must be plain all round, or it may be a dark pack's own."""
    corners = image[:: max(len(image) - 1, 1), :: max(image.shape[1] - 1, 1), 1].ravel().tolist()
    if sorted(corners)[len(corners) // 2] < 180 and max(corners) - min(corners) > 28:  # most photos end here
        return False
    down, across = (max(1, side // _RIM_POINTS) for side in image.shape[:2])
    rim = np.concatenate([image[0, ::across], image[-1, ::across], image[::down, 0], image[::down, -1]])[:, :3]
    colour = np.sort(rim, 0)[len(rim) // 2].astype(np.int16)
    return float(np.mean(np.abs(rim - colour).max(1) < 14)) >= (0.6 if colour.min() > 200 else 0.97)


def has_camera_shape(image: Image) -> bool:
    """Whether an image has the aspect ratio of a whole photo. A crop has that of its product."""
    ratio = max(image.shape[:2]) / min(image.shape[:2])
    return any(abs(ratio / shape - 1) < _SHAPE_TOLERANCE for shape in _CAMERA_SHAPES)


def salient_region(image: Image) -> Mask:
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


def convex_alpha(image: Image) -> Mask | None:
    """The convex hull of all that differs from a plain background, or None without one. Old scenes replay with it."""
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
    joined = cv2.dilate(product.view(np.uint8), np.ones((gap, gap), np.uint8))
    _, parts, stats, _ = cv2.connectedComponentsWithStats(joined)
    if len(stats) < 2:
        return None
    large = 1 + np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= stats[1:, cv2.CC_STAT_AREA].max() / 8)
    hull = cv2.convexHull(cv2.findNonZero((product & np.isin(parts, large)).view(np.uint8)))
    alpha = cv2.fillConvexPoly(np.zeros(image.shape[:2], np.uint8), hull, 255)
    return cv2.GaussianBlur(cv2.erode(alpha, np.ones((3, 3), np.uint8)), (3, 3), 0)
