"""Accuracies and their intervals, from arrays of class ids."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retailkit._core.types import Array, Progress, StrPath
from retailkit.adapt.report import write_report
from retailkit.adapt.run_files import Seen, count_seen
from retailkit.adapt.trained import Scored, TrainedRun, score_labelled
from retailkit.data.layouts import part_of_split
from retailkit.data.results import Result
from retailkit.data.sample import DIFFICULTIES, Sample
from retailkit.errors import first_few
from retailkit.measure.takes import take_of
from retailkit.predict.classifier import UNKNOWN
from retailkit.project.runs import EVALUATE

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


@dataclass(frozen=True)
class ProductScore:
    name: str
    known: bool
    overall: Rate
    difficulties: dict[str, Rate]


@dataclass(frozen=True)
class ForcedScore:
    """Top-1 accuracy on the known products' images, with an answer forced. This is the figure that papers report."""

    overall: Rate
    difficulties: dict[str, Rate]
    average: float


@dataclass(frozen=True)
class Confusion:
    """`taken_for` is None where the model gave no label."""

    product: str
    taken_for: str | None
    images: int


@dataclass(frozen=True)
class Evaluation(Result):
    """Fractions are from 0 to 1. `average` is the mean over the difficulties, or the overall accuracy where there are
    none. `answered` is the fraction of images that get a label. `open_set` is None unless some products are
    unknown to the run."""

    run: Path
    folder: Path
    method: str
    mix: str
    backbone: str
    overall: Rate
    difficulties: dict[str, Rate]
    average: float
    answered: float
    forced: ForcedScore
    products: tuple[ProductScore, ...]
    confused: tuple[Confusion, ...]
    negative_accuracy: float
    negative_confidence: float
    open_set: OpenSet | None
    seen: Seen
    report: Path | None


_CONFUSIONS = 20


def evaluate_run(
    run: StrPath,
    folder: StrPath,
    *,
    min_confidence: float | None = None,
    report: bool = True,
    out: StrPath | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score a run on labelled images.

    A product that the run lacks is *unknown*. Its images count as right where the model gives no label.

    Args:
        run: The folder of a training run.
        folder: Labelled folders or a list. Of a whole split, the test sets are used.
        min_confidence: Below this confidence the model gives no label; 0 forces an answer.
        report: Whether to write an HTML report.
        out: The folder for the report. The default is the run.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        progress: Receives the number of items done, and their total.

    Returns:
        Top-1 accuracies overall, by difficulty and by product, with 95% intervals, of the answers that `predict`
        gives; and beside them, the accuracies with an answer forced.

    Raises:
        RetailkitError: The run has no weights, or the folder has no labelled image of its products.
    """
    trained, folder = TrainedRun.open(run, device), part_of_split(Path(folder), "test")
    notes = [] if trained.finished else ["The run is not finished; this is its last healthy checkpoint"]
    scored = score_labelled(trained.classifier(), folder, progress=progress)
    samples, truth, classes = scored.dataset.samples, scored.truth, trained.card.classes
    choices = scored.plain.choices(min_confidence)
    outcomes = _Outcomes(
        truth == choices,
        np.array([take_of(sample) or f"/{number}" for number, sample in enumerate(samples)]),
        np.array([_difficulty(folder, sample) for sample in samples]),
    )
    labels = np.array(
        [sample.label if id == UNKNOWN else classes[id] for sample, id in zip(samples, truth, strict=True)]
    )
    present = set(labels.tolist())
    unknown = sorted(present - set(classes))
    if unknown:
        notes.append(f"The run lacks {first_few(unknown)}, whose images count as right where they get no label")
    products = [
        ProductScore(name, name in classes, outcomes.rate(labels == name), outcomes.by_difficulty(labels == name))
        for name in (*classes, *unknown)
        if name in present
    ]
    wrong = Counter(zip(labels[~outcomes.right].tolist(), choices[~outcomes.right].tolist(), strict=True))
    everything = np.ones(len(truth), bool)
    difficulties = outcomes.by_difficulty(everything)
    overall = outcomes.rate(everything)
    forced = replace(outcomes, right=truth == scored.plain.choices(0))
    known = truth != UNKNOWN
    negative_accuracy, negative_confidence = _negative(scored)
    evaluation = Evaluation(
        run=trained.folder,
        folder=folder,
        method=trained.recipe.method,
        mix=trained.recipe.mix or "O",
        backbone=trained.recipe.network.backbone,
        overall=overall,
        difficulties=difficulties,
        average=outcomes.average(everything),
        answered=float(np.mean(choices != UNKNOWN)),
        forced=ForcedScore(forced.rate(known), forced.by_difficulty(known), forced.average(known)),
        products=tuple(products),
        confused=tuple(
            Confusion(name, None if id == UNKNOWN else classes[id], count)
            for (name, id), count in wrong.most_common(_CONFUSIONS)
        ),
        negative_accuracy=negative_accuracy,
        negative_confidence=negative_confidence,
        open_set=open_set(truth, choices, outcomes.takes),
        seen=count_seen(trained.folder, samples),
        report=None,
        notes=tuple(notes),
        problems=scored.problems,
    )
    if not report:
        return evaluation
    page = write_report(evaluation, trained, scored, choices, Path(out or trained.folder))
    arguments = {"run": Path(run), "folder": folder, "min_confidence": min_confidence}
    EVALUATE.record_finished(page, arguments)
    return replace(evaluation, report=page)


@dataclass(frozen=True)
class _Outcomes:
    """For each image: whether its prediction is correct, its take, and its difficulty."""

    right: Array
    takes: Array
    difficulties: Array

    def rate(self, part: Array) -> Rate:
        return rate(self.right[part], self.takes[part])

    def by_difficulty(self, part: Array) -> dict[str, Rate]:
        parts = {name: part & (self.difficulties == name) for name in DIFFICULTIES}
        return {name: self.rate(chosen) for name, chosen in parts.items() if chosen.any()}

    def average(self, part: Array) -> float:
        return float(np.mean([each.accuracy for each in self.by_difficulty(part).values() or [self.rate(part)]]))


def _difficulty(folder: Path, sample: Sample) -> str:
    """From review; else from the nearest folder above the product's that is named for one, as easy or "1 easy"; else
    from the manifest.
    """
    if sample.review.difficulty:
        return sample.review.difficulty
    for name in reversed([folder.resolve().name, *sample.file.split("/")[:-2]]):
        if (word := re.sub(r"^\d+[ _-]*", "", name.lower())) in DIFFICULTIES:
            return word
    return sample.difficulty or ""


def _negative(scored: Scored) -> tuple[float, float]:
    """Accuracy and mean confidence in the true product, over the known products' images, with their squares
    shuffled."""
    known = scored.truth != UNKNOWN
    chances, truth = scored.shuffled.probabilities[known], scored.truth[known]
    return float((chances.argmax(1) == truth).mean()), float(chances[np.arange(len(truth)), truth].mean())
