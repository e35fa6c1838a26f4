"""Cuts the product out of a packshot, and says where the result is in doubt."""

from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask
from retailkit.imaging.backdrops import Backdrop, find_backdrop, inside_border
from retailkit.imaging.images import shrink

_WORKING_PX = 512  # a larger packshot is cut out at this size
_FAINT_LEVELS = 4  # of 255: a pixel as near as this to the backdrop's colour is backdrop
_RINGING_LEVELS = 40  # JPEG's ringing beside a strong edge is fainter
_RINGING_PX = 6  # and reaches no further
_EDGE_LEVELS = 5  # the least step that counts as an edge
_SHARP = 0.5  # of the change over nine pixels: an edge has more of it within three, and a shadow less
_TINT_LEVELS = 14  # between the colour channels, which a shadow dims alike
_DARK_LEVELS = 150  # from the backdrop's colour: darker than a shadow
_GAP = 1 / 100  # of the picture's side: a gap in the outline as narrow as this is closed
_WIDE_GAP = 1 / 25  # the same, for an edge that a drop shadow has made faint
_EVEN = 1.35  # the deeper levels of a white part over its fainter ones, at most
_SOFT_OUTLINE = 0.4  # of an outline's length: a drop shadow softens at least two sides
_ENCLOSED = 0.8  # of what is seen: edges that enclose less have gaps, as a white pack's may
_SPECK = 0.01  # of the largest part's area
_SOLID = 0.75  # of its convex hull: a part that fills as much is an object, and not print
_MIN_HEIGHT = 0.6  # of the height of all parts: a lower one is a label, and not the whole product
_RECTANGULAR = 0.9  # of the rectangle around it: a convex hull that fills as much is a pack's
_MAX_DENT = 0.15  # of a pack's width: the waist of a bag is no deeper
_NOTCH = 0.1  # of a pack's width: a narrower notch in its outline is white print or a highlight
_MAX_DETOUR = 1.25  # the length of a smooth outline, over that of the convex hull beside it
_MAX_GUESSED = 0.1  # of a cut-out's area: with more that looks like backdrop, it is in doubt
_FILLS_FRAME = 0.6  # of a frame's area: print that spreads as far is that of a white pack, whose edge the frame is

NO_BACKDROP = "no plain background"
GUESSED = "outline guessed"
SEVERAL = "several objects"


class CutOut(NamedTuple):
    """`alpha` has the packshot's size, and is None where it cannot be cut out. `doubt` says why it may be wrong."""

    alpha: Mask | None
    doubt: str | None = None


def cut_out(packshot: Image) -> CutOut:
    """Find the product in an RGB or RGBA packshot, by its transparency or else against its plain background."""
    if packshot.shape[2] == 4 and packshot[..., 3].min() < 128:
        alpha = np.ascontiguousarray(packshot[..., 3])
        return CutOut(alpha) if alpha.max() > 128 else CutOut(None, NO_BACKDROP)
    image = np.ascontiguousarray(shrink(packshot, _WORKING_PX)[..., :3])
    window = inside_border(image)
    mask, doubt = _on_backdrop(image[window])
    fills_frame = mask is None or (doubt == GUESSED and mask.mean() > _FILLS_FRAME)
    if fills_frame and image[window].shape != image.shape:
        window, (mask, _) = np.s_[:, :], _on_backdrop(image)
    if mask is None:
        return CutOut(None, NO_BACKDROP)
    alpha = np.zeros(image.shape[:2], np.uint8)
    alpha[window] = 255 * mask
    # The outermost pixels are mixed with the backdrop, so the soft edge lies inside the outline.
    alpha = cv2.addWeighted(cv2.GaussianBlur(alpha, (3, 3), 0), 1.5, alpha, 0, -127)
    return CutOut(cv2.resize(alpha, packshot.shape[1::-1]), doubt) if alpha.max() > 128 else CutOut(None, NO_BACKDROP)


def cropped_to_product(packshot: Image, alpha: Mask | None) -> Image:
    """The product as RGBA. With no `alpha`, it is taken to fill the picture."""
    alpha = np.full(packshot.shape[:2], 255, np.uint8) if alpha is None else alpha
    left, top, width, height = cv2.boundingRect((alpha > 128).view(np.uint8))
    return np.ascontiguousarray(np.dstack([packshot[..., :3], alpha])[top : top + height, left : left + width])


def _on_backdrop(image: Image) -> tuple[Mask | None, str | None]:
    backdrop = find_backdrop(image)
    seen = None if backdrop is None else _seen(image, backdrop)
    if seen is None or not seen.any():
        return None, None
    product, has_others = _without_others(seen)
    mask = _with_white_parts(product)
    is_guessed = np.count_nonzero(mask > product) > _MAX_GUESSED * np.count_nonzero(mask)
    return mask, GUESSED if is_guessed else SEVERAL if has_others else None


def _seen(image: Image, backdrop: Backdrop) -> Mask:
    """What differs from the backdrop, and all that it encloses, less shadows and JPEG's ringing."""
    channels = [image[..., index].astype(np.int16) - int(level) for index, level in enumerate(backdrop.colour)]
    highest, lowest = np.maximum.reduce(channels), np.minimum.reduce(channels)
    distance, tint = np.maximum(highest, -lowest).astype(np.uint8), highest - lowest
    margin, gap = round(3 * backdrop.noise), _disc(_GAP * max(image.shape[:2]))
    seen = _filled(_morphed((distance > _FAINT_LEVELS + margin).view(np.uint8), cv2.MORPH_CLOSE, gap))
    # Ringing is faint, and its brightness swings back to the backdrop's. A pale pack is faint too, but evenly so.
    dimmed = np.abs(channels[0] + 2 * channels[1] + channels[2]) > 4 * (_FAINT_LEVELS + margin)
    even = _morphed(dimmed.view(np.uint8), cv2.MORPH_OPEN, _square(3))
    sure = (even | (distance > _RINGING_LEVELS)) & (distance > cv2.dilate(distance, _square(3)) // 3)
    for _ in range(_RINGING_PX):
        seen &= sure | cv2.erode(seen, _disc(3))
    seen = _filled(_morphed(seen, cv2.MORPH_CLOSE, gap))
    core = _filled(_morphed(seen & _unlike_shadow(distance, tint, margin), cv2.MORPH_CLOSE, gap))
    return _morphed(_without_shadow(seen, core, distance), cv2.MORPH_OPEN, _disc(3))


def _without_shadow(seen: Mask, core: Mask, distance: Array) -> Mask:
    """The `core` is surely no shadow. The smooth, grey parts of a pack may pass for one, so a shadow is cut off along
    the core's convex hull. Only a drop shadow, which softens much of the outline, is taken out of the pockets too."""
    in_hull = seen & _hull(core)
    if core.any() and _is_white_part(seen > in_hull, distance, seen.sum()):
        return seen
    outline = seen > cv2.erode(seen, _disc(3))
    soft_px = np.count_nonzero(outline > cv2.dilate(core, _disc(5)))
    if soft_px > _SOFT_OUTLINE * outline.sum() and core.sum() > _ENCLOSED * in_hull.sum():
        return in_hull & _filled(_morphed(core, cv2.MORPH_CLOSE, _disc(_WIDE_GAP * max(seen.shape))))
    return in_hull


def _is_white_part(part: Mask, distance: Array, whole_px: int) -> bool:
    """A white pack whose edge is blurred is evenly pale, where a shadow deepens. Uneven light reaches the rim."""
    if part.sum() < _MAX_GUESSED * whole_px or part[[0, -1]].any() or part[:, [0, -1]].any():
        return False
    faint, deep = np.percentile(distance[part], (25, 90))
    return bool(deep < _EVEN * faint)


def _unlike_shadow(distance: Array, tint: Array, margin: int) -> Mask:
    """A shadow is grey, and fades softly. A white pack is grey too, but has sharp edges."""
    smooth = cv2.medianBlur(distance, 3)
    near, far = (cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, _square(side)) for side in (3, 9))
    is_edge = (near > _EDGE_LEVELS + margin) & (near > np.float32(_SHARP) * far)
    return (is_edge | (tint > _TINT_LEVELS + margin + distance // 6) | (distance > _DARK_LEVELS)).view(np.uint8)


def _without_others(seen: Mask) -> tuple[Mask, bool]:
    """Leave out specks, and a badge or a second view beside the product. Says whether there was such an object."""
    count, parts, stats, centres = cv2.connectedComponentsWithStats(seen)
    areas = np.append(0, stats[1:, cv2.CC_STAT_AREA])
    main, is_large = areas.argmax(), areas > _SPECK * areas.max()
    (left, top, width, height, _), (x, y) = stats[main], centres.T
    is_above_or_below = (left <= x) & (x <= left + width) & ((y < top) | (y > top + height))
    is_other = is_large & ~is_above_or_below & (np.arange(count) != main)
    large = is_large[parts].view(np.uint8)
    is_solid = areas[main] > _SOLID * _hull((parts == main).view(np.uint8)).sum()
    if is_other.any() and is_solid and height > _MIN_HEIGHT * cv2.boundingRect(large)[3]:
        return (is_large & ~is_other)[parts].view(np.uint8), True
    return large, False


def _with_white_parts(product: Mask) -> Mask:
    """Where a pack is as white as the backdrop, only its print shows. So print in pieces gets its convex hull, and a
    ragged or deep pocket in a pack's outline is filled. Bottles and loose goods may have any outline."""
    hull = _hull(product)
    contours, _ = cv2.findContours(product, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if len(contours) > 1:
        return hull
    _, sides, _ = cv2.minAreaRect(contours[0])
    if hull.sum() < _RECTANGULAR * sides[0] * sides[1]:
        return product
    points = contours[0][:, 0]
    corners = np.sort(cv2.convexHull(points, returnPoints=False).ravel())
    mask = product.copy()
    for start, end in zip(corners, np.append(corners[1:], corners[0] + len(points)), strict=True):
        pocket = points.take(np.arange(start, end + 1), 0, mode="wrap")
        if end - start > 8 and not _is_backdrop(pocket, min(sides)):
            cv2.fillPoly(mask, [pocket], 1)
    return _morphed(mask, cv2.MORPH_CLOSE, _square(int(_NOTCH * min(sides)) | 1)) & hull


def _is_backdrop(pocket: Array, width_px: float) -> bool:
    """`pocket` is the stretch of the outline between two corners of its convex hull."""
    places = (pocket - pocket[0]) @ (1, 1j)
    span = max(abs(places[-1]), 1)
    depth = np.abs((places * places[-1].conjugate()).imag).max() / span
    length = cv2.arcLength(cv2.approxPolyDP(pocket, 1.5, False), False)
    return bool(length < _MAX_DETOUR * span and depth < _MAX_DENT * width_px)


def _disc(side_px: float) -> Mask:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (max(3, int(side_px) | 1),) * 2)


def _square(side_px: int) -> Mask:
    return np.ones((side_px, side_px), np.uint8)


def _morphed(mask: Mask, operation: int, brush: Mask) -> Mask:
    """With a margin, so that a product close to the picture's edge is not joined to it."""
    margin = len(brush)
    return cv2.morphologyEx(np.pad(mask, margin), operation, brush)[margin:-margin, margin:-margin].copy()


def _filled(mask: Mask) -> Mask:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(np.zeros_like(mask), contours, -1, 1, cv2.FILLED)


def _hull(mask: Mask) -> Mask:
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.fillConvexPoly(np.zeros_like(mask), cv2.convexHull(np.concatenate(contours)), 1) if contours else mask
