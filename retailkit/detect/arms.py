"""Tells a product from the arm that brings it into the picture."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.detect.foreground import SQUARE

_ENTRY_PX = 6
_BINS = 16
_SKIN_SPREAD = 0.1
_UNDER_HAND = 0.3  # of the visible part's width


def without_arm(image: Pixels, blob: Pixels, edge: Pixels) -> Pixels:
    """The part of a 0/1 blob that is not joined to the picture's `edge` by skin, or by the colours in which it enters
    (a sleeve). Empty for a bare hand."""
    left, top, width, height = cv2.boundingRect(blob)
    window = slice(max(top - 3, 0), top + height + 3), slice(max(left - 3, 0), left + width + 3)
    product = np.zeros_like(blob)
    product[window] = _product(
        image[window], blob[window], cv2.distanceTransform(1 - (edge & blob)[window], cv2.DIST_L2, 3)
    )
    return product


def _product(image: Pixels, blob: Pixels, from_entry: Pixels) -> Pixels:
    core, entry = cv2.erode(blob, SQUARE, iterations=2) > 0, (from_entry <= _ENTRY_PX) & (blob > 0)
    skin = _skin(image, core, from_entry)
    like_arm = cv2.morphologyEx((skin | _like(image, core & entry)).view(np.uint8) & blob, cv2.MORPH_CLOSE, SQUARE)
    _, parts = cv2.connectedComponents(like_arm)
    arm = np.isin(parts, np.unique(parts[entry & (like_arm > 0)]))
    rest = cv2.morphologyEx(blob * (1 - cv2.dilate(arm.view(np.uint8), SQUARE)), cv2.MORPH_OPEN, SQUARE, iterations=2)
    count, parts, stats, _ = cv2.connectedComponentsWithStats(rest)
    areas = stats[1:count, cv2.CC_STAT_AREA]
    if areas.sum() < 0.08 * blob.sum():
        # All one thing: a hand, or else a product that the picture's edge cuts.
        return rest * 0 if skin[blob > 0].mean() > 0.3 else blob
    kept = np.isin(parts, np.flatnonzero(areas >= 0.15 * areas.max()) + 1).view(np.uint8)
    # The product goes on under the hand, so what lies close to its visible part counts too.
    from_product = cv2.distanceTransform(1 - kept, cv2.DIST_L2, 3)
    return blob * (from_product <= _UNDER_HAND * min(cv2.boundingRect(kept)[2:])).view(np.uint8)


def _skin(image: Pixels, core: Pixels, from_entry: Pixels) -> Pixels:
    """Any skin's hue takes in brown and orange packs too. So the hue is narrowed to that of the skin nearest the
    edge."""
    hue, saturation, _ = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    skin = ((hue <= 16) | (hue >= 176)) & (saturation >= 40) & (saturation <= 200)
    if not (sample := skin & core).any():
        return skin
    sample &= from_entry <= np.percentile(from_entry[sample], 30)
    red, green, blue = cv2.split(cv2.log(image.astype(np.float32) + 24))
    for tint in red - green, green - blue:
        low, high = np.percentile(tint[sample], (3, 97))
        skin &= (tint > low - _SKIN_SPREAD) & (tint < high + _SKIN_SPREAD)
    return skin


def _like(image: Pixels, sample: Pixels) -> Pixels:
    """Where the image has a colour of the sample, or a shade next to one."""
    colour = (image // (256 // _BINS)).astype(np.int16) @ np.array([_BINS**2, _BINS, 1], np.int16)
    seen = np.bincount(colour[sample], minlength=_BINS**3).reshape((_BINS,) * 3) >= 3
    for axis in range(3):
        along = np.moveaxis(seen, axis, 0)
        along[1:] |= along[:-1].copy()
        along[:-1] |= along[1:].copy()
    return seen.ravel()[colour]
