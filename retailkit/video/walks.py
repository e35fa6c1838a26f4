"""Follows the packs of a walk, or of a fixed camera, from one whole frame to the next."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from retailkit._core.types import Array, Image, Indices, Scores, Transform
from retailkit.imaging.images import shrink
from retailkit.labels.boxes import overlaps
from retailkit.measure.views import View, carried, find_homography
from retailkit.video.key_frames import colour_histograms

_SMALL_PX = 192  # the longer side at which a frame is kept, to compare colours
_SAME_IOU = 0.4  # between a carried box and its pack's box in the other frame
_SAME_COLOURS = 0.6  # the least similarity of one place in two frames; with less, the pack was taken or is hidden


class Sighting(NamedTuple):
    """A frame's `packs`, as rows of corners and a confidence. `from_last` carries the frame before into this one, and
    is None where they show different places."""

    packs: Array
    small: Image
    size_wh: tuple[int, int]
    from_last: Transform | None

    def colours(self, corners: Array) -> Array:
        return colour_histograms(self.small, corners[:, :4] * (len(self.small) / self.size_wh[1]))


def sightings(frames: Iterable[tuple[Image, Array]]) -> Iterator[Sighting]:
    """Of frames in order of time, each with its packs."""
    last = None
    for image, packs in frames:
        view = View.of(image)
        yield Sighting(packs, shrink(image, _SMALL_PX), view.size_wh, find_homography(last, view) if last else None)
        last = view


def link_tracks(walk: Sequence[Sighting]) -> list[Indices]:
    """Each pack's track, numbered from 1. Boxes of neighbouring frames are linked where each is the other's best."""
    numbers = itertools.count(1)
    tracks: list[Indices] = []
    for at, frame in enumerate(walk):
        own = np.zeros(len(frame.packs), int)
        if at and frame.from_last is not None and len(frame.packs):
            ious = _ious(walk[at - 1], frame, frame.from_last)
            for earlier, later in enumerate(ious.argmax(axis=1)):
                if ious[earlier, later] > _SAME_IOU and ious[:, later].argmax() == earlier:
                    own[later] = tracks[-1][earlier]
        own[own == 0] = list(itertools.islice(numbers, int(np.sum(own == 0))))
        tracks.append(own)
    return tracks


def _ious(own: Sighting, other: Sighting, homography: Transform) -> Scores:
    """Of each of its own packs with each of the other frame's, over what both frames show; 0 for a pack whose place
    has other colours there."""
    there = carried(own.packs, homography).clip(0, other.size_wh * 2)
    shared = carried(other.packs, np.linalg.inv(homography)).clip(0, own.size_wh * 2)
    here = carried(there, np.linalg.inv(homography))
    is_alike = np.minimum(own.colours(here), other.colours(there)).sum(axis=1) >= _SAME_COLOURS
    return overlaps(here, shared) * is_alike[:, None]
