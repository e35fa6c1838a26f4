"""A detector that needs no weights: it finds what is being handled in front of a fixed camera."""

import math
from collections.abc import Iterator

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.detect.foreground import SQUARE, differs, foreground, largest, relit, without_arm
from retailkit.imaging.conversion import ImageLike, as_rgb
from retailkit.imaging.images import shrink
from retailkit.labels.boxes import PRODUCT, Box, Corners

SIDE_PX = 240
"""It works on pictures of this longer side, which is what an FHD JPEG gives at an eighth of its size."""

_LEARN_S = 0.7  # how quickly the shelf's picture follows slow changes
_STILL_LEVELS = 16
_EDGE_LEVELS = 45
_SETTLE_S = 0.2
_FORGET_S = 10  # a thing at rest with no arm in sight; with one, three times as long
_MIN_FRACTION, _FRAGMENT = 0.002, 0.2  # of the picture, and of the largest thing in it
_UPSET_FRACTION, _UPSET_S = 0.6, 0.5


class MotionDetector:
    """Give it one camera's frames in order. What is in the first frame is the shelf.

    A product that is lifted or brought in is found for as long as it is held, even held still. The gap that it leaves
    is not, nor is a product once it has been put down, nor a change of light.
    """

    classes = (PRODUCT,)

    def __init__(self) -> None:
        self._time_s = 0.0
        self._start(np.zeros((0, 0, 3), np.uint8))

    def _start(self, small: Pixels) -> None:
        self._shelf: Pixels = small.astype(np.float32)
        self._resting, self._upset_s = small.copy(), 0.0
        self._mask: Pixels = np.zeros(small.shape[:2], np.uint8)
        self._products: Pixels = self._mask.copy()
        self._edge: Pixels = np.ones_like(self._mask)
        self._edge[2:-2, 2:-2] = 0
        self._still_s: Pixels = np.zeros(small.shape[:2], np.float32)
        self._held: Pixels = np.zeros(small.shape[:2], bool)  # came to rest while an arm was on it

    def detect(self, image: ImageLike, time_s: float | None = None) -> list[Box]:
        """Without times, frames are taken to come at 30 a second."""
        image = as_rgb(image)
        small, scale_xy = shrink(image, SIDE_PX), image.shape[1::-1]
        time_s = self._time_s + 1 / 30 if time_s is None else time_s
        step_s, self._time_s = max(time_s - self._time_s, 0), time_s
        if small.shape != self._shelf.shape:
            self._start(small)
            return []
        shelf = relit(self._shelf, small, self._mask)
        before, self._mask = self._mask, foreground(small, shelf, self._shelf)
        if _is_jolt(before, self._mask):
            self._start(small)
            return []
        if self._mask.mean() > _UPSET_FRACTION:  # the camera is covered, or the light came on
            self._upset_s += step_s
            self._products[:] = 1
            if self._upset_s > _UPSET_S:
                self._start(small)
                self._products[:] = 1
            return []
        self._upset_s = 0.0
        even = cv2.convertScaleAbs(small, alpha=110 / (float(np.median(small[::6, ::6])) + 10))
        moved = differs(even, self._resting, _STILL_LEVELS)
        cv2.copyTo(even, moved.view(np.uint8), self._resting)
        self._still_s += step_s
        self._still_s[moved] = 0
        self._held &= self._mask > 0
        self._fill_gaps(small, shelf)
        products = list(self._find(small))
        least = _FRAGMENT * max((int(product.sum()) for product in products), default=0)
        boxes = [self._box(product, scale_xy) for product in products if product.sum() >= least]
        learnt = cv2.copyTo(shelf, cv2.dilate(self._mask, SQUARE, iterations=2), small.astype(np.float32))
        cv2.accumulateWeighted(learnt, self._shelf, 1 - math.exp(-step_s / _LEARN_S))
        return sorted(boxes, key=lambda box: -(box.confidence or 0))

    def handled_share(self, corners: Corners, size_wh: tuple[int, int]) -> float:
        """How much of a box in the last frame, of size `size_wh`, is covered by something being handled."""
        scale = self._products.shape[1] / size_wh[0]
        left, top, right, bottom = (max(int(value * scale), 0) for value in corners)
        covered = self._products[top : bottom + 1, left : right + 1]
        return float(covered.mean()) if covered.size else 0

    def _fill_gaps(self, small: Pixels, shelf: Pixels) -> None:
        """The gap left by a lifted product differs from the shelf too, but its outline is in the old picture only."""
        if not self._mask.any():
            return
        now, before = (_edges(picture) for picture in (small, shelf))
        outside: Pixels = cv2.dilate(1 - self._mask, SQUARE)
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
            if was_edge.sum() >= 0.15 * (part - cv2.erode(part, SQUARE)).sum() and was_edge.mean() > 0.6:
                self._absorb(small, cv2.dilate(part, SQUARE) & self._mask)

    def _find(self, small: Pixels) -> Iterator[Pixels]:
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
                product = without_arm(small, blob, self._edge) if has_arm else blob
                if product.sum() >= _MIN_FRACTION * product.size and min(cv2.boundingRect(product)[2:]) > 4:
                    self._products |= product
                    yield product

    def _absorb(self, small: Pixels, part: Pixels) -> None:
        around = (cv2.dilate(part, SQUARE, iterations=2) & (part | (1 - self._mask))) > 0
        self._shelf[around] = small[around]
        self._mask[around] = 0

    def _box(self, product: Pixels, size_wh: tuple[int, ...]) -> Box:
        """Its confidence is how much of it the product fills."""
        left, top, width, height = cv2.boundingRect(product)
        across, down = size_wh[0] / product.shape[1], size_wh[1] / product.shape[0]
        corners = left * across, top * down, (left + width) * across, (top + height) * down
        return Box(PRODUCT, corners, float(product.sum() / (width * height)))


def _edges(picture: Pixels) -> Pixels:
    return largest(cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, SQUARE)).astype(np.float32)


def _is_jolt(before: Pixels, mask: Pixels) -> bool:
    """Whether things appeared all over the picture at once, as they do when the camera is knocked."""
    _, _, width, height = cv2.boundingRect(mask)
    wide = width > 0.6 * mask.shape[1] and height > 0.4 * mask.shape[0]
    return wide and cv2.connectedComponents(mask)[0] >= cv2.connectedComponents(before)[0] + 3


def _blobs(mask: Pixels, least_px: float) -> Iterator[Pixels]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    for label in range(1, count):
        if stats[label, cv2.CC_STAT_AREA] >= least_px:
            yield (labels == label).view(np.uint8)
