"""`calibrate_run`: fits a run's calibration to labelled images from the cameras."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from retailkit._core.paths import relative_path
from retailkit._core.types import Pixels, Progress, StrPath
from retailkit.adapt.fitting import RunCalibration, fit_temperature
from retailkit.adapt.run_files import Seen, count_seen
from retailkit.adapt.trained import TrainedRun, score_labelled
from retailkit.data.layouts import part_of_split
from retailkit.data.results import Result
from retailkit.errors import FileError
from retailkit.predict.classifier import UNKNOWN, Classifier, Scores
from retailkit.predict.discriminant import softmax
from retailkit.project.runs import CALIBRATE, CALIBRATION

_KNOWN = 0.99  # the fraction of the rightly classified images that the thresholds let pass
_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Threshold:
    """At this minimum confidence: the fraction of images `answered`, and the fraction of answers that are `right`."""

    min_confidence: float
    answered: float
    right: float | None


@dataclass(frozen=True)
class Calibration(Result):
    """The `temperature` that divides the logits, fitted on this many `images`, of which the run had `seen` some."""

    temperature: float
    images: int
    thresholds: tuple[Threshold, ...]
    seen: Seen


def calibrate_run(
    run: StrPath, folder: StrPath, *, device: str | None = None, progress: Progress | None = None
) -> Calibration:
    """Fit a run's confidences to camera images by temperature scaling, and store the result in the run.

    Where the run calls known products in these images unknown, its thresholds are loosened. The likeliest product
    of an image never changes.

    Args:
        run: The folder of a training run.
        folder: Labelled images that the run was not trained on. Of a whole split, `val` is used.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        progress: Receives the number of items done, and their total.

    Returns:
        The temperature, and how many images are answered, and how accurately, at several minimum confidences.

    Raises:
        RetailkitError: The run is unfinished, or was trained on most of these images, or they have no labels.
    """
    trained = TrainedRun.open(run, device)
    if not trained.finished:
        raise FileError(run, "is not finished; run the same `retailkit adapt` again, then calibrate it")
    folder = part_of_split(Path(folder), "val")
    scored = score_labelled(_uncalibrated(trained), folder, progress=progress)
    seen = count_seen(trained.folder, scored.dataset.samples)
    if seen.with_labels > len(scored.truth) / 2:
        raise FileError(folder, "is what the run was trained on, so it would seem overconfident; give other images")
    known, raw = scored.truth != UNKNOWN, scored.plain
    from_training = RunCalibration.read(trained.folder, from_training=True)
    temperature = fit_temperature(raw.probabilities[known], scored.truth[known])
    calibration = from_training._replace(temperature=temperature)
    scores = raw._replace(probabilities=softmax(np.log(np.maximum(raw.probabilities, 1e-45)) / temperature))
    if trained.discriminant:
        logits, embeddings = np.split(raw.features, [len(trained.card.classes)], axis=1)
        right = raw.choices(0) == scored.truth
        if right.any():
            calibration = calibration.passing(logits[right], trained.discriminant.distances(embeddings[right]), _KNOWN)
        card = replace(trained.card, **calibration._asdict())
        probabilities, strangeness = trained.discriminant.answers(logits, embeddings, card)
        scores = Scores(probabilities, embeddings, strangeness)
    thresholds = []
    for least in _THRESHOLDS:
        choices = scores.choices(least)
        answered = choices != UNKNOWN
        right = float((choices == scored.truth)[answered].mean()) if answered.any() else None
        thresholds.append(Threshold(least, float(answered.mean()), right))
    calibration.write(trained.folder, from_training, folder=relative_path(folder, trained.folder), images=len(known))
    CALIBRATE.record_finished(trained.folder / CALIBRATION, {"run": Path(run), "folder": folder})
    return Calibration(temperature, len(known), tuple(thresholds), seen, problems=scored.problems)


def _uncalibrated(trained: TrainedRun) -> Classifier:
    """With a temperature of 1. Where there is a discriminant, its features are the logits and the embeddings."""
    trained.model.temperature = 1

    def forward(views: Pixels) -> Scores:
        if trained.discriminant is None:
            return Scores(*trained.outputs(views))
        logits, _, strangeness, embeddings = trained.outputs(views)
        probabilities = trained.discriminant.probabilities(logits, embeddings)
        return Scores(probabilities, np.hstack([logits, embeddings]), strangeness)

    return Classifier(trained.card, forward)
