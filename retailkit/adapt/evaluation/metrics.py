"""Accuracies and their intervals, from arrays of class ids."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retailkit.predict.classifier import UNKNOWN, Array

_Z_95 = 1.959964


@dataclass(frozen=True)
class Rate:
    """A fraction from 0 to 1, with its 95% interval."""

    accuracy: float
    low: float
    high: float
    images: int


@dataclass(frozen=True)
class OpenSet:
    """`h_score` is the harmonic mean of the accuracies over images of `known` and of `unknown` products. `os_star` is
    the mean over the known products' accuracies, and `os` the same with unknown as one more product."""

    h_score: float
    os: float
    os_star: float
    known: Rate
    unknown: Rate


def rate(right: Array, takes: Sequence[object] | Array | None = None) -> Rate:
    """Wilson's interval. Crops of one take are right or wrong together, so where `takes` groups them, they count for
    as many independent images as would vary as much (Kish's design effect)."""
    images, fraction = len(right), float(np.mean(right))
    count = float(images)
    if takes is not None:
        groups = np.unique(np.asarray(takes), return_inverse=True)[1]
        sums = np.bincount(groups, right - fraction)
        if len(sums) == 1 or fraction in (0, 1):  # nothing shows how takes differ
            count = len(sums)
        elif len(sums) < images:
            variance = (sums**2).sum() * len(sums) / (len(sums) - 1) / images**2
            count = min(count, fraction * (1 - fraction) / max(variance, 1e-12))
    pull = _Z_95**2 / count
    middle, half = fraction + pull / 2, math.sqrt(pull * fraction * (1 - fraction) + pull**2 / 4)
    return Rate(fraction, max(0.0, (middle - half) / (1 + pull)), min(1.0, (middle + half) / (1 + pull)), images)


def open_set(truth: Array, choices: Array, takes: Array | None = None) -> OpenSet | None:
    """None unless there are images of both known and unknown products."""
    right, strange = truth == choices, truth == UNKNOWN
    if strange.all() or not strange.any():
        return None
    known, unknown = (rate(right[part], None if takes is None else takes[part]) for part in (~strange, strange))
    each = [float(right[truth == label].mean()) for label in np.unique(truth[~strange])]
    harmonic = 2 * known.accuracy * unknown.accuracy / (known.accuracy + unknown.accuracy or 1)
    return OpenSet(harmonic, float(np.mean([*each, unknown.accuracy])), float(np.mean(each)), known, unknown)
