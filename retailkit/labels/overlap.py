"""Finds the frames that show the same physical packs, by their times, their tracks or their overlapping views.

Local features propose a pair of frames and lay one over the other. That alone would also pair two shelves that stock
one product, or two heaps on one counter. So most of the packs in the overlap must then look alike too.
"""

import io
import itertools
import tempfile
import weakref
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2, single_threaded
from retailkit._core.parallel import Workers
from retailkit._core.types import Boxes, Image, Progress, Transform
from retailkit.data.dataset import Dataset
from retailkit.imaging.images import shrink
from retailkit.labels.boxes import LabelSet, pixel_box
from retailkit.measure.duplicates import RepeatSearch, Skip
from retailkit.measure.features import KeypointIndex, Keypoints
from retailkit.measure.measurements import Measurements, map_images
from retailkit.measure.takes import place_in_take, take_of, with_named_takes
from retailkit.measure.views import View, find_homography

_PICTURE_PX = 160  # frames are compared this small, so that parallax and blur matter little
_SLACK_PX = 2  # by which a pack may be out of place there
_LEAST_SIDE_PX = 4  # a pack that is smaller there shows nothing
_MIN_CORRELATION = 0.7  # between two views of one pack
_LEAST_FEATURES = 25  # a frame with fewer cannot be laid over another
MIN_PACKS = 2  # one alone may be another pack of the same product
_MIN_ALIKE = 0.45  # of the packs in the overlap; parallax spoils some, and other shelves stay below 0.2
_GAP_S = 1.0  # frames of a take that are no further apart are neighbours
_GAP_FRAMES = 25  # the same, by the numbers in their names
_GAP_FRACTION = 0.05  # of a take; a short one has shorter gaps
_INDEXED_FRAMES = 500  # in one index, which bounds the memory
_PROPOSED = 4  # frames that are tried for a query, from each index
_TAKE_BITS = 3  # rounds in which the takes are halved, to compare each with the others


class _Frame(NamedTuple):
    view: View
    picture: Image


class FrameSearch(RepeatSearch):
    """Finds repeats, and also frames that share packs. With no `labels`, it finds only repeats. `boxes` are by
    a frame's index."""

    def __init__(
        self,
        measured: Measurements,
        labels: LabelSet | None,
        workers: Workers = None,
        progress: Progress | None = None,
    ) -> None:
        measured = with_named_takes(measured)
        super().__init__(measured)
        root, boxes = (labels.root, {image.file: image.boxes for image in labels.images}) if labels else (Path(), {})
        self.boxes = [boxes.get(sample.file, ()) for sample in measured.samples]
        crowded = {at: sample for at, sample in enumerate(measured.samples) if len(self.boxes[at]) >= MIN_PACKS}
        self._frames = _FrameFile(list(crowded), Dataset(root, tuple(crowded.values()), ()), workers, progress)
        self._overlap = cache(self._compare_frames)
        self._takes = defaultdict[str | None, list[int]](list)
        self._places = [place_in_take(sample) for sample in measured.samples] if boxes else []
        for index in self.in_order(range(len(self._places))):
            self._takes[take_of(measured.samples[index])].append(index)
        self._takes.pop(None, None)

    def pairs(self, queries: Sequence[int], among: Sequence[int], skip: Skip) -> Iterator[tuple[int, int, str]]:
        yield from self.repeats(queries, among, skip)
        yield from self._in_one_take(queries, among, skip)
        yield from self._overlapping(queries, among, skip)

    def all_overlaps(self, new: Set[int], among: Set[int]) -> Iterator[tuple[int, int]]:
        """A frame of a video is most like its own neighbours, so the other takes are also searched without those."""
        takes = {index: take_of(self.measured.samples[index]) for index in sorted(among)}
        numbers = {take: number for number, take in enumerate(dict.fromkeys(takes.values()))}
        searches = [(new, among)]
        for bit, side in itertools.product(range(min(_TAKE_BITS, (len(numbers) - 1).bit_length())), (0, 1)):
            half = {index for index, take in takes.items() if numbers[take] >> bit & 1 == side}
            searches.append((new & half, among - half))
        for queries, others in searches:
            yield from (pair[:2] for pair in self._overlapping(sorted(queries), sorted(others), lambda *_: False))

    def in_order(self, frames: Iterable[int]) -> list[int]:
        """By take, and then by time."""
        samples = self.measured.samples
        return sorted(frames, key=lambda at: (take_of(samples[at]) or "", place_in_take(samples[at]), samples[at].file))

    def consecutive(self) -> Iterator[tuple[int, int]]:
        for frames in self._takes.values():
            yield from itertools.pairwise(frames)

    def neighbours(self, index: int) -> list[int]:
        """The frames of its take that are close to it in time, itself among them."""
        sample = self.measured.samples[index]
        frames = self._takes.get(take_of(sample))
        if not frames or self._places[frames[0]] == self._places[frames[-1]]:
            return []
        most = _GAP_FRACTION * (self._places[frames[-1]] - self._places[frames[0]])
        gap = max(1, min(_GAP_FRAMES, most)) if sample.time_s is None else min(_GAP_S, most)
        first = bisect_left(frames, self._places[index] - gap, key=self._places.__getitem__)
        return frames[first : bisect_right(frames, self._places[index] + gap, key=self._places.__getitem__)]

    def _overlapping(self, queries: Sequence[int], among: Sequence[int], skip: Skip) -> Iterator[tuple[int, int, str]]:
        """The result does not depend on the frames' names, so that an audit finds no more than the split did."""
        known = sorted(filter(self._frames.has, among), key=lambda index: str(self.measured.samples[index].hash))
        asked = list(filter(self._frames.has, queries))
        with single_threaded():
            for start in range(0, len(known) if asked else 0, _INDEXED_FRAMES):
                indexed = known[start : start + _INDEXED_FRAMES]
                index = KeypointIndex(list(map(self._keypoints, indexed)))
                for query in asked:
                    for other in (indexed[at] for at in index.shortlist(self._keypoints(query), _PROPOSED)):
                        if other != query and not skip(query, other) and self._overlap(*self._by_hash(query, other)):
                            yield query, other, "a view of the same packs as"

    def _in_one_take(self, queries: Sequence[int], among: Sequence[int], skip: Skip) -> Iterator[tuple[int, int, str]]:
        holders, others = {track: index for index in among for track in self._tracks(index)}, set(among)
        for query in queries if self._takes else ():
            tracks = filter(holders.__contains__, self._tracks(query))
            found = [(holders[track], f"a view of the same pack (track {track[-1]}) as") for track in tracks]
            found += [(other, "a neighbour of") for other in self.neighbours(query) if other in others]
            yield from ((query, other, how) for other, how in found if other != query and not skip(query, other))

    def _tracks(self, index: int) -> list[tuple[object, ...]]:
        """A track's number means something only within one camera's take."""
        sample = self.measured.samples[index]
        numbers = (box.track for box in self.boxes[index] if box.track is not None)
        return [(take_of(sample), sample.camera, number) for number in numbers if take_of(sample)]

    def _by_hash(self, *pair: int) -> list[int]:
        return sorted(pair, key=lambda index: str(self.measured.samples[index].hash))

    def _keypoints(self, index: int) -> Keypoints:
        view = self._frames.read(index).view
        upright = np.ones(len(view.points), np.complex64)
        return Keypoints(view.points @ np.array([1, 1j], np.complex64), upright, view.descriptors)

    def _compare_frames(self, first: int, second: int) -> bool:
        one, other = self._frames.read(first), self._frames.read(second)
        homography = find_homography(one.view, other.view)
        if homography is None or abs(np.linalg.det(homography)) < 1e-6:
            return False
        here = _packs_alike(one, np.array([box.corners for box in self.boxes[first]]), other, homography)
        back = np.linalg.inv(homography)
        there = _packs_alike(other, np.array([box.corners for box in self.boxes[second]]), one, back)
        return max(sum(here), sum(there)) >= MIN_PACKS and sum(here + there) >= _MIN_ALIKE * len(here + there)


def _packs_alike(frame: _Frame, corners: Boxes, other: _Frame, homography: Transform) -> list[bool]:
    """For each of a frame's packs that lies in the other's view: whether the other shows the same thing there."""
    scale, other_scale = (each.picture.shape[1] / each.view.size_wh[0] for each in (frame, other))
    between = np.diag([other_scale, other_scale, 1]) @ homography @ np.diag([1 / scale, 1 / scale, 1])
    size_wh, how = frame.picture.shape[1::-1], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    laid_over = cv2.warpPerspective(other.picture, between, size_wh, flags=how, borderMode=cv2.BORDER_REPLICATE)
    laid_over = cv2.copyMakeBorder(laid_over, _SLACK_PX, _SLACK_PX, _SLACK_PX, _SLACK_PX, cv2.BORDER_REPLICATE)
    is_seen = cv2.warpPerspective(np.ones(other.picture.shape[:2], np.uint8), between, size_wh, flags=how)
    alike = []
    for left, top, right, bottom in (pixel_box(tuple(box), size_wh) for box in corners * scale):
        if min(right - left, bottom - top) >= _LEAST_SIDE_PX and is_seen[top:bottom, left:right].mean() > 0.8:
            nearby = laid_over[top : bottom + 2 * _SLACK_PX, left : right + 2 * _SLACK_PX]
            fits = cv2.matchTemplate(nearby, frame.picture[top:bottom, left:right], cv2.TM_CCOEFF_NORMED)
            alike.append(bool(fits.max() >= _MIN_CORRELATION))
    return alike


class _FrameFile:
    """Keeps the features of the `dataset`'s frames under their `indices`, in a temporary file, as they are large."""

    def __init__(self, indices: Sequence[int], dataset: Dataset, workers: Workers, progress: Progress | None) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: dict[int, int] = {}
        self.read = lru_cache(16)(self._read)
        for at, data in map_images(_describe, dataset, "frames1", workers, progress) if indices else ():
            if isinstance(data, bytes) and data:
                self._starts[indices[at]] = self._file.tell()
                self._file.write(data)

    def has(self, index: int) -> bool:
        return index in self._starts

    def _read(self, index: int) -> _Frame:
        self._file.seek(self._starts[index])
        points, descriptors, (width, height), picture = (np.load(self._file) for _ in range(4))
        return _Frame(View(points, descriptors.astype(np.float32), (int(width), int(height))), picture)


def _describe(image: Image, _: bytes) -> bytes:
    """Nothing for a frame with next to no features."""
    view, stream = View.of(image), io.BytesIO()
    if len(view.points) < _LEAST_FEATURES:
        return b""
    picture = cv2.GaussianBlur(shrink(image, _PICTURE_PX), (0, 0), 0.8)
    for array in view.points, view.descriptors.astype(np.uint8), view.size_wh, picture:
        np.save(stream, array)
    return stream.getvalue()
