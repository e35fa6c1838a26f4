"""Turns one camera's frames into crops."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.capture.thinning import Thinning
from retailkit.detect.choosing import Cropping
from retailkit.detect.finders import PlannedFinder, QualityCheck, RunningFinder
from retailkit.detect.key_frames import LookAhead
from retailkit.detect.motion import SIDE_PX
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.passes import Pass, all_passes, handled_passes, matching_passes
from retailkit.imaging.images import encode_image
from retailkit.labels.boxes import Box, pixel_box, placed
from retailkit.video.frames import Frame
from retailkit.video.sources import Source
from retailkit.video.tracks import Track

_FRAME_EVERY_S, _FRAME_UNLIKE_FRACTION, _FRAMES_COMPARED = 0.5, 0.02, 200
_HURRIED_CROP_EVERY_S = 0.15  # a crop needs the whole frame decoded, which costs more than tracking does


class Crop(NamedTuple):
    data: bytes
    fields: dict[str, Any]


class Found(NamedTuple):
    """The products being handled in one frame. `boxes` are the `tracks`' in the whole frame's pixels. `small` is the
    camera's region at `scale` of its size."""

    tracks: list[Track]
    boxes: list[Box]
    small: Pixels
    scale: float


@dataclass
class Cropped:
    """What came of one frame. `boxes` are those being handled, kept or thinned. `whole` is the frame,
    of `size_wh`, if it is saved."""

    index: int
    time_s: float
    boxes: list[Box] = field(default_factory=list)
    crops: list[Crop] = field(default_factory=list)
    whole: bytes | None = None
    size_wh: tuple[int, int] | None = None


class Cropper:
    def __init__(self, source: Source, cropping: Cropping) -> None:
        self._source, self._cropping = source, cropping
        self.looks_ahead, self.quality = cropping.looks_ahead, QualityCheck(by_motion=cropping.detector is None)
        self.finder: RunningFinder | PlannedFinder = RunningFinder(cropping.detector, cropping.standing)
        self.passes: list[Pass] = []  # those that looking ahead found with no help
        self._ahead: LookAhead | None = None
        self._faces: LookAhead | None = None
        self._cropped_s = -_HURRIED_CROP_EVERY_S
        self._thinning, self._saved, self._saved_s = Thinning(), list[Pixels](), -_FRAME_EVERY_S

    def look_ahead(self, play: Callable[[], Iterable[Frame]]) -> None:
        """Where it `looks_ahead`, call this first. `play` gives the frames that will then be cropped."""
        detector, faces = self._cropping.detector, self._cropping.faces
        if isinstance(detector, OpenDetector):
            ahead = self._ahead = LookAhead(play(), detector, self._source.window)
            self.passes = (all_passes if self._cropping.standing else handled_passes)(ahead.keys)
            self.finder = PlannedFinder(self.passes, ahead.indices)
            self._faces = ahead if faces is detector and not self._source.settings.region else None
        if faces and not self._faces:  # margins and whole frames reach beyond a region
            self._faces = LookAhead(play(), faces)

    def learn_from(self, others: Sequence[Pass]) -> None:
        """Where looking ahead found nothing, look for the product that other cameras saw in these passes."""
        if self._ahead and not self.passes:
            self.finder = PlannedFinder(matching_passes(self._ahead.keys, others), self._ahead.indices)

    def find(self, frame: Frame, hurry: bool = False) -> Found:
        """Call this, or `crop`, for each frame in turn. `hurry` says that more frames are waiting."""
        left, top, right, bottom = window = self._source.window(frame)
        small, size_wh = frame.small(SIDE_PX, window), (right - left, bottom - top)
        tracks = self.quality.sound_tracks(self.finder.find(frame, window, small, hurry), small, size_wh)
        boxes = [placed(track.box, (1, 1), (left, top)) for track in tracks]
        return Found(tracks, boxes, small, small.shape[1] / size_wh[0])

    def crop(self, frame: Frame, hurry: bool = False) -> Cropped:
        tracks, boxes, small, scale = self.find(frame, hurry)
        result = Cropped(frame.index, frame.time_s, boxes)
        frame = self._faces.without_faces(frame) if self._faces else frame
        if hurry and self._cropping.detector and frame.time_s - self._cropped_s < _HURRIED_CROP_EVERY_S:
            return result
        for track, box in zip(tracks, result.boxes, strict=True):
            if self._thinning.keeps(track, small, scale):
                self._cropped_s = frame.time_s
                place = pixel_box(box.corners, frame.size_wh, self._cropping.margin)
                fields: dict[str, Any] = {"track": track.number, "box": list(pixel_box(box.corners, frame.size_wh))}
                fields |= {"crop": list(place), "confidence": round(float(box.confidence or 0), 4)}
                result.crops.append(
                    Crop(encode_image(frame.pixels(place)), fields | {"speed": round(track.speed_px_s)})
                )
        if self._cropping.frames and self._is_new_view(small, frame.time_s):
            result.whole, result.size_wh = encode_image(frame.pixels()), frame.size_wh
        return result

    def doubts(self) -> list[str]:
        return list(self.quality.doubts(isinstance(self.finder, PlannedFinder)))

    def _is_new_view(self, small: Pixels, time_s: float) -> bool:
        if time_s - self._saved_s < _FRAME_EVERY_S:
            return False
        look = cv2.resize(small, (48, 27), interpolation=cv2.INTER_AREA)
        if any((cv2.absdiff(look, saved).max(axis=2) > 25).mean() < _FRAME_UNLIKE_FRACTION for saved in self._saved):
            return False
        self._saved, self._saved_s = [*self._saved[1 - _FRAMES_COMPARED :], look], time_s
        return True
