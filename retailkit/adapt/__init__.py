"""Trains classifiers with SDAT+NVC, DCC or a baseline; evaluates, calibrates and exports them. Needs the `adapt`
extra."""

import os
from importlib.util import find_spec

from retailkit.errors import missing_extra

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
if not all(map(find_spec, ("torch", "timm", "sklearn", "safetensors", "tensorboard"))):
    raise missing_extra("adapt", "training, or opening a run,")

from retailkit.adapt.evaluation.calibrating import Calibration, calibrate_run
from retailkit.adapt.evaluation.evaluating import evaluate_run
from retailkit.adapt.evaluation.export import ExportResult, export_run
from retailkit.adapt.evaluation.results import Evaluation
from retailkit.adapt.training.classifier_training import TrainResult, train_classifier
from retailkit.adapt.training.trained import open_run

__all__ = [
    "Calibration",
    "Evaluation",
    "ExportResult",
    "TrainResult",
    "calibrate_run",
    "evaluate_run",
    "export_run",
    "open_run",
    "train_classifier",
]
