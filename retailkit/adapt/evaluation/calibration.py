"""Temperature scaling (Guo et al., ICML 2017): makes a confidence of 0.9 mean nine right in ten."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retailkit.adapt.data.seen import Seen, count_seen
from retailkit.adapt.evaluation.scoring import score_labelled
from retailkit.adapt.training.trained import TrainedRun
from retailkit.data.layouts import part_of_split
from retailkit.errors import FileError, Problem
from retailkit.files import StrPath
from retailkit.parallel.map import Progress
from retailkit.predict.classifier import UNKNOWN, Array
from retailkit.project.provenance import record_finished
from retailkit.project.runs import CALIBRATION, run_format
from retailkit.store.paths import relative_path

_TEMPERATURES = np.geomspace(0.25, 16, 145)
_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Threshold:
    """At this minimum confidence: the fraction of images `answered`, and the fraction of answers that are `right`."""

    min_confidence: float
    answered: float
    right: float | None


@dataclass(frozen=True)
class Calibration:
    """The `temperature` that divides the logits, fitted on this many `images`, of which the run had `seen` some."""

    temperature: float
    images: int
    thresholds: tuple[Threshold, ...]
    seen: Seen
    problems: tuple[Problem, ...]


def calibrate_run(
    run: StrPath, folder: StrPath, *, device: str | None = None, progress: Progress | None = None
) -> Calibration:
    """Fit a run's confidences by temperature scaling, and store the temperature in the run. No prediction changes.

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
    trained = TrainedRun.open(run, device, calibrated=False)
    if not trained.finished:
        raise FileError(run, "is not finished; run the same `retailkit adapt` again, then calibrate it")
    folder = part_of_split(Path(folder), "val")
    scored = score_labelled(trained.classifier(), folder, progress=progress)
    seen = count_seen(trained.folder, scored.dataset.samples)
    if seen.with_labels > len(scored.truth) / 2:
        raise FileError(folder, "is what the run was trained on, so it would seem overconfident; give other images")
    known = scored.truth != UNKNOWN
    temperature = fit_temperature(scored.plain.probabilities[known], scored.truth[known])
    scores = scored.plain._replace(probabilities=np.exp(_tempered(scored.plain.probabilities, temperature)))
    thresholds = []
    for least in _THRESHOLDS:
        choices = scores.choices(least)
        answered = choices != UNKNOWN
        right = float((choices == scored.truth)[answered].mean()) if answered.any() else None
        thresholds.append(Threshold(least, float(answered.mean()), right))
    about = {"folder": relative_path(folder, trained.folder), "images": len(known)}
    run_format(CALIBRATION).write(path := trained.folder / CALIBRATION, {"temperature": temperature, **about})
    record_finished("calibrate", path, {"run": Path(run), "folder": folder})
    return Calibration(temperature, len(known), tuple(thresholds), seen, scored.problems)


def fit_temperature(probabilities: Array, truth: Array) -> float:
    """The temperature that makes the truth likeliest. As in Platt's method, each label is doubted by one in N + 2, so
    that a small set with no mistake does not ask for certainty."""
    doubt = 1 / (len(truth) + 2)

    def loss(temperature: float) -> float:
        logs = _tempered(probabilities, temperature)
        true = logs[np.arange(len(truth)), truth]
        logs[np.arange(len(truth)), truth] = -np.inf
        return -float(((1 - doubt) * true + doubt * np.logaddexp.reduce(logs, 1)).mean())

    return round(float(min(_TEMPERATURES, key=loss)), 4)


def _tempered(probabilities: Array, temperature: float) -> Array:
    """Log-probabilities at another temperature."""
    logits = np.log(np.maximum(probabilities.astype(float), 1e-45)) / temperature
    return logits - np.logaddexp.reduce(logits, 1, keepdims=True)
