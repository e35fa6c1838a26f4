"""Detectors, which find products in frames, and their training."""

from retailkit.detect.detector import Detector, open_detector
from retailkit.detect.evaluate import Evaluation, evaluate_detector
from retailkit.detect.motion import MotionDetector
from retailkit.detect.prelabel import PrelabelResult, prelabel
from retailkit.detect.train import TrainResult, train_detector

__all__ = [
    "Detector",
    "Evaluation",
    "MotionDetector",
    "PrelabelResult",
    "TrainResult",
    "evaluate_detector",
    "open_detector",
    "prelabel",
    "train_detector",
]
