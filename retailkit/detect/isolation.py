"""Runs ultralytics in a process of its own.

Importing it patches Pillow and torch, sets thread counts and writes settings, and using it may report, install and
download. Kept apart, with those switched off and a scratch folder for a home, it leaves no trace.
"""

import importlib.metadata
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import weakref
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit._core.types import StrPath
from retailkit.errors import FileError, RetailkitError, missing_extra

_LONGEST_TMPDIR = 50  # bytes; a socket's path holds 103 on macOS, of which 51 go to the folders and names below it
_SAFE_TORCH = (2, 6)  # before it, even the restricted loader lets a file run code
_SWITCHES = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "ULTRALYTICS_SAFE_LOAD": "1",
    "ULTRALYTICS_API_KEY": "",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONUTF8": "1",
}
_HOMES = ("YOLO_CONFIG_DIR", "MPLCONFIGDIR", "XDG_CONFIG_HOME", "TMPDIR")
_CACHES = ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


class UltralyticsProcess:
    """The process, which ends with this object or with this program. Its scratch folder is made in `parent`."""

    def __init__(self, parent: Path | None = None, log: Path | None = None) -> None:
        require_ultralytics()
        self.scratch = Path(tempfile.mkdtemp(prefix="retailkit-", dir=parent)).absolute()
        temporary = _short_temporary_folder()
        self._log, self._keeps_log = log or self.scratch / "log", log is not None
        with self._log.open("ab") as stream:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("ultralytics_process.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stream,
                cwd=self.scratch,
                env=environment(self.scratch) | {"TMPDIR": temporary},
                start_new_session=True,  # Ctrl-C is this program's to handle
            )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self.close = weakref.finalize(self, _stop, self._process, self.scratch, temporary)

    def call(self, *request: Any) -> Any:
        """The answer of a method of `Worker`, given by its name and arguments."""
        self.send(*request)
        return self.receive()

    def send(self, *request: Any) -> None:
        with suppress(BrokenPipeError):  # `receive` will say why
            pickle.dump(request, self._requests, pickle.HIGHEST_PROTOCOL)
            self._requests.flush()

    def receive(self) -> Any:
        try:
            error, value = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError):
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2][-300:]
            killed = self._process.wait() < 0
            error = "it was killed, perhaps for lack of memory" if killed else last
        if error:
            raise RetailkitError(f"ultralytics failed: {error}{f'; see {self._log}' if self._keeps_log else ''}")
        return value

    def lend(self, weights: Path) -> str:
        """The name of a copy of the weights. ultralytics would swap some names for others and download those."""
        require_modern(weights)
        shutil.copyfile(weights, self.scratch / "lent.pt")
        return "lent.pt"


def environment(scratch: Path) -> dict[str, str]:
    return os.environ | _SWITCHES | dict.fromkeys(_HOMES + _CACHES, str(scratch))


def require_ultralytics() -> None:
    is_installed = importlib.util.find_spec("ultralytics") and importlib.util.find_spec("torch")
    if not is_installed or tuple(map(int, importlib.metadata.version("torch").split(".")[:2])) < _SAFE_TORCH:
        raise missing_extra("detect", "training a detector or loading .pt weights")


def require_modern(weights: Path) -> None:
    """Tell a classic YOLOv5 checkpoint by the module that its pickle names, without loading it."""
    try:
        with zipfile.ZipFile(weights) as archive:
            pickles = b"".join(archive.read(name) for name in archive.namelist() if name.endswith("data.pkl"))
    except zipfile.BadZipFile:
        raise FileError(weights, "is not a PyTorch checkpoint, or is cut off; copy it again") from None
    if b"models.yolo" in pickles.replace(b"ultralytics.models", b""):
        raise FileError(
            weights,
            "is a classic YOLOv5 checkpoint, which only the yolov5 repository can load. There, run "
            f"`python export.py --weights {weights.name} --include onnx`, and give retailkit the .onnx file",
        )


def _short_temporary_folder() -> str:
    """Loader workers put their sockets there, and hang where a socket's path is too long."""
    is_too_long = os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TMPDIR
    return tempfile.mkdtemp(prefix="retailkit-", dir="/tmp" if is_too_long else None)


def _stop(process: subprocess.Popen[bytes], *folders: StrPath) -> None:
    process.kill()
    with suppress(OSError), process:  # closes the pipes and waits
        pass
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
