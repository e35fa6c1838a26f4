"""Tells scraps from crops, and says when a camera's crops as a whole are in doubt."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from retailkit._core.types import Pixels
from retailkit.video.tracks import Track

_LEAST_LONG_PX, _LEAST_SHORT_PX = 48, 16
_SMALL_FRAME_PX = 480  # in a smaller frame, those limits shrink with it
_NEW_S, _YOUNG_S = 0.12, 0.5
_LEAST_FRAMES = 15
_JUMPS_OF_ONE_PASS = 6  # a clean box also jumps, while the product enters and leaves
_DARK_LEVEL, _WEAK_SCORE = 45, 0.06


class QualityCheck:
    """For one camera in one take. `by_motion` says that the motion detector finds its boxes."""

    def __init__(self, by_motion: bool) -> None:
        self._by_motion = by_motion
        self._areas: deque[float] = deque(maxlen=90)
        self._last_areas: dict[int, float] = {}
        self._frames = self._busy = self._crowded = self._boxes = self._tiny = self._jumps = self._dark = 0
        self._confidence = 0.0
        self.scraps = 0

    def sound_tracks(self, tracks: Sequence[Track], small: Pixels, size_wh: tuple[int, int]) -> list[Track]:
        """Those of one frame's tracks whose boxes are no scraps. Call it for every frame."""
        self._frames += 1
        self._dark += int(np.percentile(small[::16, ::16], 90) < _DARK_LEVEL)
        self._busy += bool(tracks)
        self._crowded += len(tracks) > 1
        sound = [track for track in tracks if not self._is_scrap(track, size_wh)]
        self.scraps += len(tracks) - len(sound)
        return sound

    def doubts(self, is_open: bool) -> Iterator[str]:
        """Each with its remedy."""
        if self._dark > self._frames / 2:
            yield "the picture is very dark, so products may have been missed; add light"
        if self._busy < _LEAST_FRAMES:
            return
        if self._tiny > self._boxes / 2:
            yield "most boxes were too small and were dropped; move the camera closer"
        crowded = self._crowded / self._busy
        jumpy = self._jumps / self._boxes if self._jumps > _JUMPS_OF_ONE_PASS else 0
        if is_open:
            if self._confidence / self._boxes < _WEAK_SCORE:
                yield "the detector was unsure of the product; say what it is with `prompts`"
        elif jumpy > 0.1 or (self._by_motion and crowded > 0.25):
            cause = (
                f"{jumpy:.0%} of its boxes appeared or changed size abruptly"
                if jumpy > 0.1
                else f"{crowded:.0%} of its frames had several moving things"
            )
            yield f"{cause}, so many crops may be arms or parts of the product; use `detector='open'`"

    def _is_scrap(self, track: Track, size_wh: tuple[int, int]) -> bool:
        left, top, right, bottom = track.box.corners
        width, height, age_s = right - left, bottom - top, track.time_s - track.born_s
        area, scale = width * height, min(max(size_wh) / _SMALL_FRAME_PX, 1)
        is_tiny = max(width, height) < scale * _LEAST_LONG_PX or min(width, height) < scale * _LEAST_SHORT_PX
        self._count(track, area, is_tiny)
        at_side, at_end = left < 1 or right > size_wh[0] - 1, top < 1 or bottom > size_wh[1] - 1
        if is_tiny or track.usual_area:
            return is_tiny or area < (0.7 if at_side or at_end else 0.25) * track.usual_area
        usual = float(np.median(self._areas)) if self._areas else 0
        if at_side or at_end:  # only part of a product shows while it crosses the picture's edge
            is_sliver = width < 0.6 * height if at_side else height < 0.6 * width
            return area < 0.5 * usual or (is_sliver and self._by_motion)
        if age_s >= _NEW_S:
            self._areas.append(area)
        # Motion also shows only part of a product while it starts to leave its place.
        is_small = area < 0.4 * usual if usual else area < 0.02 * size_wh[0] * size_wh[1]
        return self._by_motion and is_small and age_s < (_YOUNG_S if usual else _NEW_S)

    def _count(self, track: Track, area: float, is_tiny: bool) -> None:
        self._jumps += abs(math.log((area + 1) / self._last_areas.get(track.number, 1))) > 0.35
        self._last_areas[track.number] = area + 1
        self._boxes += 1
        self._tiny += is_tiny
        self._confidence += track.box.confidence or 0
