"""What capture does where no detector is named."""

import shlex
import sys

import pytest

from retailkit import RetailkitError
from retailkit.capture import Rig
from retailkit.data import Dataset, Project
from retailkit.detect.finder import default_detector
from tests.capture.samples import shots, take_video, video


@pytest.fixture
def no_open_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)


def finishing_command(result):
    install, capture = result.stdout.splitlines()[-1].split(" && ")
    assert install.endswith('pip install "retailkit[open]"')
    return shlex.split(capture)[1:]


def test_the_default_is_the_projects_setting_or_its_taught_detector_or_the_open_one(cli, tmp_path):
    assert default_detector(tmp_path, ()) == ("open", ())
    root = Project.create(tmp_path / "shop").root
    assert default_detector(root / "target", ()) == ("open", ())
    (root / "runs/detector").mkdir()
    (root / "runs/detector/detector.onnx").write_text("taught")
    with pytest.raises(RetailkitError, match=r"runs/detector/detector\.onnx"):
        Rig(take_video(tmp_path / "a.avi"), root / "target")
    assert default_detector(root / "target", ["tin"]) == ("open", ["tin"])
    (root / "retailkit.toml").write_text('detector = "motion"\nprompts = ["tin"]')
    assert default_detector(root / "target", ()) == ("motion", ())


def test_without_the_extra_a_video_gives_no_crops_but_the_command(cli, tmp_path, no_open_extra):
    options = ["--camera", take_video(tmp_path / "my take.avi").name, "--product", "cola", "-o", "t"]
    assert finishing_command(cli("capture", *options, code=1)) == ["capture", *options]
    assert not list(tmp_path.rglob("*.jpg"))
    assert "needs the open extra" in cli("capture", *options, "--detector", "open", code=2).stderr


def test_without_the_extra_live_takes_are_recorded_and_one_command_crops_them(cli, camera, tmp_path, no_open_extra):
    (tmp_path / "products.csv").write_text("name,barcode\ncola,\nmilk,\n")
    settings = f'takes_per_product = 1\n[[cameras]]\nname = "top"\nsource = "{camera().address}"'
    (tmp_path / "retailkit.toml").write_text(settings)
    recorded = cli("capture", "--all", "--seconds", 1.5, input="\n\nw\n\n", code=1)
    assert "has not been cropped yet" in recorded.stderr and "No product is waiting" in recorded.stderr
    assert not list(tmp_path.rglob("*.jpg")) and len(list(tmp_path.glob("target-recordings/*/top.mjpeg"))) == 2
    assert "2 takes recorded but not yet cropped" in cli("status").stdout
    finish = [*finishing_command(recorded), "--detector", "motion", "--json"]
    assert len(cli(*finish).json["takes"]) == 2 and {crop.label for crop in Dataset.open("target")} == {"cola", "milk"}
    assert cli(*finish).json["takes"] == []


def test_a_camera_that_finds_nothing_is_named(cli, tmp_path):
    seeing, idle = take_video(tmp_path / "a.avi"), video(tmp_path / "idle.avi", [shots()[0].image] * 60)
    options = "--detector", "motion", "--camera", seeing, "--camera", idle, "-o", "t", "--json"
    [problem] = cli("capture", *options, code=1).json["problems"]
    assert problem["file"].startswith("camera cam2") and "gave no crop" in problem["cause"]
    assert cli("capture", *options, "--count", 2).json["crops"] == 2  # too short to tell


def test_one_name_needs_no_list(tmp_path):
    with Rig(str(take_video(tmp_path / "a.avi")), tmp_path / "t", detector="motion", classes="milk") as rig:
        rig.take("cola", count=1)
    assert Dataset.open(tmp_path / "t").classes == ("milk", "cola")
