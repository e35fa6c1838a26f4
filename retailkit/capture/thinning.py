"""Thins one camera's crops, so that a product that is held still is not saved again and again."""

import math

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.labels.boxes import Corners, pixel_box
from retailkit.video.tracks import Track, box_size

_FAST = 0.5  # box sizes a second, from which a webcam's picture is blurred
_SAME_LEVELS = 2.5  # thumbnails that differ by less show only noise
_UNLIKE_LEVELS = 9  # a thumbnail that differs from the last by more is a new view
_UNLIKE_SHARPNESS = 0.2  # the same for the logarithm of its contrast
_REPEAT_LEVELS = 3  # a thumbnail this close to an earlier one repeats it
_LOOK_PX = 24  # the side of a thumbnail
_LOOKS_KEPT = 300  # about one take's worth


class Thinning:
    def __init__(self) -> None:
        self._earlier = KeptLooks()
        self._last: dict[int, tuple[Corners, Pixels, float]] = {}

    def keeps(self, track: Track, small: Pixels, scale: float) -> bool:
        """Whether a track's crop is blurred, or unlike both its last one and all earlier ones. `small` is the frame at
        `scale` of its size."""
        (look, sharpness), fast = look_of(small, track.box.corners, scale), False
        if track.number in self._last:
            corners, kept, kept_sharpness = self._last[track.number]
            # A detector's box trembles on a still product, so the place of the last crop is looked at as well.
            there, there_sharpness = look_of(small, corners, scale)
            here_levels, there_levels = float(np.abs(look - kept).mean()), float(np.abs(there - kept).mean())
            fast = track.speed_px_s > _FAST * box_size(track.box.corners) and there_levels > _SAME_LEVELS
            refocused = min(abs(value - kept_sharpness) for value in (sharpness, there_sharpness)) > _UNLIKE_SHARPNESS
            if not (fast or refocused or min(here_levels, there_levels) > _UNLIKE_LEVELS):
                return False
        self._last[track.number] = track.box.corners, look, sharpness
        return self._earlier.add_if_new(look, sharpness) or fast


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


def look_of(small: Pixels, corners: Corners, scale: float) -> tuple[Pixels, float]:
    """A thumbnail of even brightness, and the logarithm of the contrast between neighbouring pixels."""
    x0, y0, x1, y1 = (value * scale for value in corners)
    left, top, right, bottom = pixel_box((x0, y0, x1, y1), (small.shape[1], small.shape[0]))
    part = small[top:bottom, left:right].astype(np.float32)
    part *= 128 / (part.mean() + 8)
    sharpness = math.log(float(np.abs(cv2.Laplacian(part, -1)).mean()) + 2)
    return cv2.resize(part, (_LOOK_PX, _LOOK_PX), interpolation=cv2.INTER_AREA), sharpness
