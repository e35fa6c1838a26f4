"""A run's calibration: a temperature for its confidences, and the thresholds past which an image is unknown."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit.predict.classifier import Array
from retailkit.predict.discriminant import leads
from retailkit.project.runs import CALIBRATION, run_format

_TEMPERATURES = np.geomspace(0.25, 16, 145)
_LEAST_LOGIT = -2.0  # the decoys' is 0, but they are a fifth of training, and unknown products are rarer in use
_FARTHEST = 1.7  # times the median distance of known images; blurred photos reach 1.6, and other kinds of goods 2


class RunCalibration(NamedTuple):
    """The fields are those of a `ModelCard`. Each is None where it was never fitted."""

    temperature: float | None = None
    least_logit: float | None = None
    farthest: float | None = None
    least_lead: float | None = None

    @classmethod
    def read(cls, run: Path, *, from_training: bool = False) -> "RunCalibration":
        """Empty for a run that was stopped, and for one that an earlier release did not calibrate."""
        file = run / CALIBRATION
        record = run_format(CALIBRATION).read(file, "temperature") if file.is_file() else {}
        values = record.get("from_training", {}) if from_training else record
        return cls(*map(values.get, cls._fields))

    def write(self, run: Path, from_training: "RunCalibration", **about: object) -> None:
        """Training's own values are kept, so that each later calibration starts from them."""
        record = self._asdict() | {"from_training": from_training._asdict()}
        run_format(CALIBRATION).write(run / CALIBRATION, record | about)

    def passing(self, logits: Array, distances: Array, fraction: float) -> "RunCalibration":
        """With thresholds that each let at least this fraction of some known images pass. They are only ever loosened.
        At first they are a fixed logit, and a multiple of the median distance."""
        least_logit = _LEAST_LOGIT if self.least_logit is None else self.least_logit
        farthest = self.farthest or _FARTHEST * np.median(distances)
        least_lead = self.least_lead and round(float(min(self.least_lead, np.quantile(leads(logits), 1 - fraction))), 4)
        return self._replace(
            least_lead=least_lead,
            least_logit=round(float(min(least_logit, np.quantile(logits.max(1), 1 - fraction))), 4),
            farthest=round(float(max(farthest, np.quantile(distances, fraction), 1e-3)), 4),
        )


def fit_temperature(probabilities: Array, truth: Array) -> float:
    """Temperature scaling (Guo et al., ICML 2017): the temperature that makes the truth likeliest. As in Platt's
    method, each label is doubted by one in N + 2, so that a small set with no mistake does not ask for certainty."""
    doubt = 1 / (len(truth) + 2)

    def loss(temperature: float) -> float:
        logits = np.log(np.maximum(probabilities.astype(float), 1e-45)) / temperature
        logs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        true = logs[np.arange(len(truth)), truth]
        logs[np.arange(len(truth)), truth] = -np.inf
        return -float(((1 - doubt) * true + doubt * np.logaddexp.reduce(logs, 1)).mean())

    return round(float(min(_TEMPERATURES, key=loss)), 4)
