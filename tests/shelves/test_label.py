"""`label_frames` and `predict_boxes`, with models that need no training."""

import cv2
import numpy as np
import pytest

import retailkit as rk
from retailkit.labels import Box
from retailkit.labels.boxes import overlaps
from tests.capture.samples import video
from tests.labels.frames import decide, write_boxes
from tests.match.samples import save
from tests.samples import contents
from tests.shelves.samples import HEIGHT, KNOWN, WIDTH, Outlines, aisle, by_colour, view, write_shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(write_shop(tmp_path))
    return tmp_path


def label(frames="frames", out="out", **options):
    return rk.label_frames(frames, "catalogue", out, detector=Outlines(), classifier=by_colour(), **options)


def assert_right(boxes, left):
    """Each whole pack of the view has one box, with its product or none."""
    true = view(left)[1]
    ious = overlaps([box.corners for box in true], [box.box for box in boxes])
    assert len(boxes) == len(true) and ious.max(axis=1).min() > 0.9
    assert [boxes[at].label for at in ious.argmax(axis=1)] == [b.label if b.label in KNOWN else None for b in true]


def test_every_pack_gets_its_product_and_one_track(shop):
    result = label()
    for image, left in zip(result.images, (0, 120, 240), strict=True):
        assert_right(image.boxes, left)
    assert len({box.track for image in result.images for box in image.boxes}) == 12
    assert {box.origin for box in result.images[0].boxes} == {"match", "detector"}
    stored = rk.read_labels("out")
    assert stored.classes == (*sorted(KNOWN), "unknown") and all(image.model_labelled for image in stored.images)
    assert [len(sample.boxes) for sample in result.dataset] == [8, 8, 8]
    assert len({sample.take for sample in result.dataset} - {None}) == 1
    assert (result.problems, result.detector, result.classifier) == ((), None, None) and result.sheet.is_file()
    assert {crop.label for crop in rk.crop_labels("out", "crops").dataset} == set(KNOWN)


def test_a_pack_that_is_smeared_in_one_frame_is_named_by_its_track(shop):
    image, boxes = view(120)
    left, top, right, bottom = boxes[1].corners
    image[top:bottom, left:right] = cv2.blur(image[top:bottom, left:right], (41, 1))
    save(image, shop / "frames/frame_1.png")
    [box] = [box for box in label().images[1].boxes if overlaps(box.box, boxes[1].corners) > 0.9]
    assert (box.label, box.origin) == (boxes[1].label, "track")


def test_a_pack_that_replaces_another_starts_a_track(tmp_path, monkeypatch):
    monkeypatch.chdir(write_shop(tmp_path, lefts=(0,)))
    image, boxes = view(0)
    first, other = (np.s_[box.corners[1] : box.corners[3], box.corners[0] : box.corners[2]] for box in boxes[1:3])
    image[first] = image[other]
    save(image, tmp_path / "frames/frame_1.png")
    before, after = ({box.box: box for box in image.boxes} for image in label().images)
    assert [corners for corners in before if before[corners].track != after[corners].track] == [boxes[1].corners]
    assert after[boxes[1].corners].label == boxes[2].label


def test_a_video_gives_a_frame_for_each_step_of_the_walk(shop):
    image, lefts = aisle()[0], [*range(0, 240, 8), *[240] * 70]
    result = label(video(shop / "walk.avi", [image[:, left : left + WIDTH] for left in lefts]))
    assert 3 <= len(result.images) <= 6 and {sample.fields["video"] for sample in result.dataset} == {"walk.avi"}
    products = {(box.track, box.label) for image in result.images for box in image.boxes}
    assert len(products) == len(dict(products)) <= 12


def test_an_empty_frame_gets_an_empty_label_file_and_a_bad_one_is_named(shop):
    save(np.zeros((HEIGHT, WIDTH, 3), np.uint8), shop / "frames/empty.png")
    (shop / "frames/torn.jpg").write_bytes(b"\xff\xd8\xff")
    result = label()
    assert [problem.file for problem in result.problems] == ["torn.jpg"]
    assert result.dataset.filter(file="empty.png")[0].boxes == () and not (shop / "out/torn.jpg").exists()


def test_a_killed_job_is_refused_as_input_and_then_resumes(shop):
    label(out="calm")
    calls = []

    def interrupt(done, total):
        calls.append(done)
        if len(calls) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        label(progress=interrupt)
    with pytest.raises(rk.RetailkitError, match="unfinished"):
        rk.split_dataset("out", "splits")
    label()
    visible = [{k: v for k, v in contents(shop / name).items() if k[0] != "."} for name in ("out", "calm")]
    assert visible[0] == visible[1]


def test_corrections_and_earlier_frames_outlast_another_run(shop):
    label()
    drawn = Box(KNOWN[1], (12, 35, 108, 175), origin="review")
    decide(shop / "out", {"frame_0.png": [drawn]})
    write_boxes(shop / "out/frame_1.png", [], model_labelled=False, size_wh=(WIDTH, HEIGHT))
    (shop / "frames/frame_2.png").unlink()
    assert label().corrected == 2
    assert [len(sample.boxes) for sample in rk.Dataset.open("out")] == [1, 0, 8]

    save(view(60)[0], shop / "frames/frame_0.png")
    assert "were corrected" in label().problems[0].cause
    assert rk.Dataset.open("out")[0].boxes == (drawn,)


def test_what_cannot_be_done_is_refused_before_anything_is_written(shop):
    matched = rk.match_images("catalogue", "frames", "matched").folder
    before = contents(shop)
    for options, message in [
        ({"out": "frames/out"}, "inside the input"),
        ({"out": matched}, "was made by `match`"),
        ({"min_confidence": 2}, "from 0 to 1"),
        ({"frames": "absent"}, "absent"),
    ]:
        with pytest.raises(rk.RetailkitError, match=message):
            label(**options)
    assert contents(shop) == before
    (shop / "catalogue/Unknown.png").write_bytes((shop / "frames/frame_0.png").read_bytes())
    with pytest.raises(rk.RetailkitError, match="product called unknown"):
        label()


def test_prediction_gives_boxes_counts_and_pictures(shop):
    result = rk.predict_boxes(by_colour(), "frames", Outlines(), annotated="drawn", keep_faces=True, sheet=".")
    assert_right(result.images[0].boxes, 0)
    assert result.images[0].counts == {KNOWN[0]: 2, KNOWN[1]: 2, KNOWN[2]: 3, "unknown": 1}
    assert rk.read_image("drawn/frame_0.png.jpg").shape == (HEIGHT, WIDTH, 3) and result.sheet.is_file()
    [forced] = rk.predict_boxes(by_colour(), "frames/frame_0.png", Outlines(), min_confidence=0).images
    assert all(box.label for box in forced.boxes)


def test_a_track_stays_one_pack_when_a_corrected_frame_is_kept(shop):
    label()
    [_, second, _] = rk.Dataset.open("out")
    decide(shop / "out", {second.file: second.boxes})
    (shop / "frames/frame_0.png").unlink()
    label()
    places = {}
    for left, frame in zip((0, 120, 240), rk.Dataset.open("out"), strict=True):
        for box in frame.boxes:
            places.setdefault(box.track, set()).add((box.corners[0] + left, box.corners[1]))
    assert len(places) == 12 and all(len(each) == 1 for each in places.values())
