"""`retailkit label` with nothing but a catalogue, trained too briefly to be right; and teaching on shelves."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

import retailkit as rk
from retailkit.data.output import OutputFolder
from retailkit.detect import student
from retailkit.detect.teacher import Teacher
from retailkit.detect.train import TrainingRun
from retailkit.imaging.images import encode_image, shrink
from retailkit.video.whole_frames import open_footage
from tests.capture.samples import video
from tests.detect.test_onnx import END_TO_END, NEW
from tests.detect.test_onnx import save as save_detector
from tests.labels.samples import make, xml
from tests.match.samples import save
from tests.samples import photo
from tests.test_readme import ROOT, commands

pytestmark = pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the detect extra")


@pytest.fixture
def shelves(shared):
    """Two views of eight packs, which the open detector sees without tiles."""
    frame = rk.read_image(shared / "snacks/frames/frame_00065.jpg")
    return [shrink(frame[100:850, left : left + 750], 384) for left in (0, 60)]


def test_a_walk_is_taught_pack_by_pack_with_no_flag(open_vocabulary, shelves, tmp_path):
    for number, image in enumerate(shelves):
        save(image, tmp_path / f"frames/{number}.png")
    walk = video(tmp_path / "walk.mkv", [shelves[0], shelves[1], shelves[0]])
    with OutputFolder(tmp_path / "labels", "test", tmp_path / "frames") as output:
        Teacher(open_vocabulary, None, None).label(open_footage([tmp_path / "frames", walk]), output)
    images = rk.read_labels(tmp_path / "labels").images
    assert {image.file[:4] for image in images} == {"fram", "walk"}
    assert all(6 <= len(image.boxes) <= 9 for image in images)


def test_a_student_of_shelves_trains_as_long_on_a_slow_processor_as_on_a_fast_one(tmp_path, monkeypatch):
    monkeypatch.setenv("RETAILKIT_DEVICE", "cpu")
    monkeypatch.setattr(student, "_SHELF_IMAGES", 6)
    packs = xml(*(("pack", (10 * number, 10, 10 * number + 9, 40)) for number in range(6)), size=(64, 64))
    images = {f"{name}.jpg": encode_image(photo(seed, 64, 64)) for seed, name in enumerate("ab")}
    labels = rk.read_labels(make(tmp_path / "frames", images | {"a.xml": packs, "b.xml": packs}))
    with TrainingRun(tmp_path / "model", "test", labels.root) as run:
        student.train_student(run, labels, [["a.jpg"], ["b.jpg"]], None, student.Student(scratch=True, size_px=64))
    assert re.findall(r"Starting training for (.+?)\.\.\.", run.log.read_text()) == ["1 epochs", "2 epochs"]


def test_the_readmes_commands_give_labels_and_a_model_that_needs_no_torch(cli, shared, shelves, tmp_path, monkeypatch):
    monkeypatch.setenv("RETAILKIT_YOLO_WEIGHTS", tmp_path.as_uri())  # which has none
    for number, image in enumerate(shelves):
        save(image, tmp_path / f"shelves/{number}.png")
    for name in "snack-198643", "snack-198669":
        packshot = rk.read_image(shared / f"snacks/catalogue/{name}/packshot.jpg")
        save(shrink(packshot, 300), tmp_path / f"packshots/{name}.png")
    label, predict = (words for words in commands(ROOT / "README.md") if "shelves" in words)
    first = cli(*label, "--minutes", 0.05, "--json").json
    # After a second of training the student finds nothing, and must not be believed.
    assert first["detector"] is None and "did not learn" in first["notes"][0]
    assert [image["file"] for image in first["images"]] == ["0.png", "1.png"]
    assert all(6 <= len(image["boxes"]) <= 9 for image in first["images"])
    trained = {path: path.stat().st_mtime_ns for path in tmp_path.glob("labelled-models/**/*.onnx")}
    assert cli(*label, "--minutes", 0.05, "--json").json == first
    assert trained == {path: path.stat().st_mtime_ns for path in tmp_path.glob("labelled-models/**/*.onnx")}

    save_detector(tmp_path / "labelled-models/detector.onnx", END_TO_END, **NEW, end2end=True)
    script = "import sys; sys.modules['torch'] = None; from retailkit.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *predict, "--json"], capture_output=True, check=True)
    assert [[box["box"] for box in image["boxes"]] for image in json.loads(done.stdout)["images"]] == [
        [[162, 177, 222, 207]]
    ] * 2
    rows = cli(*label[:-1], "again", "--models", "labelled-models").stdout
    assert "Found 2 packs in 2 frames" in rows and not list(tmp_path.glob("again-models/*.onnx"))
