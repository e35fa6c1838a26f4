"""What a detector is, and how a model file becomes one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from retailkit.detect.onnx_network import OnnxNetwork
from retailkit.detect.torch_network import TorchNetwork
from retailkit.detect.yolo import YoloDetector
from retailkit.errors import FileError, RetailkitError
from retailkit.files import StrPath
from retailkit.imaging.images import Pixels
from retailkit.labels.boxes import Box

CONFIDENCE = 0.25


class Detector(Protocol):
    """Anything with these two members can be evaluated, can prelabel and can crop."""

    @property
    def classes(self) -> Sequence[str]:
        """The labels that its boxes may have."""

    def detect(self, image: Pixels) -> list[Box]:
        """The boxes in an RGB image, each with a confidence, the surest first. The image must not be changed."""


def open_detector(file: StrPath, *, confidence: float = CONFIDENCE) -> Detector:
    """Open a trained detector.

    Args:
        file: An `.onnx` file, ultralytics `.pt` weights, or the folder of a finished training.
        confidence: Boxes below this confidence are dropped.

    Returns:
        The detector.

    Raises:
        RetailkitError: The file is no detector, or the extra that it needs is not installed.
    """
    path = Path(file)
    if not 0 <= confidence <= 1:
        raise RetailkitError(f"the confidence must be from 0 to 1, not {confidence}")
    if path.is_dir() and (path / "detector.onnx").is_file():
        path /= "detector.onnx"
    if not path.is_file():
        raise FileError(path, "no such model; give an .onnx or .pt file, or the folder of a finished `detector train`")
    if path.suffix.lower() not in (".onnx", ".pt"):
        raise FileError(path, "is not a detector; give an .onnx or .pt file")
    return YoloDetector(OnnxNetwork(path) if path.suffix.lower() == ".onnx" else TorchNetwork(path), confidence)


def as_detector(detector: Detector | StrPath, confidence: float) -> Detector:
    return detector if hasattr(detector, "detect") else open_detector(detector, confidence=confidence)  # type: ignore[return-value]
