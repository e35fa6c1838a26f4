"""`evaluate_run`: how well a run classifies labelled images."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retailkit._core.types import Progress, StrPath
from retailkit.adapt.data.seen import count_seen
from retailkit.adapt.evaluation.metrics import Rate, open_set, rate
from retailkit.adapt.evaluation.report import write_report
from retailkit.adapt.evaluation.results import Confusion, Evaluation, ForcedScore, ProductScore
from retailkit.adapt.evaluation.scoring import Scored, score_labelled
from retailkit.adapt.training.trained import TrainedRun
from retailkit.data.layouts import part_of_split
from retailkit.data.sample import DIFFICULTIES, Sample
from retailkit.errors import first_few
from retailkit.measure.takes import take_of
from retailkit.predict.classifier import UNKNOWN, Array
from retailkit.project.runs import EVALUATE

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
