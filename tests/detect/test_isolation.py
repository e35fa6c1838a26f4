"""The process in which ultralytics runs."""

import signal
import tempfile

import pytest

from retailkit import RetailkitError
from retailkit.detect import open_detector
from retailkit.detect.train import Schedule, TrainingRun
from retailkit.labels import read_labels
from tests.labels.samples import make, xml

pytest.importorskip("torch")


def test_loader_workers_run_however_long_the_paths_are(tmp_path, monkeypatch, request):
    """They are a GPU's default, and pass their batches through a socket, whose path holds 107 characters."""
    files = [f"{number}.jpg" for number in range(6)]
    for file in files:
        make(tmp_path / "frames", {file: None, file.replace("jpg", "xml"): xml(("a", (10, 20, 50, 60)), name=file)})
    deep = tmp_path / ("long" * 30)
    deep.mkdir()
    monkeypatch.setenv("TMPDIR", str(deep))
    monkeypatch.setattr(tempfile, "tempdir", None)
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("training hangs"))
    signal.alarm(150)
    request.addfinalizer(lambda: signal.alarm(0))
    schedule = Schedule("yolov5n", True, epochs=1, minutes=None, size_px=64, batch=2, seed=0, loader_workers=1)
    labels = read_labels(tmp_path / "frames")
    with TrainingRun(deep / "run", "detector train", labels.root) as run:
        run.fit(labels, labels.images[:4], labels.images[4:], schedule, run.work)
        assert (run.work / "detector.onnx").exists() and "Using 1 dataloader workers" in run.log.read_text()


def test_weights_are_not_loaded_by_a_torch_that_would_run_their_code(tmp_path, monkeypatch):
    (tmp_path / "torch-2.5.1.dist-info").mkdir()
    (tmp_path / "torch-2.5.1.dist-info/METADATA").write_text("Name: torch\nVersion: 2.5.1\n")
    (tmp_path / "a.pt").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RetailkitError, match="needs the detect extra"):
        open_detector(tmp_path / "a.pt")
