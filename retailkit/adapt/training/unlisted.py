"""Finds the products that a matched target shows and the catalogue lacks, and learns to tell them from the listed ones.

Matching misses some images of every product, but those lie among the images that it found. An unlisted product's images
lie among each other.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors

from retailkit.predict.classifier import Array
from retailkit.predict.discriminant import Discriminant

_NEIGHBOURS = 8  # also the fewest images that count as an unlisted product's
_UNMATCHED_NEIGHBOURS = 7  # of those, for an image of an unlisted product
_INVERSE_PENALTY = 10.0


def find_unlisted(examples: Array, labels: Array, unmatched: Array, is_candidate: Array) -> tuple[Array, Array | None]:
    """Which rows of `unmatched` show unlisted products; and where any do, weights that give such an image's log-odds
    from its embedding, with the bias last.

    Only the last third of an embedding counts. Its blocks were trained to tell packs apart and to ignore the scene.
    """
    none = np.zeros(len(unmatched), bool), None
    if is_candidate.sum() < _NEIGHBOURS:
        return none
    first = 2 * examples.shape[1] // 3
    late = Discriminant.fit(examples[:, first:], labels, labels.max() + 1, 1)
    rows = (np.vstack([examples, unmatched])[:, first:] - late.centre) @ late.whitening
    neighbours = NearestNeighbors(n_neighbors=_NEIGHBOURS, metric="cosine").fit(rows).kneighbors()[1][len(examples) :]
    is_unlisted = is_candidate & ((neighbours >= len(examples)).sum(1) >= _UNMATCHED_NEIGHBOURS)
    if is_unlisted.sum() < _NEIGHBOURS:
        return none

    length = np.linalg.norm(rows, axis=1).mean()
    regression = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=500)
    regression.fit(rows / length, np.r_[np.zeros(len(examples), bool), is_unlisted])
    weights = late.whitening @ regression.coef_[0] / length
    bias = regression.intercept_[0] - late.centre @ weights
    return is_unlisted, np.r_[np.zeros(first), weights, bias].astype(np.float32)
