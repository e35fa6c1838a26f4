import subprocess
import sys
import zipfile

import numpy as np
import pytest

from retailkit import RetailkitError
from retailkit.detect import open_detector

onnx = pytest.importorskip("onnx")

# In the input's pixels: a box, a weaker twin of it, and one that is too weak.
CENTRES = np.array([[320, 320, 100, 50], [322, 321, 100, 50], [100, 300, 20, 20]], np.float32)
FRAME = np.zeros((1080, 1920, 3), np.uint8)


def save(path, output, **about):
    """A real ONNX file, whose output is fixed."""
    make, output = onnx.helper, np.asarray(output, np.float32)[None]
    node = make.make_node("Constant", [], ["output0"], value=onnx.numpy_helper.from_array(output))
    ends = [
        [make.make_tensor_value_info(name, 1, shape)]
        for name, shape in (("images", (1, 3, 640, 640)), ("output0", output.shape))
    ]
    model = make.make_model(
        make.make_graph([node], "fixed", *ends), opset_imports=[make.make_opsetid("", 17)], ir_version=9
    )
    make.set_model_props(model, {key: str(value) for key, value in about.items()})
    onnx.save(model, path)
    return path


def filled(rows, count):
    return np.vstack([rows, np.zeros((count - len(rows), np.shape(rows)[1]))])


CLASSIC = filled(np.c_[CENTRES, [0.9, 0.8, 0.4], [0.8, 0.8, 0.5]], 25200)
ANCHOR_FREE = filled(np.c_[CENTRES, [0.72, 0.6, 0.2]], 8400).T
END_TO_END = filled([[270, 295, 370, 345, 0.72, 0], [90, 290, 110, 310, 0.2, 0]], 300)
NEW = {"names": {0: "product"}, "task": "detect", "stride": 32}


@pytest.mark.parametrize(
    ("output", "about"),
    [
        (CLASSIC, {"names": {0: "product"}, "stride": 32}),
        (CLASSIC, {"names": ["product"]}),
        (CLASSIC, {}),
        (ANCHOR_FREE, NEW),
        (ANCHOR_FREE, {}),
        (END_TO_END, NEW | {"end2end": True}),
        (END_TO_END, NEW | {"end2end": False, "args": {"nms": True}}),
    ],
)
def test_every_kind_of_output_gives_the_same_box(tmp_path, output, about):
    [box] = open_detector(save(tmp_path / "a.onnx", output, **about)).detect(FRAME)
    assert box.label == "product" and (box.confidence, *box.corners) == pytest.approx((0.72, 810, 465, 1110, 615))


def test_classes_do_not_suppress_each_other(tmp_path):
    output = filled(np.c_[CENTRES, [0.7, 0.3, 0], [0, 0.6, 0]], 8400).T
    detector = open_detector(save(tmp_path / "a.onnx", output, names={0: "cola", 1: "milk"}, task="detect"))
    assert [box.label for box in detector.detect(FRAME)] == ["cola", "milk"]


def test_what_is_no_detector_is_refused(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(save(tmp_path / "a.onnx", CLASSIC).read_bytes()[:99])
    (tmp_path / "cut.pt").write_bytes(b"PK")
    with zipfile.ZipFile(tmp_path / "classic.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"\x80\x02cmodels.yolo\nDetectionModel\n.")
    for path, cause in [
        (tmp_path / "cut.onnx", "not a usable ONNX model"),
        (tmp_path / "cut.pt", "is cut off"),
        (tmp_path / "classic.pt", "python export.py --weights classic.pt --include onnx"),
        (tmp_path / "none.onnx", "no such model"),
        (save(tmp_path / "six.onnx", END_TO_END), "not clearly a YOLO"),
        (save(tmp_path / "masks.onnx", ANCHOR_FREE, task="segment"), "not a YOLO detector of boxes"),
    ]:
        with pytest.raises(RetailkitError, match=f"{path.name}: .*{cause}"):
            open_detector(path)


def test_onnx_needs_no_torch(tmp_path):
    script = "import sys, retailkit.detect as d; d.open_detector(sys.argv[1]); print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", script, save(tmp_path / "a.onnx", CLASSIC)]).strip() == b"False"
    )
