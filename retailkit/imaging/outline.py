"""Finds a product's outline in a packshot, concave parts included."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.imaging.cut_out import convex_alpha

_RIM_POINTS = 24
_BACKGROUND_LEVELS = 5
_MIN_POCKET = 0.004


def product_alpha(image: Pixels) -> Pixels | None:
    """The product's alpha in an RGB or RGBA packshot, or None where it has neither transparency nor a plain background.

    A white pack on white shows only through its print and edges, so this starts from their convex hull. It then removes
    the pockets of background, such as those beside a bottle's neck.
    """
    if image.shape[2] == 4 and image[..., 3].min() < 128:
        return np.ascontiguousarray(image[..., 3]) if image[..., 3].max() > 128 else None
    if not has_plain_rim(image) or (hull := convex_alpha(rgb := np.ascontiguousarray(image[..., :3]))) is None:
        return None
    inside = (hull > 0).view(np.uint8)
    if not inside.any():
        return None
    outline = inside & ~_pockets(rgb, inside)
    return np.minimum(hull, cv2.GaussianBlur(cv2.erode(outline * 255, np.ones((2, 2), np.uint8)), (3, 3), 0))


def has_plain_rim(image: Pixels) -> bool:
    """A quick test on a few pixels. A rim that is not light must be plain all round, or it may be a dark pack's own."""
    corners = image[:: max(len(image) - 1, 1), :: max(image.shape[1] - 1, 1), 1].ravel().tolist()
    if sorted(corners)[len(corners) // 2] < 180 and max(corners) - min(corners) > 28:  # most photos end here
        return False
    down, across = (max(1, side // _RIM_POINTS) for side in image.shape[:2])
    rim = np.concatenate([image[0, ::across], image[-1, ::across], image[::down, 0], image[::down, -1]])[:, :3]
    colour = np.sort(rim, 0)[len(rim) // 2].astype(np.int16)
    return float(np.mean(np.abs(rim - colour).max(1) < 14)) >= (0.6 if colour.min() > 200 else 0.97)


def _pockets(image: Pixels, hull: Pixels) -> Pixels:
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


def _is_one_smooth_shape(outline: Pixels, hull: Pixels, distance: Pixels) -> bool:
    """Where pockets have eaten into a white pack, what is left is its print: pale, and ragged or in pieces."""
    _, _, width, height = cv2.boundingRect(hull)
    is_rectangle = hull.sum() > 0.88 * width * height
    if outline.sum() < (0.9 if is_rectangle else 0.1) * hull.sum():
        return False
    if np.mean(distance[outline > 0] < 40) < 0.2:
        return True
    lengths = [
        sum(
            cv2.arcLength(contour, True) for contour in cv2.findContours(m, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        )
        for m in (outline, hull)
    ]
    return lengths[0] < 1.1 * lengths[1] and not is_rectangle
