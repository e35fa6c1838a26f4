"""What a detector is, and how a model file becomes one."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from retailkit._core.types import Pixels, StrPath
from retailkit.detect.open_vocabulary import DEFAULT_MODEL, OpenDetector
from retailkit.detect.yolo import OnnxNetwork, TorchNetwork, YoloDetector
from retailkit.errors import FileError, RetailkitError
from retailkit.labels.boxes import Box

CONFIDENCE = 0.25


class Detector(Protocol):
    """Anything with these two members can be evaluated, can prelabel and can crop."""

    @property
    def classes(self) -> Sequence[str]:
        """The labels that its boxes may have."""

    def detect(self, image: Pixels) -> list[Box]:
        """The boxes in an RGB image, each with a confidence, the surest first. The image must not be changed."""


def open_detector(
    file: StrPath, *, confidence: float | None = None, prompts: Sequence[str] = (), standing: bool = False
) -> Detector:
    """Open a trained detector, or the open-vocabulary one.

    Args:
        file: An `.onnx` file, ultralytics `.pt` weights, or the folder of a finished training. For the open-vocabulary
            detector, "open", or an OWL-ViT or OWLv2 model by its name on the Hugging Face hub or as a folder.
        confidence: Boxes below this are dropped. The default is 0.25, and none for the open-vocabulary detector.
        prompts: What the open-vocabulary detector looks for. The default covers ordinary goods.
        standing: Whether the open-vocabulary detector also gives products that nobody holds.

    Returns:
        The detector.

    Raises:
        RetailkitError: The file is no detector, or the extra that it needs is not installed.
    """
    path = Path(file)
    if confidence is not None and not 0 <= confidence <= 1:
        raise RetailkitError(f"the confidence must be from 0 to 1, not {confidence}")
    if is_open_vocabulary(file):
        return OpenDetector(DEFAULT_MODEL if file == "open" else os.fspath(file), prompts, confidence or 0, standing)
    if prompts:
        raise RetailkitError("`prompts` are for the open-vocabulary detector; give `detector='open'` too")
    if path.is_dir() and (path / "detector.onnx").is_file():
        path /= "detector.onnx"
    if not path.is_file():
        raise FileError(path, "no such model; give an .onnx or .pt file, the folder of a finished training, or open")
    if path.suffix.lower() not in (".onnx", ".pt"):
        raise FileError(path, "is not a detector; give an .onnx or .pt file")
    network = OnnxNetwork(path) if path.suffix.lower() == ".onnx" else TorchNetwork(path)
    return YoloDetector(network, CONFIDENCE if confidence is None else confidence)


def is_open_vocabulary(given: StrPath) -> bool:
    return is_model_name(given) or Path(given, "config.json").is_file()


def is_model_name(given: StrPath, folder: Path = Path()) -> bool:
    """Whether it is "open", or a hub's owner/name. What starts with a folder that is there is a path, if mistyped."""
    named = isinstance(given, str) and re.fullmatch(r"(\w[\w-]*)/[\w.-]+(?<!\.pt)(?<!\.onnx)", given, re.IGNORECASE)
    if named:
        return not (folder / named[1]).exists()
    return given == "open" and not (folder / "open" / "detector.onnx").exists()


def as_detector(detector: Detector | StrPath, confidence: float | None, prompts: Sequence[str] = ()) -> Detector:
    if isinstance(detector, str | os.PathLike):
        return open_detector(detector, confidence=confidence, prompts=prompts)
    if prompts:
        raise RetailkitError("this detector is open already; give the `prompts` to `open_detector`")
    return detector
