import json
from importlib.util import find_spec

import pytest
from PIL import Image

from retailkit import Dataset, RetailkitError
from retailkit.demo.products import draw_front
from retailkit.detect import open_detector
from retailkit.labels import read_labels
from retailkit.labels.boxes import overlaps
from retailkit.pipeline import teach_detector
from tests.capture.samples import clip, true_box, video
from tests.labels.samples import xml
from tests.match.samples import packshot, save

pytestmark = pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the detect extra")
BRIEFLY = {"model": "yolov5n", "scratch": True, "size_px": 64, "minutes": 0.005}


def test_teaching_resumes_and_heeds_corrections(open_vocabulary, shared, tmp_path):
    (footage := tmp_path / "footage").mkdir()
    starts, out = {"tub": 150, "flask": 140}, tmp_path / "model"
    for name, start in starts.items():
        video(footage / f"{name}.avi", clip(shared / f"video/{name}.mp4", start, start + 31))
    save(packshot(draw_front(0)), tmp_path / "catalogue/cola.png")

    def teach(**more):
        return teach_detector(
            footage, out, detector=open_vocabulary, catalogue=tmp_path / "catalogue", **BRIEFLY, **more
        )

    def interrupt(done, total):
        if any(out.rglob("all/last.pt")):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        teach(progress=interrupt)
    assert any(out.glob(".*/*/trial/detector.onnx")) and not (out / "detector.onnx").exists()
    first, labels = teach(), read_labels(tmp_path / "model-labels")
    assert (first.frames, first.corrected, first.problems) == (len(labels.images), 0, ()) and first.scenes > 5
    for image in labels.images:
        name, frame = image.file.partition("-")[0], int(image.file[-10:-4])
        assert overlaps(image.boxes[0].corners, true_box(shared, name, starts[name] + frame)) > 0.6
    run = json.loads((out / "run.json").read_text())
    assert {file.partition("/")[0] for file in run["val"]} == set(first.held_out) and len(first.held_out) == 1
    assert not any(file.startswith(first.held_out) for file in run["train"])
    model = first.onnx.read_bytes()
    assert teach().agreement == first.agreement and first.onnx.read_bytes() == model
    assert len(first.dataset) == first.frames and open_detector(out).classes == ("product",)

    corrected, deleted = (labels.root / image.file for image in labels.images[:2])
    corrected.with_suffix(".xml").write_text(text := xml(("tin", (10, 10, 90, 90)), size=(640, 480)))
    deleted.unlink()
    second = teach()
    assert (second.frames, second.corrected, second.problems) == (first.frames - 1, 1, ())
    assert corrected.with_suffix(".xml").read_text() == text and not deleted.exists()
    assert [path.read_bytes() for path in out.glob("earlier/*/detector.onnx")] == [model] != [second.onnx.read_bytes()]


def test_footage_with_no_handled_product_is_refused(open_vocabulary, shared, tmp_path):
    idle = video(tmp_path / "idle.avi", clip(shared / "video/bottle-detection.mp4", 0, 30))
    with pytest.raises(RetailkitError, match="no handled product was found"):
        teach_detector(idle, tmp_path / "model", detector=open_vocabulary, **BRIEFLY)


def test_a_filtered_dataset_teaches_with_its_own_frames_alone(open_vocabulary, tmp_path):
    (tmp_path / "frames").mkdir()
    for name in "a.png", "b.png":
        Image.new("RGB", (64, 48), "grey").save(tmp_path / "frames" / name)
    chosen = Dataset.open(tmp_path / "frames").filter(file="b.png")
    with pytest.raises(RetailkitError, match="no handled product was found"):
        teach_detector(chosen, tmp_path / "model", detector=open_vocabulary, **BRIEFLY)
    assert [path.name[0] for path in tmp_path.glob("model-labels/*/*.jpg")] == ["b"]
