"""One answer for the crops that show one product: those of a track, or of the tracks that cameras saw at one time."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from retailkit.data.sample import Sample
from retailkit.measure.groups import DisjointSets, track_of
from retailkit.predict.classifier import Scores

Vote = Literal["track", "cameras"]


class TrackSpan(NamedTuple):
    number: int
    camera: str
    start_s: float
    end_s: float


def voters(samples: Sequence[Sample], vote: Vote) -> list[list[int]]:
    """The samples' numbers, in groups that vote together. A sample with no track is in none."""
    tracks: dict[tuple[str, str, str], list[int]] = {}
    for number, sample in enumerate(samples):
        if track := track_of(sample):
            tracks.setdefault(track, []).append(number)
    members = list(tracks.values())
    if vote == "track":
        return members
    takes: dict[str, list[TrackSpan]] = {}
    for number, ((take, camera, _), crops) in enumerate(tracks.items()):
        times = [time for crop in crops if isinstance(time := samples[crop].fields.get("time"), int | float)]
        if times:
            takes.setdefault(take, []).append(TrackSpan(number, camera, min(times), max(times)))
    groups = DisjointSets(len(members))
    for timed in takes.values():
        join_across_cameras(timed, groups)
    joined: dict[int, list[int]] = {}
    for number, crops in enumerate(members):
        joined.setdefault(groups.of(number), []).extend(crops)
    return list(joined.values())


def mean_scores(scores: Scores) -> Scores:
    """One row for all. A mean, since crops of one track are too alike for their probabilities to be multiplied;
    weighted by confidence, so that a few sharp crops outvote many smeared ones."""
    return Scores(*(np.average(column, 0, scores.probabilities.max(1), keepdims=True) for column in scores))


def pooled(scores: Scores, groups: Sequence[Sequence[int]]) -> Scores:
    """Each crop with its group's mean scores."""
    probabilities, strangeness = scores.probabilities.copy(), scores.strangeness.copy()
    for group in map(list, groups):
        probabilities[group], _, strangeness[group] = mean_scores(Scores(*(column[group] for column in scores)))
    return Scores(probabilities, scores.features, strangeness)


def join_across_cameras(tracks: Sequence[TrackSpan], groups: DisjointSets) -> None:
    """Join tracks of different cameras that share at least half of the shorter one's time. A track that overlaps
    another of its own camera stays alone: two products were in view, and nothing tells which is which."""

    def overlap(first: TrackSpan, second: TrackSpan) -> float:
        return min(first.end_s, second.end_s) - max(first.start_s, second.start_s)

    alone = [a for a in tracks if not any(b is not a and b.camera == a.camera and overlap(a, b) > 0 for b in tracks)]
    for first, second in itertools.combinations(alone, 2):
        shorter = min(first.end_s - first.start_s, second.end_s - second.start_s)
        if first.camera != second.camera and overlap(first, second) >= shorter / 2:
            groups.join(first.number, second.number)
