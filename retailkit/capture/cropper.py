"""Turns one camera's frames into crops."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from retailkit.capture.frames import Frame, Window
from retailkit.capture.sources import Source
from retailkit.capture.tracks import Track, Tracker
from retailkit.detect.detector import Detector
from retailkit.detect.motion import SIDE_PX, MotionDetector
from retailkit.errors import RetailkitError
from retailkit.imaging.images import Pixels, encode_image
from retailkit.imaging.opencv import cv2
from retailkit.labels.boxes import Box, pixel_box

_HANDLED_FRACTION = 0.35
_NEW_S, _YOUNG_S = 0.12, 0.5
_FRAME_EVERY_S, _FRAME_UNLIKE_FRACTION, _FRAMES_COMPARED = 0.5, 0.02, 200


@dataclass(frozen=True)
class Cropping:
    """`detector` is None for the motion detector, of which each camera needs its own."""

    detector: Detector | None
    margin: float
    standing: bool
    frames: bool


class Crop(NamedTuple):
    data: bytes
    fields: dict[str, Any]


@dataclass
class Cropped:
    """What came of one frame. `boxes` are those being handled, kept or thinned; `whole` is the frame, if it is
    saved."""

    index: int
    time_s: float
    boxes: list[Box] = field(default_factory=list)
    crops: list[Crop] = field(default_factory=list)
    whole: bytes | None = None


class Cropper:
    def __init__(self, source: Source, cropping: Cropping) -> None:
        self._source, self._cropping = source, cropping
        self._motion, self._tracker = MotionDetector(), Tracker()
        self._areas: deque[float] = deque(maxlen=90)
        self._saved: list[Pixels] = []
        self._saved_s = -_FRAME_EVERY_S

    def crop(self, frame: Frame) -> Cropped:
        left, top, right, bottom = window = self._window(frame.size_wh)
        detector, size_wh = self._cropping.detector, (right - left, bottom - top)
        small = frame.small(SIDE_PX, window)
        across, down = size_wh[0] / small.shape[1], size_wh[1] / small.shape[0]
        boxes = [_placed(box, across, down, 0, 0) for box in self._motion.detect(small, frame.time_s)]
        if detector is not None:
            boxes = detector.detect(frame.pixels(window))
        result = Cropped(frame.index, frame.time_s)
        for track in self._tracker.update(boxes, frame.time_s):
            # A model also sees the other products on the shelf, which would be saved under this one's name.
            handled = self._motion.handled_share(track.box.corners, size_wh) > _HANDLED_FRACTION
            if detector is not None and not (self._cropping.standing or handled or track.moved_lately()):
                continue
            result.boxes.append(box := _placed(track.box, 1, 1, left, top))
            if detector is None and self._is_fragment(track, size_wh):
                continue
            if track.worth_keeping(small, 1 / across):
                place = pixel_box(box.corners, frame.size_wh, self._cropping.margin)
                fields = {
                    "track": track.number,
                    "box": list(pixel_box(box.corners, frame.size_wh)),
                    "crop": list(place),
                }
                fields |= {"confidence": round(float(box.confidence or 0), 4), "speed": round(track.speed_px_s)}
                result.crops.append(Crop(encode_image(frame.pixels(place)), fields))
        if self._cropping.frames and self._is_new_view(small, frame.time_s):
            result.whole = encode_image(frame.pixels())
        return result

    def _window(self, size_wh: tuple[int, int]) -> Window:
        left, top, right, bottom = region = self._source.settings.region or (0, 0, *size_wh)
        if left >= size_wh[0] or top >= size_wh[1]:
            frame = "{}×{}".format(*size_wh)
            raise RetailkitError(
                f"{self._source}: the region {list(region)} lies outside its frame of {frame}; mend it"
            )
        return left, top, min(right, size_wh[0]), min(bottom, size_wh[1])

    def _is_fragment(self, track: Track, size_wh: tuple[int, int]) -> bool:
        """Motion shows only part of a product while it crosses the picture's edge, or starts to leave its place."""
        left, top, right, bottom = track.box.corners
        width, height, age_s = right - left, bottom - top, track.time_s - track.born_s
        at_side, at_end = left < 1 or right > size_wh[0] - 1, top < 1 or bottom > size_wh[1] - 1
        usual = float(np.median(self._areas)) if self._areas else 0
        if at_side or at_end:
            return width * height < 0.5 * usual or (width < 0.6 * height if at_side else height < 0.6 * width)
        if age_s >= _NEW_S:
            self._areas.append(width * height)
        small = width * height < 0.4 * usual if usual else width * height < 0.02 * size_wh[0] * size_wh[1]
        return small and age_s < (_YOUNG_S if usual else _NEW_S)

    def _is_new_view(self, small: Pixels, time_s: float) -> bool:
        if time_s - self._saved_s < _FRAME_EVERY_S:
            return False
        look = cv2.resize(small, (48, 27), interpolation=cv2.INTER_AREA)
        if any((cv2.absdiff(look, saved).max(axis=2) > 25).mean() < _FRAME_UNLIKE_FRACTION for saved in self._saved):
            return False
        self._saved, self._saved_s = [*self._saved[1 - _FRAMES_COMPARED :], look], time_s
        return True


def _placed(box: Box, across: float, down: float, left: float, top: float) -> Box:
    x0, y0, x1, y1 = (np.multiply(box.corners, (across, down) * 2) + (left, top) * 2).tolist()
    return replace(box, corners=(x0, y0, x1, y1))
