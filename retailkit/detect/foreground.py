"""What differs from the shelf in a small picture from a fixed camera, once light and shadows are allowed for."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

SQUARE = np.ones((3, 3), np.uint8)
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
_DARK = 24  # added before logarithms, so that noise in dark parts stays small
_LEVELS, _COLOUR, _DETAIL, _BRIGHTNESS = 9, 0.11, 0.09, 0.8


def relit(shelf: Pixels, image: Pixels, covered: Pixels) -> Pixels:
    """The shelf under the image's light: a gain and an offset for each channel, fitted so that objects do not count."""
    free = ~covered[2::5, 2::5].astype(bool) | (covered.mean() > 0.8)
    before, now = shelf[2::5, 2::5][free].T, image[2::5, 2::5][free].T.astype(np.float32)
    if not before.size:
        return shelf
    plain = np.median((now + 1) / (before + 1), axis=1, keepdims=True)
    gain, offset = plain, 0 * plain
    for _ in range(3):
        weight = (now < 253) * _agreement(now, gain * before + offset) + 1e-6
        weight /= weight.sum(axis=1, keepdims=True)
        mean, mean_now = (weight * before).sum(axis=1, keepdims=True), (weight * now).sum(axis=1, keepdims=True)
        spread = weight * (before - mean)
        # A plain shelf cannot tell a gain from an offset; the 4s then settle it as a gain.
        gain = ((spread * now).sum(axis=1, keepdims=True) + 4 * plain) / (
            (spread * before).sum(axis=1, keepdims=True) + 4
        )
        offset = mean_now - gain * mean
    # Shadows can tilt the line, so the darkest and brightest parts decide whether the offset is real.
    say = np.abs(before - before.mean(axis=1, keepdims=True))
    if (say * _agreement(now, gain * before + offset)).sum() < 1.02 * (say * _agreement(now, plain * before)).sum():
        gain, offset = plain, 0 * plain
    return cv2.transform(shelf, np.hstack([np.diag(gain[:, 0]), offset])).clip(0, 255)


def foreground(image: Pixels, shelf: Pixels, before_relighting: Pixels) -> Pixels:
    """A 0/1 mask. Light and shadow change brightness smoothly; an object changes colour or detail too."""
    now = image.astype(np.float32)
    # Beyond every neighbour's value, so that a trembling camera does not light up the edges.
    beyond = cv2.max(now - cv2.dilate(shelf, SQUARE), cv2.erode(shelf, SQUARE) - now)
    now_log, shelf_log = cv2.log(now + _DARK), cv2.log(shelf + _DARK)
    red, green, blue = cv2.split(now_log - shelf_log)
    brightness = (red + green + blue) / 3
    colour = cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)
    detail = np.abs(brightness - cv2.blur(brightness, (7, 7))) > _DETAIL
    changed = differs(now, shelf, _LEVELS) & differs(now, before_relighting, _LEVELS)
    evidence = changed & (detail | (colour > _COLOUR) | (np.abs(brightness) > _BRIGHTNESS))
    sure = evidence & (largest(beyond) > _LEVELS)
    mask = cv2.dilate(cv2.medianBlur(sure.view(np.uint8), 3), SQUARE) & evidence.view(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _DISC, borderType=cv2.BORDER_REFLECT)
    cv2.drawContours(mask, cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, 1, cv2.FILLED)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_OPEN, SQUARE))
    mask[:] = 0
    for label in np.flatnonzero(stats[1:count, cv2.CC_STAT_AREA] >= 0.001 * mask.size) + 1:
        left, top, width, height = stats[label, :4]
        window = slice(top, top + height), slice(left, left + width)
        blob = labels[window] == label
        if detail[window][blob].mean() > 0.03 and not _same_surface(now_log[window], shelf_log[window], blob):
            mask[window][blob] = 1
    return mask


def differs(first: Pixels, second: Pixels, levels: float) -> Pixels:
    return largest(cv2.absdiff(first, second)) > levels


def _agreement(now: Pixels, expected: Pixels) -> Pixels:
    return 1 / (1 + ((now - np.minimum(expected, 255)) / 6) ** 2)


def largest(image: Pixels) -> Pixels:
    red, green, blue = cv2.split(image)
    return cv2.max(cv2.max(red, green), blue)


def _same_surface(now_log: Pixels, shelf_log: Pixels, blob: Pixels) -> bool:
    """Whether the shelf's own texture shows inside the blob, as it does in a patch of light or a hard shadow."""
    inside = cv2.erode(blob.view(np.uint8), SQUARE, borderValue=0).astype(bool)
    now, before = (cv2.Laplacian(np.ascontiguousarray(part[..., 1]), -1)[inside] for part in (now_log, shelf_log))
    return len(now) > 10 and float(now @ before) > 0.8 * float(np.linalg.norm(now) * np.linalg.norm(before))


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
