"""Finds the product in an image: by its outline in a packshot, or roughly in a photo with any background."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask

_RIM_POINTS = 24  # on each side, for the quick test of a plain background
_PLAIN_RIM = 0.6  # of the rim must be of one colour; the product may touch the rest
_BACKGROUND_LEVELS = 5  # how far a pixel of the background may be from its colour
_MIN_POCKET = 0.004  # of the hull's area; a smaller pocket is noise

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


def product_alpha(image: Image) -> Mask | None:
    """The product's alpha in an RGB or RGBA packshot, or None where it has neither transparency nor a plain background.

    A white pack on white shows only through its print and edges, so this starts from their convex hull. It then removes
    the pockets of background, such as those beside a bottle's neck.
    """
    if image.shape[2] == 4 and image[..., 3].min() < 128:
        return np.ascontiguousarray(image[..., 3]) if image[..., 3].max() > 128 else None
    rgb = np.ascontiguousarray(image[..., :3])
    hull = convex_alpha(rgb) if has_plain_rim(image) else None
    if hull is None:
        return None
    inside = (hull > 0).view(np.uint8)
    if not inside.any():
        return None
    outline = inside & ~_pockets(rgb, inside)
    return np.minimum(hull, cv2.GaussianBlur(cv2.erode(outline * 255, np.ones((2, 2), np.uint8)), (3, 3), 0))


def has_plain_rim(image: Image) -> bool:
    """A quick test on a few pixels. A rim that is not light must be plain all round, or it may be a dark pack's own."""
    corners = image[:: max(len(image) - 1, 1), :: max(image.shape[1] - 1, 1), 1].ravel().tolist()
    if sorted(corners)[len(corners) // 2] < 180 and max(corners) - min(corners) > 28:  # most photos end here
        return False
    down, across = (max(1, side // _RIM_POINTS) for side in image.shape[:2])
    rim = np.concatenate([image[0, ::across], image[-1, ::across], image[::down, 0], image[::down, -1]])[:, :3]
    colour = np.sort(rim, 0)[len(rim) // 2].astype(np.int16)
    return float(np.mean(np.abs(rim - colour).max(1) < 14)) >= (0.6 if colour.min() > 200 else 0.97)


def _pockets(image: Image, hull: Mask) -> Mask:
    """The parts of the hull that are background: of its very colour, open to the outside, and smoothly bounded."""
    colour = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), 0)
    distance = np.abs(cv2.medianBlur(image, 3) - colour).max(2)
    side = max(3, max(image.shape[:2]) // 70) | 1
    brush = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    plain = cv2.morphologyEx((distance <= _BACKGROUND_LEVELS).view(np.uint8) | (1 - hull), cv2.MORPH_OPEN, brush)
    # Beside a strong edge lie its blur, JPEG's ringing and any soft shadow, which are background too.
    faint = (distance < 0.3 * cv2.dilate(distance, np.ones((2 * side + 1,) * 2))) | (distance <= _BACKGROUND_LEVELS)
    for _ in range(side):
        plain = np.maximum(plain, cv2.dilate(plain, np.ones((3, 3), np.uint8)) * faint)
    count, parts, stats, _ = cv2.connectedComponentsWithStats(plain & hull, connectivity=4)
    rim = hull & cv2.dilate(1 - hull, np.ones((3, 3), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(1,))
    open_px = np.bincount(parts[rim > 0], minlength=count)
    chosen = (open_px > 0) & (stats[:, cv2.CC_STAT_AREA] > _MIN_POCKET * hull.sum()) & (np.arange(count) > 0)
    pockets = chosen[parts].view(np.uint8)
    return pockets if _is_one_smooth_shape(hull & ~pockets, hull, distance) else np.zeros_like(pockets)


def _is_one_smooth_shape(outline: Mask, hull: Mask, distance: Array) -> bool:
    """Where pockets have eaten into a white pack, what is left is its print: pale, and ragged or in pieces."""
    _, _, width, height = cv2.boundingRect(hull)
    is_rectangle = hull.sum() > 0.88 * width * height
    if outline.sum() < (0.9 if is_rectangle else 0.1) * hull.sum():
        return False
    if np.mean(distance[outline > 0] < 40) < 0.2:
        return True
    return _perimeter(outline) < 1.1 * _perimeter(hull) and not is_rectangle


def _perimeter(mask: Mask) -> float:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return sum(cv2.arcLength(contour, True) for contour in contours)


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


def convex_cut_out(image: Image) -> Image | None:
    """An RGB or RGBA packshot as RGBA, cropped to the product. None where it has no plain background.

    Without alpha, the product is the convex hull of what differs from the background, since a white pack on white
    shows only through its print and edges. So a bottle's neck keeps some background, and a soft shadow is dropped.
    """
    alpha = image[..., 3] if image.shape[2] == 4 and image[..., 3].min() < 128 else convex_alpha(image[..., :3])
    if alpha is None or not (alpha > 128).any():
        return None
    left, top, width, height = cv2.boundingRect((alpha > 128).view(np.uint8))
    return np.ascontiguousarray(np.dstack([image[..., :3], alpha])[top : top + height, left : left + width])


def convex_alpha(image: Image) -> Mask | None:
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
