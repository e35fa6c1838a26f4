"""The open-vocabulary detector itself, on short parts of real clips."""

import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from retailkit import RetailkitError
from retailkit.capture import Rig, capture_source_photos
from retailkit.data import Dataset, read_image
from retailkit.detect import open_detector, prelabel
from retailkit.detect.open_vocabulary import DEFAULT_MODEL
from retailkit.imaging.images import encode_image
from retailkit.labels import read_labels
from retailkit.labels.boxes import overlaps
from tests.capture.samples import clip, true_box
from tests.match.samples import save
from tests.samples import difference

TUB = 170  # the first frame that is used of that clip


@pytest.fixture(scope="module")
def desk(shared, tmp_path_factory):
    """A folder of frames. The tests share them, so that the detector's answers come from its cache."""
    folder = tmp_path_factory.mktemp("frames") / "desk"
    for number, frame in enumerate(clip(shared / "video/tub.mp4", TUB, TUB + 51)):
        save(frame, folder / f"{number:02}.bmp")
    return folder


def test_the_handled_tub_is_one_track_and_the_mug_is_left(open_vocabulary, shared, desk, tmp_path):
    with Rig(desk, tmp_path / "t", detector=open_vocabulary, frames=True) as rig:
        result = rig.take("tub")
        before = result.dataset.samples
        assert rig.take("tub").crops == result.crops > 10 and not result.warnings
    crops = Dataset.open(tmp_path / "t")
    assert {(crop.fields["track"], crop.fields["video"]) for crop in crops} == {(1, "desk")}
    assert all(overlaps(crop.box, true_box(shared, "tub", TUB + crop.fields["frame"])) > 0.7 for crop in crops)
    assert sum(crop.fields["frame"] % 10 != 0 for crop in crops) > 8  # between the key frames
    assert crops.samples == before
    frames = [image for image in read_labels(tmp_path / "t-frames").images if image.boxes]
    assert frames and all(image.model_labelled and len(image.boxes) == 1 for image in frames)


def test_live_cameras_are_recorded_and_cropped_afterwards(open_vocabulary, shared, camera, tmp_path):
    frames = [encode_image(frame) for frame in clip(shared / "video/flask.mp4", 50, 90)]
    with Rig([camera(frames=[*frames, *frames[::-1]]).address], tmp_path / "t", detector=open_vocabulary) as rig:
        result = rig.take("flask", seconds=1.5)
    crops = Dataset.open(tmp_path / "t")
    assert not (result.recording / "uncropped").exists()
    assert len(crops) == result.crops > 5 and result.cameras[0].dropped == 0 and "video" not in crops[0].fields
    with Rig([result.recording], tmp_path / "t", detector=open_vocabulary) as rig:
        assert rig.take().replaced == 0
    assert Dataset.open(tmp_path / "t").samples == crops.samples


def test_faces_are_obscured_in_every_frame_and_no_recording_is_left(open_vocabulary, shared, camera, tmp_path):
    import matplotlib

    portrait = read_image(Path(matplotlib.get_data_path(), "sample_data/grace_hopper.jpg"))
    frames, face = clip(shared / "video/flask.mp4", 110, 140), np.s_[55:115, 75:125]
    for frame in frames:
        frame[:234, :200] = cv2.resize(portrait, (200, 234), interpolation=cv2.INTER_AREA)
    jpegs = [encode_image(frame) for frame in frames]
    seen = set()
    address, options = camera(frames=[*jpegs, *jpegs[::-1]]).address, {"frames": True, "margin": 1}
    with Rig([address], tmp_path / "t", detector=open_vocabulary, obscure_faces=True, **options) as rig:
        result = rig.take("flask", seconds=1.2, _watch=lambda _: seen.update(map(str, tmp_path.rglob("*"))))
    assert result.crops and result.recording is None
    assert not [path for path in seen if "mjpeg" in path or "recordings" in path]  # so a kill leaves none either
    saved = Dataset.open(tmp_path / "t-frames")
    detail = [np.abs(np.diff(image[face].astype(int), axis=0)).mean() for image in (frames[0], *map(saved.read, saved))]
    assert len(detail) > 1 and max(detail[1:]) < 0.3 * detail[0]
    assert difference(saved.read(saved[0])[200:234, :200], frames[0][200:234, :200]).mean() < 5
    with pytest.raises(RetailkitError, match="keeps every face"):
        Rig([address], tmp_path / "t", obscure_faces=True, record=True)


def test_source_photos_are_sharp_and_tight(open_vocabulary, shared, desk, tmp_path):
    walk, source = shutil.copytree(desk, tmp_path / "walk"), tmp_path / "source"
    for file in sorted(walk.iterdir())[1::4]:
        save(cv2.blur(read_image(file), (15, 1)), file)
    save(read_image(walk / "00.bmp"), source / "Tub/mine.jpg")
    result = capture_source_photos(walk, "tub", source, count=10, detector=open_vocabulary)
    assert 5 <= len(result.files) <= 10 and len(result.dataset) == len(result.files) + 1
    for file in result.files:
        number = int(file[-10:-4])
        left, top, right, bottom = true_box(shared, "tub", TUB + number)
        assert file.startswith("Tub/") and number % 4 != 1
        assert read_image(source / file).shape[:2] == pytest.approx((bottom - top, right - left), rel=0.3)


def test_prelabel_boxes_the_held_product(open_vocabulary, shared, desk, tmp_path):
    for number in 10, 20:
        save(read_image(desk / f"{number}.bmp"), tmp_path / f"frames/{TUB + number}.png")
    prelabel(open_vocabulary, tmp_path / "frames", tmp_path / "out")
    images = read_labels(tmp_path / "out").images
    assert len(images) == 2
    for image in images:
        [box] = image.boxes
        assert image.model_labelled and overlaps(box.corners, true_box(shared, "tub", int(image.file[:3]))) > 0.7


def test_with_no_network_the_error_says_how_to_get_a_model(spawn, tmp_path):
    pytest.importorskip("transformers")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    process = spawn("detector", "prelabel", "--detector", "open", ".", "-o", "out", env=offline)
    assert "hf download google/owlvit-base-patch32" in process.communicate()[1] and process.returncode == 2


def test_what_is_no_open_vocabulary_model_is_named(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/config.json").write_text('{"model_type": "bert"}')
    for given, prompts, cause in [
        ("runs", (), "runs: is a bert model"),
        ("runs/detectr", (), "no such model"),
        ("a.onnx", ["tin"], "are for the open-vocabulary detector"),
        ("open", [" "], "a prompt is empty"),
    ]:
        with pytest.raises(RetailkitError, match=cause):
            open_detector(given, prompts=prompts)


def test_an_owlv2_model_is_read_from_a_folder(open_vocabulary, tmp_path):
    import transformers

    tiny = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Owlv2Config(text_config=tiny, vision_config=tiny | {"image_size": 64}, projection_dim=32)
    transformers.Owlv2ForObjectDetection(config).save_pretrained(tmp_path)
    transformers.CLIPTokenizer.from_pretrained(DEFAULT_MODEL).save_pretrained(tmp_path)
    detector = open_detector(tmp_path, prompts=["tin", "a photo of tea"])
    corners, scores = detector._network.run(np.zeros((30, 50, 3), np.uint8))
    assert scores.shape == (16, 7) and (corners <= (50, 30, 50, 30)).all()
    assert detector.identity != open_vocabulary.identity
