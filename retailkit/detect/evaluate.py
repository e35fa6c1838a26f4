"""Mean average precision, computed as ultralytics does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retailkit._core.types import Array, Progress, StrPath
from retailkit.data.results import Result
from retailkit.detect.detector import Detector, as_detector
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import read_image
from retailkit.labels.boxes import PRODUCT, Box, LabelSet, overlaps
from retailkit.labels.reading import LabelsLike, as_labels

_THRESHOLDS = np.linspace(0.5, 0.95, 10)  # of IoU, as in COCO
_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class DetectorMetrics(Result):
    """`classes` gives `boxes`, `map50` and `map50_95` for each class that has boxes; the totals are their means."""

    images: int
    boxes: int
    map50: float
    map50_95: float
    classes: dict[str, dict[str, float]]


def evaluate_detector(
    detector: Detector | StrPath, labels: LabelsLike, *, progress: Progress | None = None
) -> DetectorMetrics:
    """Score a detector on labelled images. Classes are matched by name; a detector of only "product" is scored on all.

    Args:
        detector: A model file, or a detector opened with `confidence=0.001`; a higher one cuts the curve short.
        labels: A folder or dataset of labelled images, or what `read_labels` made of one.
        progress: Receives the number of items done, and their total.

    Returns:
        mAP50 and mAP50-95, overall and by class.

    Raises:
        RetailkitError: The detector cannot be opened, or shares no class with the labels.
    """
    labels, detector = as_labels(labels), as_detector(detector, 0.001)
    if tuple(detector.classes) == (PRODUCT,):
        labels = labels.renamed({"*": PRODUCT})
    elif not set(detector.classes) & set(labels.classes):
        theirs, ours = ", ".join(detector.classes[:8]), ", ".join(labels.classes[:8])
        raise FileError(labels.root, f"has the classes {ours}, but the detector knows {theirs}; rename them")
    problems, images = list(labels.problems), 0
    truths: Counter[str] = Counter()
    found: dict[str, list[tuple[float, Array]]] = defaultdict(list)
    for done, image in enumerate(labels.images, 1):
        if image.found and image.label_file and not image.sound:
            problems.append(Problem(image.file, "is not scored until its labels are corrected"))
        elif image.found and image.sound:
            try:
                pixels = read_image(labels.root / image.file)
            except FileError as error:
                problems.append(error.problem(image.file))
                continue
            boxes = sorted(detector.detect(pixels), key=lambda box: -(box.confidence or 0))
            for box, hits in zip(boxes, _match(boxes, image.boxes), strict=True):
                found[box.label].append((box.confidence or 0, hits))
            truths.update(box.label for box in image.boxes)
            images += 1
        if progress:
            progress(done, len(labels.images))
    if not truths:
        raise FileError(labels.root, "has no image with a box to score; see `retailkit labels check`")
    classes = {}
    for name in filter(truths.get, labels.classes):
        ranked = np.array([hits for _, hits in sorted(found[name], key=lambda item: -item[0])], bool)
        scores = [_average_precision(column, truths[name]) for column in ranked.reshape(-1, len(_THRESHOLDS)).T]
        classes[name] = {"boxes": truths[name], "map50": scores[0], "map50_95": float(np.mean(scores))}
    map50, map50_95 = (float(np.mean([row[key] for row in classes.values()])) for key in ("map50", "map50_95"))
    return DetectorMetrics(images, truths.total(), map50, map50_95, classes, problems=tuple(problems))


@dataclass(frozen=True)
class Agreement:
    """With a teacher, at an IoU of 0.5: the fraction of a detector's boxes that it gives too, and of its boxes that
    the detector finds."""

    frames: int
    precision: float
    recall: float


def agreement(detector: Detector, labels: LabelSet) -> Agreement:
    """At the detector's own confidence, as it will be used."""
    hits: list[bool] = []
    for image in labels.images:
        hits += _match(detector.detect(read_image(labels.root / image.file)), image.boxes)[:, 0].tolist()
    truths = sum(len(image.boxes) for image in labels.images)
    return Agreement(len(labels.images), sum(hits) / max(len(hits), 1), sum(hits) / max(truths, 1))


def _match(boxes: Sequence[Box], truths: Sequence[Box]) -> Array:
    """For each box, surest first, and each IoU threshold: whether it claims a free true box of its class."""
    hits = np.zeros((len(boxes), len(_THRESHOLDS)), bool)
    if not boxes or not truths:
        return hits
    ious = overlaps([box.corners for box in boxes], [truth.corners for truth in truths])
    ious *= np.array([box.label for box in boxes])[:, None] == np.array([truth.label for truth in truths])
    claimed, each = np.zeros((len(truths), len(_THRESHOLDS)), bool), np.arange(len(_THRESHOLDS))
    for index in np.flatnonzero(ious.max(axis=1) >= _THRESHOLDS[0]):
        free = np.where(claimed, 0, ious[index][:, None])
        hits[index] = free.max(axis=0) >= _THRESHOLDS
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
