"""Finds the handled products in one camera's frames: as they come, or from passes that were worked out beforehand."""

from collections import defaultdict
from collections.abc import Sequence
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
