"""Out-of-sample class probabilities, as confident learning needs them (Northcutt, Jiang and Chuang, JAIR 2021).

The classifier is a linear discriminant with shrinkage: it has a closed form, its time is in proportion to the number of
images, and small classes count as much as large ones.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from retailkit._core.types import Pixels
from retailkit.imaging.sheets import evenly_spaced

UNLABELLED = -1
_FOLDS, _GUESSES, _CHUNK = 12, 5, 4096
_SHRINKAGE = 1.0
_NOISE, _SURELY_WRONG = 0.05, 2.0
_LEAST_EXAMPLES = 3


class ClassScores(NamedTuple):
    """For each image: its likeliest classes, the best first; and the log odds of the best other class against its own,
    which are NaN where it has no label or its class has too few other images."""

    guesses: Pixels
    log_odds: Pixels

    def alternatives(self, labels: Pixels) -> Pixels:
        """The likeliest class that is not the image's own."""
        return np.where(self.guesses[:, 0] == labels, self.guesses[:, 1], self.guesses[:, 0])


def assign_folds(labels: Pixels, groups: Sequence[Hashable]) -> Pixels:
    """Images of one group, such as a take, share a fold, so that they cannot vouch for each other's label. A class
    with a single group is cut into stretches instead."""
    members = defaultdict[int, dict[Hashable, list[int]]](lambda: defaultdict(list))
    for index, (label, group) in enumerate(zip(labels.tolist(), groups, strict=True)):
        members[label][group].append(index)
    folds = np.zeros(len(labels), int)
    for label, by_group in members.items():
        parts = list(by_group.values())
        if len(parts) == 1:
            parts = [part.tolist() for part in np.array_split(parts[0], _FOLDS)]
        for number, indices in enumerate(parts):
            folds[indices] = (label + number) % _FOLDS
    return folds


def class_scores(features: Pixels, labels: Pixels, folds: Pixels, usable: Pixels) -> ClassScores:
    """`usable` says which images may be learnt from. A second round also does without those whose label the first
    doubts. There must be two classes."""
    first = _cross_validate(features, labels, folds, usable & (labels != UNLABELLED))
    return _cross_validate(features, labels, folds, usable & (labels != UNLABELLED) & ~(first.log_odds > _SURELY_WRONG))


def _cross_validate(features: Pixels, labels: Pixels, folds: Pixels, learnt: Pixels) -> ClassScores:
    classes, width = labels.max() + 1, min(_GUESSES, labels.max() + 1)
    guesses, best, own = (
        np.zeros((len(labels), width), int),
        np.zeros((len(labels), width)),
        np.full(len(labels), np.nan),
    )
    everything = _moments(features, labels, np.flatnonzero(learnt), classes)
    for fold in np.unique(folds):
        held_out = _moments(features, labels, np.flatnonzero(learnt & (folds == fold)), classes)
        counts, sums, products = (whole - part for whole, part in zip(everything, held_out, strict=True))
        means = sums / np.maximum(counts, 1)[:, None]
        scatter = products - sums.T @ means
        weights = np.linalg.solve(
            scatter + (_SHRINKAGE * np.trace(scatter) / len(scatter) + 1e-6) * np.eye(len(scatter)), means.T
        )
        offsets = np.where(counts > 0, -0.5 * np.einsum("cd,dc->c", means, weights), -1e9)
        for rows in _chunks(np.flatnonzero(folds == fold)):
            scores = features[rows].astype(np.float64) @ weights + offsets
            guesses[rows] = np.argsort(-scores, axis=1)[:, :width]
            best[rows] = np.take_along_axis(scores, guesses[rows], axis=1)
            known = (labels[rows] != UNLABELLED) & (counts[labels[rows]] >= _LEAST_EXAMPLES)
            own[rows] = np.where(known, scores[np.arange(len(rows)), labels[rows]], np.nan)
    rival = np.where(guesses[:, 0] == labels, best[:, 1], best[:, 0])
    return ClassScores(guesses, (rival - own) * _calibration(best, own))


def _calibration(best: Pixels, own: Pixels) -> float:
    """The factor that turns scores into logits, by maximum likelihood, allowing that some labels are wrong. The worse
    the features tell this dataset's classes apart, the less they then claim."""
    if not (known := ~np.isnan(own)).any():
        return 0
    others, own = best[known] - best[known, :1], own[known] - best[known, 0]
    factors = np.geomspace(0.05, 50, 40) / (np.median(-others[:, 1]) + 1e-9)
    fits = [
        np.log(
            (1 - _NOISE) * np.exp(factor * own) / np.exp(factor * others).sum(axis=1) + _NOISE / others.shape[1]
        ).sum()
        for factor in factors
    ]
    return float(factors[np.argmax(fits)])


def _moments(features: Pixels, labels: Pixels, indices: Pixels, classes: int) -> tuple[Pixels, Pixels, Pixels]:
    """Each class's count and sum, and the sum of all outer products."""
    sums, products = np.zeros((classes, features.shape[1])), np.zeros((features.shape[1],) * 2)
    for rows in _chunks(indices):
        values = features[rows].astype(np.float64)
        np.add.at(sums, labels[rows], values)
        products += values.T @ values
    return np.bincount(labels[indices], minlength=classes), sums, products


def _chunks(indices: Pixels) -> list[Pixels]:
    return [indices[start : start + _CHUNK] for start in range(0, len(indices), _CHUNK)]


_COMPARED, _RANK, _LEAST_IMAGES = 300, 3, 20


def strangeness(features: Pixels, labels: Pixels, candidates: Pixels, folds: Pixels) -> Pixels:
    """How far each image lies from the nearest of its `candidates` classes, in robust standard deviations over the
    dataset; 0 where no class has enough images to tell. The third nearest image of a class counts, so that two
    pieces of junk cannot vouch for each other."""
    nearness = np.full(len(labels), -np.inf)
    by_class = np.argsort(labels, kind="stable")
    asking = np.argsort(candidates.ravel(), kind="stable")
    for label in np.setdiff1d(labels, [UNLABELLED]):
        members = np.array(evenly_spaced(_having(labels, by_class, label).tolist(), _COMPARED))
        rows = _having(candidates.ravel(), asking, label) // candidates.shape[1]
        if len(members) > 2 * _RANK:
            cosines = features[rows].astype(np.float32) @ features[members].astype(np.float32).T
            cosines[folds[rows, None] == folds[members]] = -np.inf
            np.maximum.at(nearness, rows, np.partition(cosines, -_RANK, axis=1)[:, -_RANK])
    sizes = np.bincount(labels + 1)[labels + 1]
    if (known := np.isfinite(nearness) & ((sizes > 2 * _RANK) | (labels == UNLABELLED))).sum() < _LEAST_IMAGES:
        return np.zeros(len(labels))
    distances = np.sqrt(np.maximum(2 - 2 * nearness[known], 0))
    middle, scores = np.median(distances), np.zeros(len(labels))
    scores[known] = (distances - middle) / (1.48 * np.median(np.abs(distances - middle)) + 0.01)
    return scores


def _having(values: Pixels, order: Pixels, value: int) -> Pixels:
    """The indices at which `values`, which `order` sorts, are `value`."""
    return order[np.searchsorted(values, value, sorter=order) : np.searchsorted(values, value, "right", order)]
