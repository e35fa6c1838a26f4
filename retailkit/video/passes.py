"""Turns one camera's tracks into passes, each of which is one product for as long as it is in view.

A tracker errs both ways: it loses a product that is covered for a moment, and it runs on from one pack to the next.
So its tracks are broken at every gap, linked again by where the boxes are, and cut where the answer changes.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retailkit._core.types import Pixels
from retailkit.labels.boxes import Corners, containment, overlaps
from retailkit.video.flow import likeness
from retailkit.video.tracks import box_size, distance

_HIDDEN_S = 2.0  # a product may be hidden inside the picture for this long
_FLICKER_S = 0.5  # and at its edge for this long, after which it has left
_HIDDEN_SPEED = 3.0  # box sizes a second, at which a hidden product may travel
_PART_MARGIN = 0.2  # of a box's size; moving parts that lie this close belong together
_INSIDE = 0.7  # a model's box that lies this far inside another shows the same product
_SHORTEST_S = 0.3  # anything briefer is a detector's mistake
_SAME_COLOURS = 0.72  # the least likeness of one product's consecutive crops, shaken or not
# A change of the answer is believed once the new one has lasted this long, in seconds times its weight.
_SUDDEN_CHANGE_S = 0.25  # where the box vanishes for a moment, or changes its colours
_GRADUAL_CHANGE_S = 0.5  # elsewhere, where the pack may only have been turned
_LONGEST_ANSWER_S = 0.15  # no answer counts for longer, whatever gap lies before it
_LEAST_WEIGHT = 0.5  # of a doubtful answer, and of none, which blur and fingers give too; a sure one weighs 1


class Answer(NamedTuple):
    """A classifier's, for one crop, with that crop's colour histogram."""

    label: str | None
    confidence: float
    colours: Pixels


@dataclass(frozen=True, eq=False)
class Spot:
    """A box in the frame `index`. Only some have been classified."""

    index: int
    time_s: float
    corners: Corners
    at_edge: bool
    answer: Answer | None


def find_passes(tracks: Iterable[Sequence[Spot]], in_parts: bool) -> list[list[Spot]]:
    """In order of time. `in_parts` says that the detector may give several boxes for one product, as motion does."""
    paths: list[list[Spot]] = []
    for piece in sorted((piece for track in tracks for piece in _unbroken(track)), key=lambda piece: piece[0].index):
        earlier = [path for path in paths if _continues(path, piece, in_parts)]
        if earlier:
            path = min(earlier, key=lambda path: distance(path[-1].corners, piece[0].corners))
            path[:] = sorted(path + piece, key=lambda spot: spot.index)
        else:
            paths.append(piece)
    passes = [each for path in paths for each in _cut_at_changes(path)]
    lasting = [each for each in passes if each[-1].time_s - each[0].time_s >= _SHORTEST_S]
    return sorted(lasting, key=lambda each: each[0].index)


def usual_label(spots: Iterable[Spot]) -> str | None:
    """The commonest label, if at least half of the answers have one."""
    answers = [spot.answer.label for spot in spots if spot.answer]
    labels = Counter(label for label in answers if label is not None)
    return labels.most_common(1)[0][0] if labels and 2 * labels.total() >= len(answers) else None


def _unbroken(track: Sequence[Spot]) -> Iterator[list[Spot]]:
    """Its runs of consecutive frames."""
    for _, run in itertools.groupby(enumerate(track), key=lambda pair: pair[1].index - pair[0]):
        yield [spot for _, spot in run]


def _continues(path: Sequence[Spot], piece: Sequence[Spot], in_parts: bool) -> bool:
    last, first = path[-1], piece[0]
    gap_s = first.time_s - last.time_s
    if gap_s <= 0:  # a second box
        return _is_same_product(path, piece, in_parts)
    if gap_s > (_FLICKER_S if last.at_edge else _HIDDEN_S):
        return False
    if last.at_edge or first.at_edge:
        return bool(overlaps(last.corners, first.corners)[0, 0] > 0)
    return distance(last.corners, first.corners) < 1 + _HIDDEN_SPEED * gap_s


def _is_same_product(path: Sequence[Spot], piece: Sequence[Spot], in_parts: bool) -> bool:
    """Of boxes that are in view together. Those that are named as different products never are."""
    if len({usual_label(path), usual_label(piece)} - {None}) > 1:
        return False
    boxes = {spot.index: spot.corners for spot in piece}
    pairs = [(spot.corners, boxes[spot.index]) for spot in path if spot.index in boxes]
    if in_parts:
        return any(overlaps(_widened(first), second)[0, 0] > 0 for first, second in pairs)
    return bool(pairs) and np.mean([containment([first], [second])[0, 0] for first, second in pairs]).item() > _INSIDE


def _widened(corners: Corners) -> Pixels:
    return np.add(corners, _PART_MARGIN * box_size(corners) * np.array([-1, -1, 1, 1]))


def _cut_at_changes(path: list[Spot]) -> list[list[Spot]]:
    """Finds the likeliest sequence of products by the Viterbi algorithm. It changes between a known product and an
    unknown one only where the picture changes suddenly, since a known pack's back or blur also gets no answer."""
    answered = [(at, spot.answer) for at, spot in enumerate(path) if spot.answer]
    labels = [None, *dict.fromkeys(answer.label for _, answer in answered if answer.label is not None)]
    staying = np.eye(len(labels), dtype=bool)
    sudden = np.where(staying, 0, _SUDDEN_CHANGE_S)
    gradual = np.where(staying, 0, _GRADUAL_CHANGE_S)
    gradual[0, 1:] = gradual[1:, 0] = np.inf
    totals = np.zeros(len(labels))
    origins = []
    for (before, old), (at, new) in itertools.pairwise(answered):
        has_gap = path[at].index - path[before].index > at - before
        is_sudden = has_gap or likeness(old.colours, new.colours)[0] < _SAME_COLOURS
        through = totals[:, None] - (sudden if is_sudden else gradual)
        origins.append(through.argmax(axis=0))
        totals = through.max(axis=0)
        seen_s = min(path[at].time_s - path[before].time_s, _LONGEST_ANSWER_S)
        confidence = 0 if new.label is None else new.confidence
        totals[labels.index(new.label)] += seen_s * (_LEAST_WEIGHT + (1 - _LEAST_WEIGHT) * confidence)
    state = int(totals.argmax())
    cuts = [len(path)]
    for (at, _), origin in zip(reversed(answered), reversed(origins), strict=False):
        if origin[state] != state:
            cuts.append(at)
        state = origin[state]
    bounds = [0, *reversed(cuts)]
    return [path[start:end] for start, end in itertools.pairwise(bounds)] if answered else []
