"""The back end for ultralytics `.pt` weights."""

import threading
from pathlib import Path

from retailkit._core.paths import name_key
from retailkit._core.types import Pixels
from retailkit.detect.isolation import UltralyticsProcess
from retailkit.detect.yolo import Shape
from retailkit.errors import FileError, RetailkitError


class TorchNetwork:
    def __init__(self, path: Path) -> None:
        self._process, self._turn = UltralyticsProcess(), threading.Lock()
        self._process.send("load", self._process.lend(path))
        try:
            names, head, side, stride = self._process.receive()
        except RetailkitError as error:
            self._process.close()
            raise FileError(path, f"cannot be loaded safely as a detector; {error}") from error
        self.shape = Shape(tuple(map(name_key, names)), head, (side, side), stride)

    def run(self, planes: Pixels) -> Pixels:
        with self._turn:
            self._process.send("run", planes)
            return self._process.receive()
