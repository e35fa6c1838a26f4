"""One answer for the crops that show one product: those of a track, or of the tracks that cameras saw at one time."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from retailkit.data.sample import Sample
from retailkit.measure.takes import track_of

Vote = Literal["track", "cameras"]


class _Scores(Protocol):
    """A classifier's output: a named tuple of arrays, each with a row for every crop."""

    @property
    def probabilities(self) -> NDArray[Any]: ...

    def __iter__(self) -> Iterator[NDArray[Any]]: ...


ScoresT = TypeVar("ScoresT", bound=_Scores)


class TrackSpan(NamedTuple):
    """`label` is the track's own answer, where that is known."""

    camera: str
    start_s: float
    end_s: float
    label: str | None = None


def mean_scores(scores: ScoresT) -> ScoresT:
    """One row for all. A mean, since crops of one track are too alike for their probabilities to be multiplied;
    weighted by confidence, so that a few sharp crops outvote many smeared ones."""
    confidences = scores.probabilities.max(1)
    return _each_column(scores, lambda column: np.average(column, 0, confidences, keepdims=True))


def pooled(scores: ScoresT, groups: Sequence[Sequence[int]]) -> ScoresT:
    """Each crop with its group's mean scores."""
    result = _each_column(scores, np.copy)
    for group in map(list, groups):
        means = mean_scores(_each_column(scores, itemgetter(group)))
        for column, mean in zip(result, means, strict=True):
            column[group] = mean
    return result


def voters(samples: Sequence[Sample], vote: Vote) -> list[list[int]]:
    """The samples' numbers, in groups that vote together. A sample with no track is in none."""
    tracks = defaultdict[tuple[str, str, str], list[int]](list)
    for number, sample in enumerate(samples):
        if track := track_of(sample):
            tracks[track].append(number)
    groups = []
    takes = defaultdict[str, list[tuple[TrackSpan, list[int]]]](list)
    for (take, camera, _), crops in tracks.items():
        times = [samples[crop].fields.get("time") for crop in crops]
        known = [time for time in times if isinstance(time, int | float)]
        if vote == "cameras" and known:
            takes[take].append((TrackSpan(camera, min(known), max(known)), crops))
        else:
            groups.append(crops)
    for timed in takes.values():
        for together in across_cameras([span for span, _ in timed]):
            groups.append([crop for number in together for crop in timed[number][1]])
    return groups


def across_cameras(tracks: Sequence[TrackSpan]) -> list[list[int]]:
    """The tracks' numbers, in groups that show one product. A group has at most one track of each camera.

    Two tracks must share half of the shorter one's time. Where a camera has two products in view, time does not tell
    which is which, so their labels must agree too.
    """
    is_crowded = [
        any(other is not track and other.camera == track.camera and _shared_s(track, other) > 0 for other in tracks)
        for track in tracks
    ]
    pairs = []
    for (first, one), (second, other) in itertools.combinations(enumerate(tracks), 2):
        shared_s = _shared_s(one, other)
        agree = one.label is not None and one.label == other.label
        is_at_once = shared_s >= min(one.end_s - one.start_s, other.end_s - other.start_s) / 2
        if is_at_once and (agree or not (is_crowded[first] or is_crowded[second])):
            pairs.append((not agree, -shared_s, first, second))
    groups = [[number] for number in range(len(tracks))]
    for *_, first, second in sorted(pairs):
        joined = sorted(groups[first] + groups[second])
        if len({tracks[number].camera for number in joined}) == len(joined):
            for number in joined:
                groups[number] = joined
    return [group for number, group in enumerate(groups) if group[0] == number]


def _each_column(scores: ScoresT, change: Callable[[NDArray[Any]], NDArray[Any]]) -> ScoresT:
    return type(scores)(*map(change, scores))


def _shared_s(first: TrackSpan, second: TrackSpan) -> float:
    return min(first.end_s, second.end_s) - max(first.start_s, second.start_s)
