"""Runs the open detector on a few frames a second, and follows its boxes forwards and backwards from there."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.detect.faces import FaceDetector
from retailkit.detect.open_vocabulary import Sighting
from retailkit.imaging.images import shrink
from retailkit.imaging.sharing import obscured
from retailkit.video.flow import carried, changed_pixels, colour_histograms, optical_flow, sampled, similarity
from retailkit.video.frames import DamagedFrame, Frame, Window

SIDE_PX = 320
REACH = 4
"""Boxes are followed across this many key frames, to bridge those in which a product is blurred or hidden."""

_EVERY_S = 0.33
_STILL_FRACTION = 0.001
_CANDIDATES = 16


class View(NamedTuple):
    """A frame: `small` has at least `SIDE_PX`, and `whole` is called only for a key frame."""

    time_s: float
    small: Pixels
    whole: Callable[[], Pixels]


@dataclass
class KeyFrame:
    """`position` counts all frames from 0. Boxes are in the pixels of a picture of `size_wh`.

    `ahead[n]` and `behind[n]` are for the frame that is n later or earlier. They have a row for each product and then
    for each face: its corners there, and how like its first look it still is. `changed` is the fraction of each
    product's box that differs from the key frame before, and `colours` is its histogram.
    """

    position: int
    time_s: float
    size_wh: tuple[int, int]
    seen: Sighting
    changed: Pixels
    colours: Pixels
    ahead: list[Pixels] = field(default_factory=list)
    behind: list[Pixels] = field(default_factory=list)


class _Follower:
    def __init__(self, corners: Pixels, image: Pixels, path: list[Pixels]) -> None:
        self._corners, self._look, self._path = corners, sampled(image, corners), path
        path.append(np.column_stack([corners, np.ones(len(corners))]).astype(np.float32))

    def step(self, flow: Pixels, image: Pixels) -> None:
        self._corners = carried(self._corners, flow)
        alike = similarity(self._look, sampled(image, self._corners))
        self._path.append(np.column_stack([self._corners, alike]).astype(np.float32))


def find_key_frames(views: Iterable[View], look: Callable[[Pixels], Sighting]) -> list[KeyFrame]:
    """The first and last frames are among them. While nothing changes, the detector's last answer is used again."""
    keys: list[KeyFrame] = []
    followers: deque[_Follower] = deque(maxlen=REACH)
    steps: deque[tuple[Pixels, Pixels]] = deque()  # the flow back to each recent frame, and that frame
    for position, (view, is_last) in enumerate(_marking_last(views)):
        if not keys:
            last = looked_at = at_key = small = shrink(view.small, SIDE_PX)
        else:
            small = cv2.resize(view.small, keys[0].size_wh, interpolation=cv2.INTER_AREA)
            flow = optical_flow(last, small)
            steps.append((optical_flow(small, last), cv2.blur(last, (5, 5))))
        soft, last = cv2.blur(small, (5, 5)), small
        for follower in followers:
            follower.step(flow, soft)
        if keys and not is_last and view.time_s - keys[-1].time_s < _EVERY_S:
            continue
        if not keys or changed_pixels(looked_at, small).mean() > _STILL_FRACTION:
            looked_at, whole = small, view.whole()
            scale = [*np.tile(np.divide(small.shape[1::-1], whole.shape[1::-1]), 2), 1]
            seen = Sighting(*(rows * scale for rows in look(whole)))
        changed = sampled(changed_pixels(at_key, small), seen.products).mean(axis=1)
        best = np.argsort(-seen.products[:, 4] * (0.15 + changed), kind="stable")[:_CANDIDATES]
        kept = seen._replace(products=seen.products[best])
        colours = colour_histograms(small, kept.products)
        key = KeyFrame(position, view.time_s, small.shape[1::-1], kept, changed[best], colours)
        corners, at_key = np.vstack([key.seen.products, seen.faces])[:, :4], small
        followers.append(_Follower(corners, soft, key.ahead))
        backwards = _Follower(corners, soft, key.behind)
        for step in reversed(steps):
            backwards.step(*step)
        keys.append(key)
        while len(steps) > position - keys[-min(REACH, len(keys))].position:
            steps.popleft()
    return keys


def _marking_last(views: Iterable[View]) -> Iterator[tuple[View, bool]]:
    waiting = None
    for view in views:
        if waiting is not None:
            yield waiting, False
        waiting = view
    if waiting is not None:
        yield waiting, True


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
