"""The ONNX back end, which needs no torch."""

import ast
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.paths import name_key
from retailkit._core.runtimes import open_session
from retailkit._core.types import Pixels
from retailkit.detect.yolo import Head, Shape
from retailkit.errors import FileError
from retailkit.labels.boxes import PRODUCT


class OnnxNetwork:
    def __init__(self, path: Path) -> None:
        self._session = open_session(path, "an ONNX detector")
        inputs = self._session.get_inputs()
        about = {key: _literal(value) for key, value in self._session.get_modelmeta().custom_metadata_map.items()}
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or about.get("task", "detect") != "detect":
            raise FileError(path, "is not a YOLO detector of boxes, which takes one image; export a `detect` model")
        self._input, self._output = inputs[0].name, self._session.get_outputs()[0].name
        self._type = np.float16 if "16" in inputs[0].type else np.float32
        batch, _, height, width = inputs[0].shape
        self._batch = batch if isinstance(batch, int) else 1
        stride = None
        if not (isinstance(height, int) and isinstance(width, int)):
            (height, width), stride = np.broadcast_to(about.get("imgsz", 640), 2).tolist(), int(about.get("stride", 32))
        try:
            output = self.run(np.zeros((3, height, width), np.uint8))
        except Exception as error:
            raise FileError(path, f"does not run on an RGB image of {width}×{height} ({error})") from error
        names = about.get("names") or ()
        names = [names[index] for index in sorted(names)] if isinstance(names, dict) else list(names)
        head, count = _head(output.shape, len(names), about, path)
        names = names or ([PRODUCT] if count == 1 else [f"class{index}" for index in range(count)])
        self.shape = Shape(tuple(name_key(str(name)) for name in names), head, (width, height), stride)

    def run(self, planes: Pixels) -> Pixels:
        batch = np.multiply(planes[None], np.float32(1 / 255)).astype(self._type, copy=False)
        return self._session.run(
            [self._output], {self._input: batch.repeat(self._batch, 0) if self._batch > 1 else batch}
        )[0][0]


def _head(shape: tuple[int, ...], named: int, about: dict[str, Any], path: Path) -> tuple[Head, int]:
    """The kind of output and its number of classes. One-class classic and end-to-end outputs both have six columns."""
    rows, columns = shape if len(shape) == 2 else (0, 0)
    arguments = about["args"] if isinstance(about.get("args"), dict) else {}
    if columns == 6 and (about.get("end2end") is True or arguments.get("nms") is True):
        return "end-to-end", named or 1
    if named and rows == 4 + named and ("task" in about or columns != 5 + named):
        return "anchor-free", named
    if named and columns == 5 + named and "task" not in about:
        return "classic", named
    if not named and 4 < rows < columns:
        return "anchor-free", rows - 4
    if not named and columns > 5 and rows % 63 == 0:  # three anchors on grids of 16, 4 and 1 cells
        return "classic", columns - 5
    found = "×".join(map(str, shape))
    cause = f"has an output of {found} for {named or 'unnamed'} classes, which is not clearly a YOLO detector's"
    raise FileError(path, f"{cause}; export it again, keeping its metadata")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
