"""`retailkit label` with nothing but a catalogue, trained too briefly to be right; and teaching on shelves."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

import retailkit as rk
from retailkit.data.output import OutputFolder
from retailkit.detect.teacher import Teacher
from retailkit.imaging.images import shrink
from retailkit.video.whole_frames import open_footage
from tests.capture.samples import video
from tests.match.samples import save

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
        for source in open_footage([tmp_path / "frames", walk]):
            Teacher(open_vocabulary, None, None).label(source, output)
    images = rk.read_labels(tmp_path / "labels").images
    assert {image.file[:4] for image in images} == {"fram", "walk"}
    assert all(6 <= len(image.boxes) <= 9 for image in images)


def test_a_catalogue_and_frames_give_labels_and_models_that_need_no_torch(cli, shared, shelves, tmp_path):
    for number, image in enumerate(shelves):
        save(image, tmp_path / f"frames/{number}.png")
    for name in "snack-198643", "snack-198669":
        save(shrink(rk.read_image(shared / f"snacks/catalogue/{name}/packshot.jpg"), 300), tmp_path / f"c/{name}.png")
    first = cli("label", "frames", "--catalogue", "c", "-o", "out", "--minutes", 0.05, "--json").json
    named = {box["label"] for image in first["images"] for box in image["boxes"]}
    assert [image["file"] for image in first["images"]] == ["0.png", "1.png"] and "snack-198643" in named
    models = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out-models/*.onnx")}
    assert len(models) == 2

    again = cli("label", "frames", "--catalogue", "c", "-o", "out", "--json", "--minutes", 0.05).json
    assert again["images"] == first["images"] and models == {path: path.stat().st_mtime_ns for path in models}

    script = "import sys; sys.modules['torch'] = None; from retailkit.cli import main; main()"
    command = [sys.executable, "-c", script, "predict", "out-models/classifier.onnx", "frames", "--boxes", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [image["file"] for image in json.loads(done.stdout)["images"]] == ["0.png", "1.png"]
