"""A detector that needs no weights: it finds what is being handled in front of a fixed camera."""

import math
from collections.abc import Iterator

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask
from retailkit.imaging.conversion import ImageLike, as_rgb
from retailkit.imaging.images import shrink
from retailkit.labels.boxes import PRODUCT, Box, Corners

SIDE_PX = 240
"""It works on pictures of this longer side, which is what an FHD JPEG gives at an eighth of its size."""

_LEARN_S = 0.7  # how quickly the shelf's picture follows slow changes
_SETTLE_S = 0.2  # a product that was put down becomes shelf after this time
_FORGET_S = 10  # and so does any thing at rest with no arm in sight; with one, after three times as long
_UPSET_FRACTION = 0.6  # of the picture; if more has changed, the camera is covered or the light came on
_UPSET_S = 0.5  # after which the shelf is learnt anew
_MIN_FRACTION = 0.002  # of the picture; a smaller thing is no product
_FRAGMENT = 0.2  # of the largest thing in the picture; a smaller one is a part of it
_NOISE_LEVELS = 9  # a pixel that differs from the shelf by less is shelf
_STILL_LEVELS = 16  # one that changes by less is at rest
_EDGE_LEVELS = 45  # a step that outlines an object
_DARK_LEVELS = 24  # added before logarithms, so that noise in dark parts stays small
_COLOUR_LOG = 0.11  # the change of colour that marks an object, as the logarithm of a ratio
_DETAIL_LOG = 0.09  # the same for fine detail
_BRIGHTNESS_LOG = 0.8  # and for brightness alone, which shadows change too
_SKIN_LOG = 0.1  # how far a tint may lie from that of the arm
_ENTRY_PX = 6  # the depth of the strip at the picture's edge that gives a sleeve's colours
_BINS = 16  # for each channel of those colours
_UNDER_HAND = 0.3  # of a product's visible width, by which it is taken to go on under the hand
_SQUARE = np.ones((3, 3), np.uint8)
_DISC = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))


class MotionDetector:
    """Give it one camera's frames in order. What is in the first frame is the shelf.

    A product that is lifted or brought in is found for as long as it is held, even held still. The gap that it leaves
    is not, nor is a product once it has been put down, nor a change of light.
    """

    classes = (PRODUCT,)

    def __init__(self) -> None:
        self._time_s = 0.0
        self._start(np.zeros((0, 0, 3), np.uint8))

    def _start(self, small: Image) -> None:
        self._shelf: Image = small.astype(np.float32)
        self._resting, self._upset_s = small.copy(), 0.0
        self._mask: Mask = np.zeros(small.shape[:2], np.uint8)
        self._products: Mask = self._mask.copy()
        self._edge: Mask = np.ones_like(self._mask)
        self._edge[2:-2, 2:-2] = 0
        self._still_s: Array = np.zeros(small.shape[:2], np.float32)
        self._held: Mask = np.zeros(small.shape[:2], bool)  # came to rest while an arm was on it

    def detect(self, image: ImageLike, time_s: float | None = None) -> list[Box]:
        """Without times, frames are taken to come at 30 a second."""
        image = as_rgb(image)
        small, scale_xy = shrink(image, SIDE_PX), image.shape[1::-1]
        time_s = self._time_s + 1 / 30 if time_s is None else time_s
        step_s, self._time_s = max(time_s - self._time_s, 0), time_s
        if small.shape != self._shelf.shape:
            self._start(small)
            return []
        shelf = _relit(self._shelf, small, self._mask)
        before, self._mask = self._mask, _foreground(small, shelf, self._shelf)
        if _is_jolt(before, self._mask):
            self._start(small)
            return []
        if self._mask.mean() > _UPSET_FRACTION:
            self._upset_s += step_s
            self._products[:] = 1
            if self._upset_s > _UPSET_S:
                self._start(small)
                self._products[:] = 1
            return []
        self._upset_s = 0.0
        even = cv2.convertScaleAbs(small, alpha=110 / (float(np.median(small[::6, ::6])) + 10))
        moved = _differs(even, self._resting, _STILL_LEVELS)
        cv2.copyTo(even, moved.view(np.uint8), self._resting)
        self._still_s += step_s
        self._still_s[moved] = 0
        self._held &= self._mask > 0
        self._fill_gaps(small, shelf)
        products = list(self._find(small))
        least = _FRAGMENT * max((int(product.sum()) for product in products), default=0)
        boxes = [self._box(product, scale_xy) for product in products if product.sum() >= least]
        learnt = cv2.copyTo(shelf, cv2.dilate(self._mask, _SQUARE, iterations=2), small.astype(np.float32))
        cv2.accumulateWeighted(learnt, self._shelf, 1 - math.exp(-step_s / _LEARN_S))
        return sorted(boxes, key=lambda box: -(box.confidence or 0))

    def handled_share(self, corners: Corners, size_wh: tuple[int, int]) -> float:
        """How much of a box in the last frame, of size `size_wh`, is covered by something being handled."""
        scale = self._products.shape[1] / size_wh[0]
        left, top, right, bottom = (max(int(value * scale), 0) for value in corners)
        covered = self._products[top : bottom + 1, left : right + 1]
        return float(covered.mean()) if covered.size else 0

    def _fill_gaps(self, small: Image, shelf: Image) -> None:
        """The gap left by a lifted product differs from the shelf too, but its outline is in the old picture only."""
        if not self._mask.any():
            return
        now, before = (_edges(picture) for picture in (small, shelf))
        outside: Mask = cv2.dilate(1 - self._mask, _SQUARE)
        for blob in list(_blobs(self._mask, 12)):
            outline = (blob & outside) > 0
            # A gap and nothing else. A blurred product has weak edges too, so what may be moving must be a clear case.
            ratio = 1.3 if np.percentile(self._still_s[blob > 0], 10) > 0 else 3
            if outline.any() and before[outline].mean() > ratio * now[outline].mean():
                self._absorb(small, blob)
        # While the gap still touches the product, the edges in the new picture keep the two apart.
        resting = self._mask * ((self._still_s > _SETTLE_S / 3) & (now < _EDGE_LEVELS)).view(np.uint8)
        for part in list(_blobs(resting, 6)):
            outline = (part & outside) > 0
            was_edge = before[outline] > 2 * now[outline] + 10
            if was_edge.sum() >= 0.15 * (part - cv2.erode(part, _SQUARE)).sum() and was_edge.mean() > 0.6:
                self._absorb(small, cv2.dilate(part, _SQUARE) & self._mask)

    def _find(self, small: Image) -> Iterator[Mask]:
        self._products[:] = 0
        for blob in list(_blobs(self._mask, 0.001 * self._mask.size)):
            inside = blob > 0
            has_arm, still_s = (blob & self._edge).any(), np.percentile(self._still_s[inside], 20)
            if has_arm:
                self._held[inside] = self._still_s[inside] > 0
            put_down = not has_arm and self._held[inside].mean() > 0.6
            if still_s >= (_SETTLE_S if put_down else 3 * _FORGET_S if has_arm else _FORGET_S):
                self._absorb(small, blob)
            elif not put_down:
                product = _without_arm(small, blob, self._edge) if has_arm else blob
                if product.sum() >= _MIN_FRACTION * product.size and min(cv2.boundingRect(product)[2:]) > 4:
                    self._products |= product
                    yield product

    def _absorb(self, small: Image, part: Mask) -> None:
        around = (cv2.dilate(part, _SQUARE, iterations=2) & (part | (1 - self._mask))) > 0
        self._shelf[around] = small[around]
        self._mask[around] = 0

    def _box(self, product: Mask, size_wh: tuple[int, ...]) -> Box:
        """Its confidence is how much of it the product fills."""
        left, top, width, height = cv2.boundingRect(product)
        across, down = size_wh[0] / product.shape[1], size_wh[1] / product.shape[0]
        corners = left * across, top * down, (left + width) * across, (top + height) * down
        return Box(PRODUCT, corners, float(product.sum() / (width * height)))


def _edges(picture: Image) -> Array:
    return _largest(cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, _SQUARE)).astype(np.float32)


def _is_jolt(before: Mask, mask: Mask) -> bool:
    """Whether things appeared all over the picture at once, as they do when the camera is knocked."""
    _, _, width, height = cv2.boundingRect(mask)
    wide = width > 0.6 * mask.shape[1] and height > 0.4 * mask.shape[0]
    return wide and cv2.connectedComponents(mask)[0] >= cv2.connectedComponents(before)[0] + 3


def _blobs(mask: Mask, least_px: float) -> Iterator[Mask]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    for label in range(1, count):
        if stats[label, cv2.CC_STAT_AREA] >= least_px:
            yield (labels == label).view(np.uint8)


def _relit(shelf: Image, image: Image, covered: Mask) -> Image:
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
        covariance = (spread * now).sum(axis=1, keepdims=True)
        gain = (covariance + 4 * plain) / ((spread * before).sum(axis=1, keepdims=True) + 4)
        offset = mean_now - gain * mean
    # Shadows can tilt the line, so the darkest and brightest parts decide whether the offset is real.
    say = np.abs(before - before.mean(axis=1, keepdims=True))
    if (say * _agreement(now, gain * before + offset)).sum() < 1.02 * (say * _agreement(now, plain * before)).sum():
        gain, offset = plain, 0 * plain
    return cv2.transform(shelf, np.hstack([np.diag(gain[:, 0]), offset])).clip(0, 255)


def _foreground(image: Image, shelf: Image, before_relighting: Image) -> Mask:
    """A 0/1 mask. Light and shadow change brightness smoothly; an object changes colour or detail too."""
    now = image.astype(np.float32)
    # Beyond every neighbour's value, so that a trembling camera does not light up the edges.
    beyond = cv2.max(now - cv2.dilate(shelf, _SQUARE), cv2.erode(shelf, _SQUARE) - now)
    now_log, shelf_log = cv2.log(now + _DARK_LEVELS), cv2.log(shelf + _DARK_LEVELS)
    red, green, blue = cv2.split(now_log - shelf_log)
    brightness = (red + green + blue) / 3
    colour = cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)
    detail = np.abs(brightness - cv2.blur(brightness, (7, 7))) > _DETAIL_LOG
    changed = _differs(now, shelf, _NOISE_LEVELS) & _differs(now, before_relighting, _NOISE_LEVELS)
    evidence = changed & (detail | (colour > _COLOUR_LOG) | (np.abs(brightness) > _BRIGHTNESS_LOG))
    sure = evidence & (_largest(beyond) > _NOISE_LEVELS)
    mask = cv2.dilate(cv2.medianBlur(sure.view(np.uint8), 3), _SQUARE) & evidence.view(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _DISC, borderType=cv2.BORDER_REFLECT)
    cv2.drawContours(mask, cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, 1, cv2.FILLED)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_OPEN, _SQUARE))
    mask[:] = 0
    for label in np.flatnonzero(stats[1:count, cv2.CC_STAT_AREA] >= 0.001 * mask.size) + 1:
        left, top, width, height = stats[label, :4]
        window = slice(top, top + height), slice(left, left + width)
        blob = labels[window] == label
        if detail[window][blob].mean() > 0.03 and not _same_surface(now_log[window], shelf_log[window], blob):
            mask[window][blob] = 1
    return mask


def _differs(first: Image, second: Image, levels: float) -> Mask:
    return _largest(cv2.absdiff(first, second)) > levels


def _agreement(now: Array, expected: Array) -> Array:
    return 1 / (1 + ((now - np.minimum(expected, 255)) / 6) ** 2)


def _largest(image: Image) -> Array:
    red, green, blue = cv2.split(image)
    return cv2.max(cv2.max(red, green), blue)


def _same_surface(now_log: Image, shelf_log: Image, blob: Mask) -> bool:
    """Whether the shelf's own texture shows inside the blob, as it does in a patch of light or a hard shadow."""
    inside = cv2.erode(blob.view(np.uint8), _SQUARE, borderValue=0).astype(bool)
    now, before = (cv2.Laplacian(np.ascontiguousarray(part[..., 1]), -1)[inside] for part in (now_log, shelf_log))
    return len(now) > 10 and float(now @ before) > 0.8 * float(np.linalg.norm(now) * np.linalg.norm(before))


def _without_arm(image: Image, blob: Mask, edge: Mask) -> Mask:
    """The part of a 0/1 blob that is not joined to the picture's `edge` by skin, or by the colours in which it enters
    (a sleeve). Empty for a bare hand."""
    left, top, width, height = cv2.boundingRect(blob)
    window = slice(max(top - 3, 0), top + height + 3), slice(max(left - 3, 0), left + width + 3)
    product = np.zeros_like(blob)
    from_entry = cv2.distanceTransform(1 - (edge & blob)[window], cv2.DIST_L2, 3)
    product[window] = _product(image[window], blob[window], from_entry)
    return product


def _product(image: Image, blob: Mask, from_entry: Array) -> Mask:
    core, entry = cv2.erode(blob, _SQUARE, iterations=2) > 0, (from_entry <= _ENTRY_PX) & (blob > 0)
    skin = _skin(image, core, from_entry)
    like_arm = cv2.morphologyEx((skin | _like(image, core & entry)).view(np.uint8) & blob, cv2.MORPH_CLOSE, _SQUARE)
    _, parts = cv2.connectedComponents(like_arm)
    arm = np.isin(parts, np.unique(parts[entry & (like_arm > 0)]))
    rest = cv2.morphologyEx(blob * (1 - cv2.dilate(arm.view(np.uint8), _SQUARE)), cv2.MORPH_OPEN, _SQUARE, iterations=2)
    count, parts, stats, _ = cv2.connectedComponentsWithStats(rest)
    areas = stats[1:count, cv2.CC_STAT_AREA]
    if areas.sum() < 0.08 * blob.sum():
        # All one thing: a hand, or else a product that the picture's edge cuts.
        return rest * 0 if skin[blob > 0].mean() > 0.3 else blob
    kept = np.isin(parts, np.flatnonzero(areas >= 0.15 * areas.max()) + 1).view(np.uint8)
    # The product goes on under the hand, so what lies close to its visible part counts too.
    from_product = cv2.distanceTransform(1 - kept, cv2.DIST_L2, 3)
    return blob * (from_product <= _UNDER_HAND * min(cv2.boundingRect(kept)[2:])).view(np.uint8)


def _skin(image: Image, core: Mask, from_entry: Array) -> Mask:
    """Any skin's hue takes in brown and orange packs too. So the hue is narrowed to that of the skin nearest the
    edge."""
    hue, saturation, _ = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    skin = ((hue <= 16) | (hue >= 176)) & (saturation >= 40) & (saturation <= 200)
    sample = skin & core
    if not sample.any():
        return skin
    sample &= from_entry <= np.percentile(from_entry[sample], 30)
    red, green, blue = cv2.split(cv2.log(image.astype(np.float32) + _DARK_LEVELS))
    for tint in red - green, green - blue:
        low, high = np.percentile(tint[sample], (3, 97))
        skin &= (tint > low - _SKIN_LOG) & (tint < high + _SKIN_LOG)
    return skin


def _like(image: Image, sample: Mask) -> Mask:
    """Where the image has a colour of the sample, or a shade next to one."""
    colour = (image // (256 // _BINS)).astype(np.int16) @ np.array([_BINS**2, _BINS, 1], np.int16)
    seen = np.bincount(colour[sample], minlength=_BINS**3).reshape((_BINS,) * 3) >= 3
    for axis in range(3):
        along = np.moveaxis(seen, axis, 0)
        along[1:] |= along[:-1].copy()
        along[:-1] |= along[1:].copy()
    return seen.ravel()[colour]
