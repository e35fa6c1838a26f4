"""A t-SNE map of a run's features: scored images, their negative views, and source images."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from retailkit.adapt.evaluation.scoring import Scored
from retailkit.adapt.methods.clustering import l2_normalise
from retailkit.adapt.training.trained import TrainedRun
from retailkit.data.dataset import Dataset
from retailkit.errors import RetailkitError
from retailkit.imaging.sheets import evenly_spaced

_SCORED, _OTHERS = 600, 300


class Point(NamedTuple):
    """`x` and `y` are from 0 to 1. `domain` is "source", "scored" or "negative view"."""

    x: float
    y: float
    product: str
    domain: str


def feature_map(trained: TrainedRun, scored: Scored) -> list[Point]:
    """Of an even sample. Source images are left out where they have moved; too few images give no map."""
    from sklearn.manifold import TSNE

    samples, classifier = scored.dataset.samples, trained.classifier()
    rows = []
    for folder in trained.record["sources"]:
        with suppress(RetailkitError):
            source = Dataset.open(trained.folder / folder)
            few = evenly_spaced(source.samples, max(1, _OTHERS // len(trained.record["sources"])))
            for batch, views in classifier.views(Dataset(source.root, tuple(few), ()), []) if few else ():
                rows += [(f, s.label, "source") for s, f in zip(batch, classifier.score(views).features, strict=True)]
    for scores, count, domain in (scored.shuffled, _OTHERS, "negative view"), (scored.plain, _SCORED, "scored"):
        rows += [(scores.features[i], samples[i].label, domain) for i in evenly_spaced(range(len(samples)), count)]
    features = l2_normalise(np.stack([row[0] for row in rows]))
    if len(np.unique(features, axis=0)) < 6:
        return []
    places = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=500, random_state=0).fit_transform(features)
    places = (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    return [Point(x, y, row[1] or "", row[2]) for (x, y), row in zip(places.tolist(), rows, strict=True)]
