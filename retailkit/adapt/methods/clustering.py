"""DCC's domain consensus clustering (Li et al., CVPR 2021), on unit-length features."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_PATIENCE = 3


class Clustering(NamedTuple):
    """`clusters` has each target image's cluster, and `classes` each cluster's class, or -1 where it matches none."""

    centres: Array
    clusters: Array
    classes: Array
    consensus: float


def l2_normalise(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def centroids(features: Array, groups: Array) -> Array:
    sums = np.zeros((groups.max() + 1, features.shape[1]), features.dtype)
    np.add.at(sums, groups, features)
    return l2_normalise(sums)


def match_clusters(source: Array, labels: Array, target: Array, clusters: Array) -> Clustering:
    """Pair each class and cluster that are one another's nearest centre, and score how far their images agree."""
    present, labels = np.unique(labels, return_inverse=True)
    clusters = np.unique(clusters, return_inverse=True)[1]
    class_centres, centres = centroids(source, labels), centroids(target, clusters)
    cosines = class_centres @ centres.T
    nearest_cluster, nearest_class = (source @ centres.T).argmax(1), (target @ class_centres.T).argmax(1)
    classes, scores = np.full(len(centres), -1), []
    for cluster, label in enumerate(cosines.argmax(0)):
        if cosines[label].argmax() == cluster:
            classes[cluster] = present[label]
            fractions = nearest_cluster[labels == label] == cluster, nearest_class[clusters == cluster] == label
            scores.append((fractions[0].mean() + fractions[1].mean()) / 2)
    return Clustering(centres, clusters, classes, float(np.mean(scores)))


def search_clusters(
    source: Array, labels: Array, target: Array, counts: Iterable[int], tolerance: float, seed: int
) -> Clustering:
    """The clustering with the best consensus, over rising counts of clusters, until it has stopped rising.

    With a `tolerance`, the finest clustering that comes so near to the best is taken. The consensus hardly notices an
    unknown product in a known one's cluster, which costs more than a product that is cut in two.
    """
    tried: list[Clustering] = []
    failures = 0
    for count in counts:
        tried.append(match_clusters(source, labels, target, k_means(target, count, seed)))
        failures = failures + 1 if len(tried) > 1 and tried[-1].consensus <= tried[-2].consensus else 0
        if failures == _PATIENCE:
            break
    best = max(tried, key=lambda clustering: clustering.consensus)
    return next((near for near in reversed(tried) if near.consensus > best.consensus - tolerance), best)


def without_weak_matches(found: Clustering, source: Array, labels: Array, closeness: float) -> Clustering:
    """Unmatch the pairs whose cosine is below this fraction of the median pair's. A product that the target lacks is
    still some cluster's nearest, and would claim an unknown product."""
    matched = found.classes >= 0
    cosines = (centroids(source, labels)[found.classes] * found.centres).sum(1)
    loose = cosines < closeness * np.median(cosines[matched])
    return found._replace(classes=np.where(loose, -1, found.classes)) if closeness else found


def with_near_matches(found: Clustering, source: Array, labels: Array, closeness: float) -> Clustering:
    """Match every cluster whose cosine to a class is at least this fraction of the median pair's, and no other. So a
    known product may have several clusters."""
    cosines = centroids(source, labels) @ found.centres.T
    is_near = cosines.max(0) >= closeness * np.median(cosines.max(0)[found.classes >= 0])
    return found._replace(classes=np.where(is_near, cosines.argmax(0), -1))


def k_means(features: Array, start: int | Array, seed: int) -> Array:
    """Each row's cluster. `start` is the count of clusters, or their first centres."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    if isinstance(start, int):
        count = min(start, len(np.unique(features, axis=0)))
        solver = KMeans(count, n_init=10 if len(features) < 5000 else 1, random_state=seed % 2**32)
    else:
        solver = KMeans(len(start), init=start, n_init=1)
    # Its threads add up in no fixed order; and it warns of the empty clusters that copies of an image leave.
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        return solver.fit_predict(features)
