"""One answer for the crops that show one product: those of a track, or of the tracks that cameras saw at one time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from retailkit.data.sample import Sample
from retailkit.measure.groups import DisjointSets, track_of
from retailkit.predict.classifier import Scores

Vote = Literal["track", "cameras"]


def voters(samples: Sequence[Sample], vote: Vote) -> list[list[int]]:
    """The samples' numbers, in groups that vote together. A sample with no track is in none."""
    tracks: dict[tuple[str, str, str], list[int]] = {}
    for number, sample in enumerate(samples):
        if track := track_of(sample):
            tracks.setdefault(track, []).append(number)
    members = list(tracks.values())
    if vote == "track":
        return members
    takes: dict[str, list[_Track]] = {}
    for number, ((take, camera, _), crops) in enumerate(tracks.items()):
        times = [time for crop in crops if isinstance(time := samples[crop].fields.get("time"), int | float)]
        if times:
            takes.setdefault(take, []).append((number, camera, min(times), max(times)))
    groups = DisjointSets(len(members))
    for timed in takes.values():
        _join_across_cameras(timed, groups)
    joined: dict[int, list[int]] = {}
    for number, crops in enumerate(members):
        joined.setdefault(groups.of(number), []).extend(crops)
    return list(joined.values())


def pooled(scores: Scores, groups: Sequence[Sequence[int]]) -> Scores:
    """Each crop with its group's mean scores. Means, since crops of one track are too alike for their chances to be
    multiplied; weighted by confidence, so that a few sharp crops outvote many smeared ones."""
    probabilities, strangeness = scores.probabilities.copy(), scores.strangeness.copy()
    for group in map(list, groups):
        weights = scores.probabilities[group].max(1)
        probabilities[group] = np.average(scores.probabilities[group], 0, weights)
        strangeness[group] = np.average(scores.strangeness[group], 0, weights)
    return Scores(probabilities, scores.features, strangeness)


_Track = tuple[int, str, float, float]
"""Its number, camera, first time and last time."""


def _join_across_cameras(tracks: Sequence[_Track], groups: DisjointSets) -> None:
    """Join tracks of different cameras that share at least half of the shorter one's time. A track that overlaps
    another of its own camera stays alone: two products were in view, and nothing tells which is which."""

    def overlap(first: _Track, second: _Track) -> float:
        return min(first[3], second[3]) - max(first[2], second[2])

    alone = [a for a in tracks if not any(b is not a and b[1] == a[1] and overlap(a, b) > 0 for b in tracks)]
    for first in alone:
        for second in alone:
            shorter = min(first[3] - first[2], second[3] - second[2])
            if first[1] < second[1] and overlap(first, second) >= shorter / 2:
                groups.join(first[0], second[0])
