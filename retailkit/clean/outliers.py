"""Images that are unlike every product: another object, or an empty shelf."""

import numpy as np

from retailkit._core.types import Pixels
from retailkit.clean.label_scores import UNLABELLED
from retailkit.imaging.sheets import evenly_spaced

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
