"""A first pass over one camera's footage with the open detector, before anything is written."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.detect.faces import FaceDetector
from retailkit.detect.key_frames import SIDE_PX, View, find_key_frames
from retailkit.imaging.sharing import obscured
from retailkit.video.frames import DamagedFrame, Frame, Window

_FACE_KEYS = 2  # a face is followed this many key frames each way, in case the detector misses it in one


class LookAhead:
    """`window` gives the part of a frame to look at. `indices` are the frames', by their position in `keys`."""

    def __init__(
        self, frames: Iterable[Frame], detector: FaceDetector, window: Callable[[Frame], Window] | None = None
    ) -> None:
        self.indices: list[int] = []
        self.keys = find_key_frames(self._views(frames, window), detector.look)

    def without_faces(self, frame: Frame) -> Frame:
        """The frame with its faces obscured. The whole frames must have been looked at."""
        if not (faces := self._faces.get(frame.index)):
            return frame
        pixels = obscured(frame.pixels(), np.vstack(faces) * np.tile(frame.size_wh, 2))
        return Frame(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), frame.index, frame.time_s)

    def _views(self, frames: Iterable[Frame], window: Callable[[Frame], Window] | None) -> Iterator[View]:
        for frame in frames:
            with suppress(DamagedFrame):  # the second pass counts it
                part = window(frame) if window else None
                view = View(frame.time_s, frame.small(SIDE_PX, part), partial(frame.pixels, part))
                self.indices.append(frame.index)
                yield view

    @cached_property
    def _faces(self) -> dict[int, list[Pixels]]:
        """Their corners by the frame's index, as fractions of it."""
        faces: dict[int, list[Pixels]] = defaultdict(list)
        for number, key in enumerate(self.keys):
            near = self.keys[max(number - _FACE_KEYS, 0) : number + _FACE_KEYS + 1]
            for position in range(near[0].position, near[-1].position + 1) if len(key.seen.faces) else ():
                followed = (key.ahead if position > key.position else key.behind)[abs(position - key.position)]
                faces[self.indices[position]].append(followed[len(key.seen.products) :, :4] / np.tile(key.size_wh, 2))
        return faces
