import json
import shutil

import numpy as np
import pytest
from PIL import Image

from retailkit import RetailkitError
from retailkit.capture import CameraSettings, Rig, restore_take
from retailkit.data import Dataset
from retailkit.labels import Box
from retailkit.labels.boxes import overlaps
from tests.capture.samples import shots, take_video, video
from tests.samples import contents, difference


def test_fhd_crops_are_the_product_at_full_size_with_their_facts(cli, capture, tmp_path):
    truth = shots(size=(1920, 1080), count=75)
    video(tmp_path / "a.avi", [shot.image for shot in truth])
    result = capture("--product", "cola", "--camera", "a.avi", "-o", "target")
    assert (result["cameras"][0]["frames"], result["cameras"][0]["dropped"]) == (75, 0)
    dataset = Dataset.open("target")
    assert dataset.classes == ("cola",) and len(dataset) == result["crops"]
    for sample in dataset:
        fields, shot = sample.fields, truth[sample.fields["frame"]]
        assert {"take", "camera", "track", "frame", "time", "box", "confidence"} <= fields.keys()
        assert fields["time"] == pytest.approx(fields["frame"] / 30, abs=1e-3)
        left, top, right, bottom = fields["crop"]
        assert difference(dataset.read(sample), shot.image[top:bottom, left:right]).mean() < 6
        assert shot.box is None or (overlaps([fields["box"]], [shot.box]).max() > 0.5 and left < fields["box"][0])
    kept = {sample.fields["frame"] for sample in dataset}
    assert len(kept & set(range(9, 15))) <= 1  # held still
    blurred = {number for number, shot in enumerate(truth) if shot.box and shot.blur_px > 20}
    assert len(blurred) > 8 and len(blurred - kept) <= 1
    assert len({sample.fields["track"] for sample in dataset if truth[sample.fields["frame"]].box}) == 1
    cli("check", "target")


@pytest.mark.parametrize("limit", [[], ["--count", 25], ["--seconds", 1]])
def test_files_give_the_same_crops_each_time_and_none_twice(capture, tmp_path, limit):
    cameras = [part for n in range(2) for part in ("--camera", take_video(tmp_path / f"{n}.mp4", n, codec="mp4v"))]
    for out in "a", "b", "b":
        result = capture("--product", "cola", *cameras, "-o", out, *limit)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert {sample.fields["camera"] for sample in Dataset.open("a")} == {"cam1", "cam2"}
    assert result["crops"] == 25 if "--count" in limit else result["cameras"][1]["frames"] == (30 if limit else 60)


def test_the_bottle_video_gives_crops_only_while_a_bottle_is_handled(capture, shared):
    capture("--camera", shared / "video/bottle-detection.mp4", "-o", "out", "--frames", "--seconds", 15)
    samples = Dataset.open("out").samples
    handled = [(195, 222), (330, 402)]
    spans = [[start <= sample.fields["frame"] <= end for start, end in handled] for sample in samples]
    assert np.any(spans, axis=0).all() and np.any(spans, axis=1).all()
    assert {sample.label for sample in samples} == {None}
    frames = Dataset.open("out-frames")
    assert 2 < len(frames) < 15 and frames.read(frames.samples[0]).shape == (360, 640, 3)


def test_a_folder_is_read_in_number_order_past_gaps_and_damage(capture, tmp_path):
    (tmp_path / "프레임").mkdir()
    for number, shot in enumerate(shots()):
        Image.fromarray(shot.image).save(tmp_path / f"프레임/f{3 * number}.jpg", quality=95)
    (tmp_path / "프레임/f90.jpg").write_bytes(b"")
    result = capture("--product", "../a/b", "--camera", "프레임", "-o", "out", code=1)
    assert "f90.jpg is empty" in result["problems"][0]["cause"] and result["cameras"][0]["frames"] == 59
    for sample in Dataset.open("out"):
        box = shots()[sample.fields["frame"]].box
        assert sample.file.startswith("%2E.%2Fa%2Fb/") and (
            box is None or overlaps([sample.fields["box"]], [box]).max() > 0.5
        )


def test_bad_sources_are_named(cli, tmp_path):
    data = take_video(tmp_path / "whole.avi").read_bytes()
    (tmp_path / "cut.avi").write_bytes(data[: len(data) // 2])
    (tmp_path / "text.mp4").write_text("no video")
    video(tmp_path / "idle.avi", [shots()[0].image] * 5)
    for source, code, cause in [
        ("cut.avi", 1, "of its 2.0 s; it is cut off"),
        ("text.mp4", 2, "text.mp4: is not a video"),
        ("none.mp4", 2, "none.mp4: no such device, video or folder"),
        ("idle.avi", 1, "gave no crop"),
    ]:
        assert cause in cli("capture", "--detector", "motion", "--camera", source, "-o", "out", code=code).stderr


def test_a_region_bounds_the_search_and_boxes_stay_in_frame_coordinates(tmp_path):
    def crops(out, region):
        with Rig(
            [CameraSettings(name="top", source=str(take_video(tmp_path / "a.avi")), region=region)],
            tmp_path / out,
            detector="motion",
        ) as rig:
            rig.take("cola")
        return [(s.fields["box"], shots()[s.fields["frame"]].box) for s in Dataset.open(tmp_path / out)]

    assert np.median([overlaps([box], [true]).max() for box, true in crops("a", (100, 10, 400, 270)) if true]) > 0.7
    assert crops("b", (0, 0, 70, 270)) == []
    with pytest.raises(RetailkitError, match=r"camera top .* outside its frame of 480×270"):
        crops("c", (500, 0, 600, 100))


class SeesAll:
    """As a trained model does, it finds the handled product and a standing one."""

    classes = ("product",)

    def __init__(self):
        self._shots = iter(shots())

    def detect(self, image):
        return [Box("product", box, 0.9) for box in (next(self._shots).box, (19, 16, 80, 46)) if box]


@pytest.mark.parametrize("standing", [False, True])
def test_a_models_standing_products_are_saved_only_on_request(tmp_path, standing):
    with Rig([take_video(tmp_path / "a.avi")], tmp_path / "out", detector=SeesAll(), standing=standing) as rig:
        assert rig.take("cola").crops > 10
    assert sum(sample.fields["box"][0] == 19 for sample in Dataset.open(tmp_path / "out")) == standing


def test_a_recording_is_cropped_again_under_its_take(cli, capture, tmp_path):
    first = capture("--product", "cola", "--camera", take_video(tmp_path / "a.avi"), "-o", "t", "--record")
    before = {name: data for name, data in contents(tmp_path / "t").items() if name.endswith(".jpg")}
    assert capture("--camera", first["recording"], "-o", "t")["replaced"] == 0
    again = capture("--camera", first["recording"], "-o", "t", "--margin", 0.3)
    assert (again["take"], again["product"], again["replaced"]) == (first["take"], "cola", first["crops"])
    assert before.items() <= contents(tmp_path / "t-replaced").items() and len(Dataset.open("t")) == again["crops"]

    torn = shutil.copytree(first["recording"], tmp_path / "torn")
    (torn / "cam1.csv").write_bytes((torn / "cam1.csv").read_bytes()[:-3])
    assert capture("--camera", torn / "cam1.mjpeg", "-o", "u")["cameras"][0]["frames"] == 59
    (torn / "recording.json").write_text(json.dumps({"format": "retailkit-recording", "version": 2}))
    assert "upgrade retailkit" in cli("capture", "--detector", "motion", "--camera", torn, "-o", "u", code=2).stderr


def test_takes_are_withdrawn_and_restored_whole(cli, tmp_path):
    states = []
    for product in "cola", "milk":
        with Rig(take_video(tmp_path / "a.avi"), tmp_path / "t", detector="motion") as rig:
            states.append(rig.take(product, count=4).dataset.samples)
    assert [len(samples) for samples in states] == [4, 8]
    assert cli("capture", "--withdraw", "-o", "t", "--json").json["product"] == "milk"
    assert Dataset.open("t").samples == states[0] and not (tmp_path / "t/milk").exists()
    cli("check", "t")
    assert restore_take("t").dataset.samples == states[1]
    assert "no take to restore" in cli("capture", "--restore", "-o", "t", code=2).stderr
