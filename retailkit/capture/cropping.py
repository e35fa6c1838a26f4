"""Turns one camera's frames into crops, thinned so that a product that is held still is not saved again and again."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.detect.detector import Detector
from retailkit.detect.faces import FaceDetector
from retailkit.detect.finder import FoundProducts, ProductFinder
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.imaging.images import encode_image
from retailkit.labels.boxes import Box, Corners, pixel_box
from retailkit.video.frames import Frame
from retailkit.video.key_frames import FaceHider, find_key_frames
from retailkit.video.sources import Source
from retailkit.video.tracking import Track, box_size

_HURRIED_CROP_EVERY_S = 0.15  # a crop needs the whole frame decoded, which costs more than tracking does
_FAST = 0.5  # box sizes a second, from which a webcam's picture is blurred
_THUMBNAIL_PX = 24  # enough to tell one pose from another
_THUMBNAILS_KEPT = 300  # about one take's worth
_SAME_LEVELS = 2.5  # thumbnails that differ by less show only noise
_REPEAT_LEVELS = 3  # a thumbnail this close to an earlier one repeats it
_UNLIKE_LEVELS = 9  # a thumbnail that differs from the last by more is a new view
_UNLIKE_SHARPNESS = 0.2  # the same for the logarithm of its contrast
_FRAME_EVERY_S = 0.5  # whole frames are saved no more often
_FRAME_UNLIKE_FRACTION = 0.02  # of a whole frame, which must differ from each that was saved before
_FRAMES_COMPARED = 200  # at least 100 s of them


@dataclass(frozen=True)
class CropSettings:
    """The arguments of a `Rig`, with its models opened. `detector` is None for the motion detector."""

    detector: Detector | None = None
    margin: float = 0
    standing: bool = False
    frames: bool = False
    faces: FaceDetector | None = None

    @property
    def looks_ahead(self) -> bool:
        """Whether the footage must be there as a whole before it can be cropped."""
        return isinstance(self.detector, OpenDetector) or self.faces is not None


@dataclass
class CroppedFrame:
    """What came of one frame.

    Attributes:
        boxes: Those of the products being handled, whether they were cropped or not.
        crops: Each JPEG with its manifest fields.
        whole: The frame as a JPEG, if it is to be saved.
    """

    index: int
    time_s: float
    size_wh: tuple[int, int]
    boxes: list[Box]
    crops: list[tuple[bytes, dict[str, Any]]] = field(default_factory=list)
    whole: bytes | None = None


class Thumbnail(NamedTuple):
    """A box's content at an even brightness, and the logarithm of the contrast between its neighbouring pixels."""

    image: Image
    sharpness: float

    @classmethod
    def of(cls, image: Image, corners: Corners, scale: float = 1) -> "Thumbnail":
        x0, y0, x1, y1 = (value * scale for value in corners)
        left, top, right, bottom = pixel_box((x0, y0, x1, y1), (image.shape[1], image.shape[0]))
        part = image[top:bottom, left:right].astype(np.float32)
        part *= 128 / (part.mean() + 8)
        sharpness = math.log(float(np.abs(cv2.Laplacian(part, -1)).mean()) + 2)
        return cls(cv2.resize(part, (_THUMBNAIL_PX, _THUMBNAIL_PX), interpolation=cv2.INTER_AREA), sharpness)

    def difference(self, other: "Thumbnail") -> float:
        return float(np.abs(self.image - other.image).mean())


class RecentThumbnails:
    """Those of a camera's last crops, so that a product that returns to a pose is not saved again."""

    def __init__(self) -> None:
        self._images = np.full((_THUMBNAILS_KEPT, 3 * _THUMBNAIL_PX**2 // 4), np.inf, np.float32)
        self._sharpnesses = np.zeros(_THUMBNAILS_KEPT)
        self._next = 0

    def add_if_new(self, thumbnail: Thumbnail) -> bool:
        coarse = cv2.resize(thumbnail.image, None, fx=0.5, fy=0.5).ravel()
        as_sharp = np.abs(self._sharpnesses - thumbnail.sharpness) <= _UNLIKE_SHARPNESS
        if (np.abs(self._images[as_sharp] - coarse).mean(axis=1) < _REPEAT_LEVELS).any():
            return False
        self._images[self._next], self._sharpnesses[self._next] = coarse, thumbnail.sharpness
        self._next = (self._next + 1) % _THUMBNAILS_KEPT
        return True


class Cropper:
    def __init__(self, source: Source, settings: CropSettings) -> None:
        self.finder = ProductFinder(source, settings.detector, settings.standing)
        self._source = source
        self._settings = settings
        self._hider = FaceHider()
        self._last_crops: dict[int, tuple[Corners, Thumbnail]] = {}  # by track
        self._recent_crops = RecentThumbnails()
        self._recent_frames: deque[Image] = deque(maxlen=_FRAMES_COMPARED)
        self._cropped_s = self._saved_frame_s = -math.inf

    def look_ahead(self, play: Callable[[], Iterable[Frame]]) -> None:
        """Call this first. `play` gives the frames that will then be cropped."""
        self.finder.look_ahead(play())
        faces = self._settings.faces
        if faces:
            # Margins and whole frames reach beyond a region.
            has_seen_all = faces is self._settings.detector and not self._source.settings.region
            self._hider = FaceHider(self.finder.keys if has_seen_all else find_key_frames(play(), faces.look))

    def crop(self, frame: Frame, hurry: bool) -> CroppedFrame:
        """Call this for each frame in turn. `hurry` says that more frames are waiting."""
        found = self.finder.find(frame, hurry)
        result = CroppedFrame(frame.index, frame.time_s, frame.size_wh, found.boxes)
        if hurry and self._settings.detector and frame.time_s - self._cropped_s < _HURRIED_CROP_EVERY_S:
            return result
        frame = self._hider.without_faces(frame)
        for track, box in zip(found.tracks, found.boxes, strict=True):
            if self._is_new_crop(track, found):
                self._cropped_s = frame.time_s
                window = pixel_box(box.corners, frame.size_wh, self._settings.margin)
                fields = {
                    "track": track.number,
                    "box": list(pixel_box(box.corners, frame.size_wh)),
                    "crop": list(window),
                    "confidence": round(float(box.confidence or 0), 4),
                    "speed": round(track.speed_px_s),
                }
                result.crops.append((encode_image(frame.pixels(window)), fields))
        if self._settings.frames and self._is_new_frame(found.small, frame.time_s):
            result.whole = encode_image(frame.pixels())
        return result

    def _is_new_crop(self, track: Track, found: FoundProducts) -> bool:
        """Whether a track's crop is blurred, or unlike both its last one and all earlier ones."""
        here = Thumbnail.of(found.small, track.box.corners, found.scale)
        is_fast = False
        if track.number in self._last_crops:
            corners, last = self._last_crops[track.number]
            # A detector's box trembles on a still product, so the place of the last crop is looked at as well.
            there = Thumbnail.of(found.small, corners, found.scale)
            is_fast = track.speed_px_s > _FAST * box_size(track.box.corners) and there.difference(last) > _SAME_LEVELS
            is_refocused = all(abs(each.sharpness - last.sharpness) > _UNLIKE_SHARPNESS for each in (here, there))
            is_turned = all(each.difference(last) > _UNLIKE_LEVELS for each in (here, there))
            if not (is_fast or is_refocused or is_turned):
                return False
        self._last_crops[track.number] = track.box.corners, here
        return self._recent_crops.add_if_new(here) or is_fast

    def _is_new_frame(self, small: Image, time_s: float) -> bool:
        if time_s - self._saved_frame_s < _FRAME_EVERY_S:
            return False
        tiny = cv2.resize(small, (48, 27), interpolation=cv2.INTER_AREA)
        changes = ((cv2.absdiff(tiny, saved).max(axis=2) > 25).mean() for saved in self._recent_frames)
        if any(change < _FRAME_UNLIKE_FRACTION for change in changes):
            return False
        self._recent_frames.append(tiny)
        self._saved_frame_s = time_s
        return True
