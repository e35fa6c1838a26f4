"""Finds the handled products in one camera's frames: as they come, or from passes that were worked out beforehand."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from retailkit._core.types import Pixels
from retailkit.detect.detector import Detector
from retailkit.detect.motion import MotionDetector
from retailkit.detect.passes import Pass, Place
from retailkit.detect.yolo import YoloDetector
from retailkit.labels.boxes import PRODUCT, Box, placed
from retailkit.video.flow import carried, optical_flow
from retailkit.video.frames import Frame, Window
from retailkit.video.tracks import Track, Tracker

_HANDLED_FRACTION = 0.35
_FOLLOW_S = 0.2


class RunningFinder:
    """With no `detector`, motion finds the products. Boxes are in the window's pixels, here as in `PlannedFinder`."""

    def __init__(self, detector: Detector | None, standing: bool) -> None:
        self._detector, self._standing = detector, standing
        self._motion, self._tracker = MotionDetector(), Tracker()
        self._detected_s = -np.inf
        self._last: tuple[Pixels, list[Box], list[Track]] | None = None
        self.followed = 0

    def find(self, frame: Frame, window: Window, small: Pixels, hurry: bool) -> list[Track]:
        """In a `hurry`, a model's last boxes are followed by optical flow for a moment, which costs far less."""
        size_wh = window[2] - window[0], window[3] - window[1]
        scale_xy = size_wh[0] / small.shape[1], size_wh[1] / small.shape[0]
        if self._detector is None:
            boxes = [placed(box, scale_xy) for box in self._motion.detect(small, frame.time_s)]
            return self._tracker.update(boxes, frame.time_s)
        if hurry and self._last and frame.time_s - self._detected_s < _FOLLOW_S:
            before, boxes, handled = self._last
            boxes, self.followed = _followed(boxes, before, small, scale_xy), self.followed + 1
            handled = [track for track in self._tracker.update(boxes, frame.time_s) if track in handled]
        else:
            self._motion.detect(small, frame.time_s)
            boxes, self._detected_s = _detect(self._detector, frame, window), frame.time_s
            handled = [track for track in self._tracker.update(boxes, frame.time_s) if self._is_handled(track, size_wh)]
        self._last = small, boxes, handled
        return handled

    def _is_handled(self, track: Track, size_wh: tuple[int, int]) -> bool:
        """A model also sees the other products on the shelf, which would be saved under this one's name."""
        in_motion = self._motion.handled_share(track.box.corners, size_wh) > _HANDLED_FRACTION
        return self._standing or in_motion or track.moved_lately()


class PlannedFinder:
    """`indices` are those of the frames, by their position in the passes."""

    followed = 0

    def __init__(self, passes: Sequence[Pass], indices: Sequence[int]) -> None:
        self._places: dict[int, list[tuple[int, Place]]] = defaultdict(list)
        self._passes, self._tracks = passes, dict[int, Track]()
        for number, each in enumerate(passes, 1):
            for position, place in each.places.items():
                self._places[indices[position]].append((number, place))

    def find(self, frame: Frame, window: Window, small: Pixels, hurry: bool) -> list[Track]:
        width, height = window[2] - window[0], window[3] - window[1]
        places = self._places.get(frame.index, [])
        for number, place in places:
            box = place_as_box(place, (width, height))
            if number in self._tracks:
                self._tracks[number].extend(box, frame.time_s)
            else:
                self._tracks[number] = Track(number, box, frame.time_s)
                self._tracks[number].usual_area = self._passes[number - 1].usual_area * width * height
        return [self._tracks[number] for number, _ in places]


def place_as_box(place: Place, size_wh: tuple[int, int]) -> Box:
    return placed(Box(PRODUCT, tuple(place.corners.clip(0, 1).tolist()), float(place.confidence)), size_wh)


def _detect(detector: Detector, frame: Frame, window: Window) -> list[Box]:
    """A YOLO network shrinks its input anyway, so the frame is decoded no further than that needs."""
    image = frame.small(detector.side_px, window) if isinstance(detector, YoloDetector) else frame.pixels(window)
    scale_xy = (window[2] - window[0]) / image.shape[1], (window[3] - window[1]) / image.shape[0]
    return [placed(box, scale_xy) for box in detector.detect(image)]


def _followed(boxes: list[Box], before: Pixels, small: Pixels, scale_xy: tuple[float, float]) -> list[Box]:
    if not boxes:
        return []
    scale = np.tile(scale_xy, 2)
    moved = carried(np.array([box.corners for box in boxes]) / scale, optical_flow(before, small))
    inside = moved.clip(0, np.tile(small.shape[1::-1], 2)) * scale
    return [replace(box, corners=tuple(corners)) for box, corners in zip(boxes, inside.tolist(), strict=True)]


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
