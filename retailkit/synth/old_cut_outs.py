"""The cut-outs of releases before 0.4. Only `replay` uses them, for stored images, so they must not change."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask
from retailkit.imaging.cut_outs import CutOut, cropped_to_product
from retailkit.imaging.outline import convex_alpha, has_plain_rim
from retailkit.synth.scenes.packs import CutOutRules, rigid_shape

_BACKGROUND_LEVELS = 5  # how far a pixel of the background may be from its colour
_MIN_POCKET = 0.004  # of the hull's area; a smaller pocket is noise


def convex_cut_out(image: Image) -> Image | None:
    """A packshot as the scenes of 0.2.0 had it: RGBA, cropped to its convex hull."""
    alpha = image[..., 3] if image.shape[2] == 4 and image[..., 3].min() < 128 else convex_alpha(image[..., :3])
    return cropped_to_product(image, alpha) if alpha is not None and (alpha > 128).any() else None


def _cut_out(image: Image) -> CutOut:
    alpha = _product_alpha(image)
    return CutOut(alpha if alpha is not None and (alpha > 128).any() else None)


def _product_alpha(image: Image) -> Mask | None:
    """The convex hull of its print and edges, less the pockets of background."""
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


RULES_OF_0_3 = CutOutRules(_cut_out, rigid_shape)
