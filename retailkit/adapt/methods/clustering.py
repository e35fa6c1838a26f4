"""DCC's domain consensus clustering (Li et al., CVPR 2021), on unit-length features."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from retailkit._core.types import Features, Indices

_PATIENCE = 3  # the search ends after so many counts in a row that do not raise the consensus


class Clustering(NamedTuple):
    """`clusters` has each target image's cluster, and `classes` each cluster's class, or -1 where it matches none."""

    centres: Features
    clusters: Indices
    classes: Indices
    consensus: float


@dataclass(frozen=True)
class ClusterMatcher:
    """Clusters the `target`, and matches the clusters to the classes that the `source`'s `labels` give."""

    source: Features
    labels: Indices
    target: Features
    seed: int = 0

    def match(self, clusters: Indices) -> Clustering:
        """Pair each class and cluster that are one another's nearest centre, and score how far their images agree."""
        present, labels = np.unique(self.labels, return_inverse=True)
        clusters = np.unique(clusters, return_inverse=True)[1]
        class_centres, centres = _centroids(self.source, labels), _centroids(self.target, clusters)
        cosines = class_centres @ centres.T
        nearest_cluster, nearest_class = (self.source @ centres.T).argmax(1), (self.target @ class_centres.T).argmax(1)
        classes, scores = np.full(len(centres), -1), []
        for cluster, label in enumerate(cosines.argmax(0)):
            if cosines[label].argmax() == cluster:
                classes[cluster] = present[label]
                agreeing = nearest_cluster[labels == label] == cluster, nearest_class[clusters == cluster] == label
                scores.append((agreeing[0].mean() + agreeing[1].mean()) / 2)
        return Clustering(centres, clusters, classes, float(np.mean(scores)))

    def k_means(self, start: int | Features) -> Clustering:
        """`start` is the count of clusters, or their first centres."""
        if isinstance(start, int):
            count = min(start, len(np.unique(self.target, axis=0)))
            solver = KMeans(count, n_init=10 if len(self.target) < 5000 else 1, random_state=self.seed)
        else:
            solver = KMeans(len(start), init=start, n_init=1)
        # Its threads add up in no fixed order; and it warns of the empty clusters that copies of an image leave.
        with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
            return self.match(solver.fit_predict(self.target))

    def search(self, counts: Iterable[int], tolerance: float) -> Clustering:
        """The clustering with the best consensus, over rising counts of clusters, until it has stopped rising.

        With a `tolerance`, the finest clustering that comes so near to the best is taken. The consensus hardly notices
        an unknown product in a known one's cluster, which costs more than a product that is cut in two.
        """
        tried: list[Clustering] = []
        failures = 0
        for count in counts:
            tried.append(self.k_means(count))
            failures = failures + 1 if len(tried) > 1 and tried[-1].consensus <= tried[-2].consensus else 0
            if failures == _PATIENCE:
                break
        best = max(tried, key=lambda clustering: clustering.consensus)
        return next((near for near in reversed(tried) if near.consensus > best.consensus - tolerance), best)

    def without_weak_matches(self, found: Clustering, closeness: float) -> Clustering:
        """Unmatch the pairs whose cosine is below this fraction of the median pair's. A product that the target lacks
        is still some cluster's nearest, and would claim an unknown product."""
        cosines = (_centroids(self.source, self.labels)[found.classes] * found.centres).sum(1)
        is_weak = cosines < closeness * np.median(cosines[found.classes >= 0])
        return found._replace(classes=np.where(is_weak, -1, found.classes)) if closeness else found

    def with_near_matches(self, found: Clustering, closeness: float) -> Clustering:
        """Match every cluster whose cosine to a class is at least this fraction of the median pair's, and no other. So
        a known product may have several clusters."""
        cosines = _centroids(self.source, self.labels) @ found.centres.T
        is_near = cosines.max(0) >= closeness * np.median(cosines.max(0)[found.classes >= 0])
        return found._replace(classes=np.where(is_near, cosines.argmax(0), -1))


def l2_normalise(rows: Features) -> Features:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def _centroids(features: Features, groups: Indices) -> Features:
    sums = np.zeros((groups.max() + 1, features.shape[1]), features.dtype)
    np.add.at(sums, groups, features)
    return l2_normalise(sums)
