"""Links one camera's boxes into tracks, and thins each track's crops."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from retailkit.imaging.images import Pixels
from retailkit.imaging.opencv import cv2
from retailkit.labels.boxes import Box, Corners, pixel_box

_LOST_S = 0.5
_RECENT_S = 2.0
_FAST = 0.5  # box sizes a second, from which a webcam's picture is blurred
_SAME_LEVELS, _UNLIKE_LEVELS, _UNLIKE_SHARPNESS = 2.5, 9, 0.2
_LOOK_PX, _LOOKS_KEPT, _REPEAT_LEVELS = 24, 300, 3


class Track:
    """`usual_area` is that of its box when the whole product shows, where that is known beforehand."""

    def __init__(self, number: int, box: Box, time_s: float) -> None:
        self.number, self.box, self.time_s, self.speed_px_s = number, box, time_s, 0.0
        self.born_s, self.usual_area = time_s, 0.0
        self._path = deque([(time_s, box.corners)])
        self._kept: tuple[Corners, Pixels, float] | None = None

    def extend(self, box: Box, time_s: float) -> None:
        self.speed_px_s = _shift(self.box.corners, box.corners) / max(time_s - self.time_s, 1e-2)
        self.box, self.time_s = box, time_s
        self._path.append((time_s, box.corners))
        while self._path[0][0] < time_s - _RECENT_S:
            self._path.popleft()

    def moved_lately(self) -> bool:
        return any(_shift(corners, self.box.corners) > 0.15 * _size(corners) for _, corners in self._path)

    def worth_keeping(self, small: Pixels, scale: float, earlier: "KeptLooks") -> bool:
        """Whether its crop is blurred, or unlike both its last one and all `earlier` ones. `small` is the frame at
        `scale` of its size."""
        (look, sharpness), fast = look_of(small, self.box.corners, scale), False
        if self._kept is not None:
            corners, kept, kept_sharpness = self._kept
            # A detector's box trembles on a still product, so the place of the last crop is looked at as well.
            there, there_sharpness = look_of(small, corners, scale)
            here_levels, there_levels = float(np.abs(look - kept).mean()), float(np.abs(there - kept).mean())
            fast = self.speed_px_s > _FAST * _size(self.box.corners) and there_levels > _SAME_LEVELS
            refocused = min(abs(value - kept_sharpness) for value in (sharpness, there_sharpness)) > _UNLIKE_SHARPNESS
            if not (fast or refocused or min(here_levels, there_levels) > _UNLIKE_LEVELS):
                return False
        self._kept = self.box.corners, look, sharpness
        return earlier.add_if_new(look, sharpness) or fast


class KeptLooks:
    """The thumbnails of a camera's last crops, so that a product that returns to a pose is not saved again."""

    def __init__(self) -> None:
        self._looks = np.full((_LOOKS_KEPT, 3 * _LOOK_PX**2 // 4), np.inf, np.float32)
        self._sharpnesses, self._added = np.zeros(_LOOKS_KEPT), 0

    def add_if_new(self, look: Pixels, sharpness: float) -> bool:
        coarse = cv2.resize(look, None, fx=0.5, fy=0.5).ravel()
        as_sharp = np.abs(self._sharpnesses - sharpness) <= _UNLIKE_SHARPNESS
        if (np.abs(self._looks[as_sharp] - coarse).mean(axis=1) < _REPEAT_LEVELS).any():
            return False
        self._looks[self._added % _LOOKS_KEPT], self._sharpnesses[self._added % _LOOKS_KEPT] = coarse, sharpness
        self._added += 1
        return True


class Tracker:
    def __init__(self) -> None:
        self._tracks: list[Track] = []
        self._made, self._time_s = 0, 0.0

    def update(self, boxes: Sequence[Box], time_s: float) -> list[Track]:
        """The track of each box. Nearest pairs link first, up to a box's own size apart."""
        # A track of the last frame lives on, however slowly frames come.
        self._tracks = [track for track in self._tracks if track.time_s >= min(time_s - _LOST_S, self._time_s)]
        self._time_s = time_s
        pairs = sorted(
            (math.dist(track.box.corners, box.corners) / max(_size(track.box.corners), _size(box.corners)), old, new)
            for old, track in enumerate(self._tracks)
            for new, box in enumerate(boxes)
        )
        linked: dict[int, Track] = {}
        for distance, old, new in pairs:
            if distance < math.sqrt(2) and new not in linked and self._tracks[old] not in linked.values():
                linked[new] = self._tracks[old]
                linked[new].extend(boxes[new], time_s)
        for new, box in enumerate(boxes):
            if new not in linked:
                self._made += 1
                linked[new] = Track(self._made, box, time_s)
                self._tracks.append(linked[new])
        return [linked[new] for new in range(len(boxes))]


def _size(corners: Corners) -> float:
    return max(corners[2] - corners[0], corners[3] - corners[1], 1)


def _shift(first: Corners, second: Corners) -> float:
    """How far the box moved as a whole. One side alone moves when a hand covers it, and that does not count."""
    steps = [new - old for old, new in zip(first, second, strict=True)]
    return math.hypot(*(min(abs(a), abs(b)) * (a * b > 0) for a, b in zip(steps[:2], steps[2:], strict=True)))


def look_of(small: Pixels, corners: Corners, scale: float) -> tuple[Pixels, float]:
    """A thumbnail of even brightness, and the logarithm of the contrast between neighbouring pixels."""
    x0, y0, x1, y1 = (value * scale for value in corners)
    left, top, right, bottom = pixel_box((x0, y0, x1, y1), (small.shape[1], small.shape[0]))
    part = small[top:bottom, left:right].astype(np.float32)
    part *= 128 / (part.mean() + 8)
    sharpness = math.log(float(np.abs(cv2.Laplacian(part, -1)).mean()) + 2)
    return cv2.resize(part, (_LOOK_PX, _LOOK_PX), interpolation=cv2.INTER_AREA), sharpness
