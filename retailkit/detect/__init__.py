"""Detectors, which find products in frames, and their training."""

from retailkit.detect.detector import Detector, open_detector
from retailkit.detect.evaluate import BoxScores, DetectorMetrics, evaluate_detector
from retailkit.detect.motion import MotionDetector
from retailkit.detect.prelabel import PrelabelResult, prelabel
from retailkit.detect.train import DetectorTrainResult, train_detector

# The manual has shown these two under these names.
Evaluation = DetectorMetrics
TrainResult = DetectorTrainResult

__all__ = [
    "BoxScores",
    "Detector",
    "DetectorMetrics",
    "DetectorTrainResult",
    "MotionDetector",
    "PrelabelResult",
    "evaluate_detector",
    "open_detector",
    "prelabel",
    "train_detector",
]
