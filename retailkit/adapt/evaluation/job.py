"""`evaluate_run`: how well a run names labelled images."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retailkit.adapt.data.seen import count_seen
from retailkit.adapt.evaluation.metrics import Rate, open_set, rate
from retailkit.adapt.evaluation.report import write_report
from retailkit.adapt.evaluation.results import Confusion, Evaluation, ProductScore
from retailkit.adapt.evaluation.scoring import Scored, score_labelled
from retailkit.adapt.models.trained import TrainedRun
from retailkit.data.decisions import DIFFICULTIES
from retailkit.data.sample import Sample
from retailkit.errors import first_few
from retailkit.files import StrPath
from retailkit.measure.groups import take_of
from retailkit.parallel.map import Progress
from retailkit.predict.classifier import UNKNOWN, Array
from retailkit.split.state import part_of_split

_CONFUSIONS = 20


def evaluate_run(
    run: StrPath,
    folder: StrPath,
    *,
    min_confidence: float = 0.0,
    report: bool = True,
    out: StrPath | None = None,
    device: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score a run on labelled folders or a list. The HTML report goes into the folder `out`, or else into the run.

    A product that the run lacks is *unknown*, and is right where the model gives no label: by DCC's rule, or below
    `min_confidence`. Given a whole split, only its test sets are scored.
    """
    trained, folder = TrainedRun.open(run, device), part_of_split(Path(folder), "test")
    notes = [] if trained.finished else ["The run is not finished; this is its last healthy checkpoint"]
    scored = score_labelled(trained.classifier(), folder, progress=progress)
    samples, truth, classes = scored.dataset.samples, scored.truth, trained.card.classes
    choices = scored.plain.choices(min_confidence)
    marks = _Marks(
        truth == choices,
        np.array([take_of(sample) or f"/{number}" for number, sample in enumerate(samples)]),
        np.array([_difficulty(folder, sample) for sample in samples]),
    )
    labels = np.array(
        [sample.label if id == UNKNOWN else classes[id] for sample, id in zip(samples, truth, strict=True)]
    )
    present = set(labels.tolist())
    strangers = sorted(present - set(classes))
    if strangers and not (trained.card.finds_unknown or min_confidence):
        remedy = "count as wrong; only DCC or a least confidence can call them unknown"
        notes.append(f"The run lacks {first_few(strangers)}, whose images {remedy}")
    products = [
        ProductScore(name, name in classes, marks.rate(labels == name), marks.by_difficulty(labels == name))
        for name in (*classes, *strangers)
        if name in present
    ]
    wrong = Counter(zip(labels[~marks.right].tolist(), choices[~marks.right].tolist(), strict=True))
    everything = np.ones(len(truth), bool)
    difficulties = marks.by_difficulty(everything)
    overall = marks.rate(everything)
    negative_accuracy, negative_confidence = _negative(scored)
    evaluation = Evaluation(
        run=trained.folder,
        folder=folder,
        method=trained.recipe.method,
        mix=trained.recipe.mix or "O",
        backbone=trained.recipe.network.backbone,
        overall=overall,
        difficulties=difficulties,
        average=float(np.mean([part.accuracy for part in difficulties.values() or [overall]])),
        products=tuple(products),
        confused=tuple(
            Confusion(name, None if id == UNKNOWN else classes[id], count)
            for (name, id), count in wrong.most_common(_CONFUSIONS)
        ),
        negative_accuracy=negative_accuracy,
        negative_confidence=negative_confidence,
        open_set=open_set(truth, choices, marks.takes),
        seen=count_seen(trained.folder, samples),
        report=None,
        notes=tuple(notes),
        problems=scored.problems,
    )
    if not report:
        return evaluation
    return replace(evaluation, report=write_report(evaluation, trained, scored, choices, Path(out or trained.folder)))


@dataclass(frozen=True)
class _Marks:
    """For each image: whether it was named rightly, its take, and its difficulty."""

    right: Array
    takes: Array
    difficulties: Array

    def rate(self, part: Array) -> Rate:
        return rate(self.right[part], self.takes[part])

    def by_difficulty(self, part: Array) -> dict[str, Rate]:
        parts = {name: part & (self.difficulties == name) for name in DIFFICULTIES}
        return {name: self.rate(chosen) for name, chosen in parts.items() if chosen.any()}


def _difficulty(folder: Path, sample: Sample) -> str:
    """From the nearest folder above the product's that is named for one, as easy or "1 easy"; else from the
    manifest."""
    for name in reversed([folder.resolve().name, *sample.file.split("/")[:-2]]):
        if (word := re.sub(r"^\d+[ _-]*", "", name.lower())) in DIFFICULTIES:
            return word
    return str(sample.fields.get("difficulty", ""))


def _negative(scored: Scored) -> tuple[float, float]:
    """Accuracy and mean confidence in the true product, over the known products' images, with their squares
    shuffled."""
    known = scored.truth != UNKNOWN
    chances, truth = scored.shuffled.probabilities[known], scored.truth[known]
    return float((chances.argmax(1) == truth).mean()), float(chances[np.arange(len(truth)), truth].mean())
