"""Scores boxes against labelled frames, with and without their products. mAP is computed as ultralytics does."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, SupportsFloat

import numpy as np

from retailkit._core.types import Array, Progress
from retailkit.data.dataset import Dataset
from retailkit.data.results import Result
from retailkit.detect.detector import CONFIDENCE, Detector, as_detector, is_open_vocabulary
from retailkit.errors import FileError, Problem, count
from retailkit.imaging.images import read_image
from retailkit.labels.boxes import PRODUCT, UNKNOWN_PRODUCT, Box, LabelledImage, LabelSet, overlaps
from retailkit.labels.label_files import NO_IMAGE
from retailkit.labels.pairing import pair_frames
from retailkit.labels.reading import LabelsLike, as_labels, find_labels

_THRESHOLDS = np.linspace(0.5, 0.95, 10)  # of IoU, as in COCO
_RECALLS = np.linspace(0, 1, 101)
_CURVE_CONFIDENCE = 0.001  # a model gives boxes down to this, so that its precision-recall curve is whole
_GOOD_AGREEMENT = 0.6  # a student that is better than its teacher agrees with it for about 0.85
_NO_NAMES = {PRODUCT, UNKNOWN_PRODUCT}


@dataclass(frozen=True)
class BoxScores:
    """Of `predicted` boxes, `right` ones claim one of the `true` boxes at an IoU of 0.5. `precision` is right over
    predicted, and `recall` right over true."""

    true: int
    predicted: int
    right: int
    precision: float
    recall: float
    map50: float
    map50_95: float


@dataclass(frozen=True)
class DetectorMetrics(Result):
    """How well the boxes of `images` frames, which have `boxes` true ones, were found.

    Attributes:
        map50: The mean over the `classes`, as is `map50_95`.
        classes: For each product that has true boxes: `boxes`, `precision`, `recall`, `map50` and `map50_95`. Where
            either side names no product, there is only "product".
        packs: The scores of all boxes, whatever their product.
        named: Those of the boxes that are not "unknown", which must have the right product too. A box on a true pack
            that is "unknown" is not counted. None where either side names no product.
    """

    images: int
    boxes: int
    map50: float
    map50_95: float
    classes: dict[str, dict[str, float]]
    packs: BoxScores
    named: BoxScores | None


def evaluate_detector(
    detector: Detector | LabelsLike,
    labels: LabelsLike,
    *,
    min_confidence: float | None = None,
    progress: Progress | None = None,
) -> DetectorMetrics:
    """Score a detector, or the labels that it predicted, on labelled images. Classes are matched by name.

    Args:
        detector: A model file, an open detector, or a folder of predicted labels, whose frames are paired with the
            true ones by content or name. For a whole mAP curve, open a detector with `confidence=0.001`.
        labels: A folder or dataset of labelled images, or what `read_labels` made of one.
        min_confidence: Boxes below this count for mAP, but not for precision and recall. The default is 0.25 for a
            trained model's file, and otherwise 0.
        progress: Receives the number of items done, and their total.

    Returns:
        Precision, recall and mAP for packs, for named packs and by product. A frame with no counterpart is a problem.

    Raises:
        RetailkitError: The detector cannot be opened, or shares no class or frame with the labels.
    """
    return score_boxes(detector, as_labels(labels), min_confidence, progress)


def score_boxes(
    detector: Detector | LabelsLike,
    labels: LabelSet,
    min_confidence: float | None = None,
    progress: Progress | None = None,
) -> DetectorMetrics:
    """As `evaluate_detector`, for a job that may still be writing the `labels`."""
    source = _box_source(detector, labels)
    has_names = _both_name_products(source.classes, labels)
    tally = _Tally(source.min_confidence if min_confidence is None else min_confidence)
    problems = [problem for problem in labels.problems if source.needs_images or NO_IMAGE not in problem.cause]
    scored = []
    for done, image in enumerate(source.frames, 1):
        try:
            if not image.sound:
                raise FileError(image.file, "is not scored until its labels are corrected")
            tally.add(source.boxes(image), image.boxes)
            scored.append(image)
        except FileError as error:
            problems.append(error.problem(image.file))
        if progress:
            progress(done, len(source.frames))
    if not tally.packs.true:
        hint = f"for example, {source.problems[0]}" if source.problems else "see `retailkit labels check`"
        raise FileError(labels.root, f"has no image with a box to score; {hint}")
    packs = tally.packs.scores()
    products = {name: tally.products[name].scores() for name in labels.classes if tally.products[name].true}
    named = _over_products(tally.products.values()) if has_names and products else None
    classes = {name: _row(scores) for name, scores in (products if named else {PRODUCT: packs}).items()}
    total, notes = named or packs, list(source.notes)
    unchecked = sum(image.model_labelled for image in scored)
    if unchecked:
        notes.append(f"the true boxes of {count(unchecked, 'frame')} are model-labelled, so this measures agreement")
    figures = len(scored), packs.true, total.map50, total.map50_95, classes, packs, named
    return DetectorMetrics(*figures, problems=(*problems, *source.problems), notes=tuple(notes))


class _BoxSource(NamedTuple):
    """Gives the predicted `boxes` for each of the true `frames`."""

    frames: Sequence[LabelledImage]
    boxes: Callable[[LabelledImage], Sequence[Box]]
    classes: Sequence[str]
    min_confidence: float = 0
    problems: Sequence[Problem] = ()
    notes: Sequence[str] = ()
    needs_images: bool = True


def _box_source(given: Detector | LabelsLike, labels: LabelSet) -> _BoxSource:
    if isinstance(given, LabelSet | Dataset):
        return _stored_boxes(as_labels(given), labels)
    is_file = isinstance(given, str | os.PathLike) and not is_open_vocabulary(given)
    if isinstance(given, str | os.PathLike) and is_file and holds_labels(Path(given)):
        return _stored_boxes(as_labels(given), labels)
    detector = as_detector(given, _CURVE_CONFIDENCE)
    frames = [image for image in labels.images if image.found and image.label_file]

    def detect(image: LabelledImage) -> list[Box]:
        return detector.detect(read_image(labels.root / image.file))

    return _BoxSource(frames, detect, detector.classes, CONFIDENCE if is_file else 0)


def holds_labels(folder: Path) -> bool:
    """Whether it is a folder of labels, and not that of a training."""
    is_training = (folder / "run.json").exists() or (folder / "detector.onnx").exists()
    return folder.is_dir() and not is_training and bool(find_labels(folder).images)


def _stored_boxes(predicted: LabelSet, labels: LabelSet) -> _BoxSource:
    """Label files can be compared without their images."""
    paired, problems, notes = pair_frames(predicted, labels)
    faults = (problem for problem in predicted.problems if NO_IMAGE not in problem.cause)
    problems += (replace(problem, file=str(predicted.root / problem.file)) for problem in faults)
    reviewed = sum(image.reviewed for image in paired.values())
    if reviewed:
        notes.append(
            f"{count(reviewed, 'predicted frame')} are scored as corrected in review, which flatters the model"
        )
    frames = [image for image in labels.images if image.file in paired]
    return _BoxSource(frames, lambda image: paired[image.file].boxes, predicted.classes, 0, problems, notes, False)


def _both_name_products(classes: Sequence[str], labels: LabelSet) -> bool:
    if _NO_NAMES.issuperset(classes) or _NO_NAMES.issuperset(labels.classes):
        return False
    if not set(classes) & set(labels.classes) - {UNKNOWN_PRODUCT}:
        theirs, ours = ", ".join(classes[:8]), ", ".join(labels.classes[:8])
        raise FileError(labels.root, f"has the classes {ours}, but the detector knows {theirs}; rename them")
    return True


@dataclass
class _Curve:
    """The boxes of one class. For each IoU threshold, an outcome is 1 for right, 0 for wrong and -1 for not counted."""

    min_confidence: float
    true: int = 0
    confidences: list[float] = field(default_factory=list)
    outcomes: list[Array] = field(default_factory=list)

    def add(self, box: Box, outcomes: Array) -> None:
        self.confidences.append(_confidence(box))
        self.outcomes.append(outcomes)

    def scores(self) -> BoxScores:
        confidences = np.array(self.confidences)
        outcomes = np.array(self.outcomes, int).reshape(-1, len(_THRESHOLDS))
        ranked = outcomes[np.argsort(-confidences, kind="stable")]
        precisions = [_average_precision(column[column >= 0], self.true) for column in ranked.T] if self.true else [0]
        used = outcomes[confidences >= self.min_confidence, 0]
        return _scores(self.true, int((used >= 0).sum()), int((used > 0).sum()), precisions[0], np.mean(precisions))


class _Tally:
    def __init__(self, min_confidence: float) -> None:
        self.packs = _Curve(min_confidence)
        self.products = defaultdict[str, _Curve](lambda: _Curve(min_confidence))

    def add(self, boxes: Sequence[Box], truths: Sequence[Box]) -> None:
        """One frame."""
        boxes = sorted(boxes, key=_confidence, reverse=True)
        # For its mAP curve a model gives one box again under every class, and those are not further packs.
        surest = {box.corners: box for box in reversed(boxes)}
        packs = [box for box in boxes if box is surest[box.corners] or _confidence(box) >= self.packs.min_confidence]
        self.packs.true += len(truths)
        for box, hits in zip(packs, _match(packs, truths, by_class=False), strict=True):
            self.packs.add(box, hits)

        named = [box for box in boxes if box.label != UNKNOWN_PRODUCT]
        right = _match(named, truths)
        unnamed_truths = [truth for truth in truths if truth.label == UNKNOWN_PRODUCT]
        not_counted = _match(named, unnamed_truths, by_class=False, barred=right)
        for box, outcomes in zip(named, right.astype(int) - not_counted, strict=True):
            self.products[box.label].add(box, outcomes)
        for truth in truths:
            self.products[truth.label].true += truth.label != UNKNOWN_PRODUCT


def _confidence(box: Box) -> float:
    """A box that a person has drawn has none."""
    return 1 if box.confidence is None else box.confidence


def _scores(true: int, predicted: int, right: int, map50: SupportsFloat, map50_95: SupportsFloat) -> BoxScores:
    precision, recall = right / max(predicted, 1), right / max(true, 1)
    return BoxScores(true, predicted, right, precision, recall, float(map50), float(map50_95))


def _over_products(curves: Iterable[_Curve]) -> BoxScores:
    """A product with no true box lowers the precision, and has no part in the mAP."""
    scores = [curve.scores() for curve in curves]
    true, predicted, right = np.sum([(each.true, each.predicted, each.right) for each in scores], axis=0).tolist()
    map50, map50_95 = np.mean([(each.map50, each.map50_95) for each in scores if each.true], axis=0)
    return _scores(true, predicted, right, map50, map50_95)


def _row(scores: BoxScores) -> dict[str, float]:
    return {"boxes": scores.true} | {key: getattr(scores, key) for key in ("precision", "recall", "map50", "map50_95")}


@dataclass(frozen=True)
class Agreement:
    """With a teacher, at an IoU of 0.5: the fraction of a detector's boxes that it gives too, and of its boxes that
    the detector finds."""

    frames: int
    precision: float
    recall: float

    @property
    def is_good(self) -> bool:
        """Whether the detector has learnt enough to be trusted where it differs."""
        return min(self.precision, self.recall) >= _GOOD_AGREEMENT


def agreement(detector: Detector, labels: LabelSet) -> Agreement:
    """At the detector's own confidence, as it will be used."""
    hits: list[bool] = []
    for image in labels.images:
        hits += _match(detector.detect(read_image(labels.root / image.file)), image.boxes)[:, 0].tolist()
    truths = sum(len(image.boxes) for image in labels.images)
    return Agreement(len(labels.images), sum(hits) / max(len(hits), 1), sum(hits) / max(truths, 1))


def _match(boxes: Sequence[Box], truths: Sequence[Box], by_class: bool = True, barred: Array | None = None) -> Array:
    """For each box, surest first, and each IoU threshold: whether it claims a free true box, unless it is `barred`."""
    hits = np.zeros((len(boxes), len(_THRESHOLDS)), bool)
    if not boxes or not truths:
        return hits
    may_claim = ~(hits if barred is None else barred)
    ious = overlaps([box.corners for box in boxes], [truth.corners for truth in truths])
    if by_class:
        ious *= np.array([box.label for box in boxes])[:, None] == np.array([truth.label for truth in truths])
    claimed, each = np.zeros((len(truths), len(_THRESHOLDS)), bool), np.arange(len(_THRESHOLDS))
    for index in np.flatnonzero(ious.max(axis=1) >= _THRESHOLDS[0]):
        free = np.where(claimed, 0, ious[index][:, None])
        hits[index] = may_claim[index] & (free.max(axis=0) >= _THRESHOLDS)
        claimed[free.argmax(axis=0), each] |= hits[index]
    return hits


def _average_precision(hits: Array, truths: int) -> float:
    """The area under the best precision at each recall or beyond, over 101 recalls. A perfect detector gets 0.995."""
    if not hits.any():
        return 0.0
    right = np.cumsum(hits)
    recall = np.r_[0, right / truths, right[-1] / truths, 1]
    precision = np.maximum.accumulate(np.r_[1, right / np.arange(1, len(hits) + 1), 0, 0][::-1])[::-1]
    return float(np.trapezoid(np.interp(_RECALLS, recall, precision), _RECALLS))
