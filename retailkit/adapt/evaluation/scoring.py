"""Runs a classifier over labelled images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retailkit._core.paths import name_key
from retailkit._core.types import Progress
from retailkit.adapt.data.views import shuffle_patches
from retailkit.data.dataset import Dataset, open_input
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem, first_few
from retailkit.predict.classifier import UNKNOWN, Array, Classifier, Scores


@dataclass(frozen=True)
class Scored:
    """`truth` has each sample's class id, or `UNKNOWN` for a product that the model lacks. `shuffled` scores the
    negative views."""

    dataset: Dataset
    truth: Array
    plain: Scores
    shuffled: Scores
    problems: tuple[Problem, ...]


def score_labelled(classifier: Classifier, folder: Path, *, progress: Progress | None) -> Scored:
    dataset = open_input(folder)
    ids = {name_key(name): number for number, name in enumerate(classifier.card.classes)}
    labelled = tuple(sample for sample in dataset if sample.label is not None)
    if not labelled:
        raise FileError(folder, "has no labels to score against; use one folder per product, or `retailkit predict`")
    if not any(name_key(sample.label or "") in ids for sample in labelled):
        theirs, ours = first_few(dataset.classes), first_few(classifier.card.classes)
        raise FileError(folder, f"has none of the model's products: it holds {theirs}, and the model knows {ours}")
    problems = [Problem(s.file, "is in no product's folder, so it was not scored") for s in dataset if s.label is None]
    samples: list[Sample] = []
    plain, shuffled = [], []
    for batch, views in classifier.views(Dataset(dataset.root, labelled, dataset.classes), problems, progress):
        samples += batch
        plain.append(classifier.score(views))
        rngs = (np.random.default_rng(int(sample.hash or "0", 16)) for sample in batch)
        negatives = [shuffle_patches(v, classifier.card.square_px, rng) for v, rng in zip(views, rngs, strict=True)]
        shuffled.append(classifier.score(np.stack(negatives)))
    truth = np.array([ids.get(name_key(sample.label or ""), UNKNOWN) for sample in samples])
    read = Dataset(dataset.root, tuple(samples), dataset.classes)
    return Scored(read, truth, Scores.joined(plain), Scores.joined(shuffled), tuple(problems))
