import pickle
import shutil
from dataclasses import replace

import pytest

from retailkit import Dataset, read_labels
from retailkit.data.opening import open_input
from retailkit.labels import Box, convert_labels
from retailkit.labels.frames import FrameLabels
from tests.labels.frames import COLA, MILK, UNKNOWN, decide, write_boxes, write_frames


@pytest.fixture
def frames(tmp_path):
    return write_frames(tmp_path / "frames", ["a.jpg", "b.jpg", "c.jpg"])


def boxes_in(folder):
    """Every way of reading must agree."""
    found = {sample.file: sample.boxes for sample in Dataset.open(folder)}
    assert found == {image.file: image.boxes if image.label_file else None for image in read_labels(folder).images}
    assert found == {sample.file: pickle.loads(pickle.dumps(sample)).boxes for sample in open_input(folder)}
    return found


def test_a_sample_has_the_boxes_of_its_label_file_in_any_format(frames, source, tmp_path):
    write_boxes(frames / "b.jpg", [])
    (frames / "c.xml").unlink()
    assert boxes_in(frames) == {"a.jpg": (COLA, UNKNOWN), "b.jpg": (), "c.jpg": None}
    convert_labels(frames, tmp_path / "coco", "coco")
    assert [box.corners for box in boxes_in(tmp_path / "coco")["a.jpg"]] == [COLA.corners, UNKNOWN.corners]
    assert Dataset.open(source)[0].boxes is None


def test_a_step_on_several_frames_applies_and_is_undone_whole(frames):
    (frames / "b.xml").unlink()
    decisions = decide(frames, {"a.jpg": [COLA, MILK], "b.jpg": [], "c.jpg": None})
    assert boxes_in(frames) == {"a.jpg": (COLA, MILK), "b.jpg": ()}
    labels = read_labels(frames)
    assert "milk" in labels.classes and not labels.problems
    assert [(image.sound, image.model_labelled) for image in labels.images] == [(True, True), (True, False)]
    assert Dataset.open(frames, reviewed=False)[0].boxes == (COLA, UNKNOWN)
    decisions.undo()
    assert boxes_in(frames) == {"a.jpg": (COLA, UNKNOWN), "b.jpg": None, "c.jpg": (COLA, UNKNOWN)}


def test_the_later_of_a_decision_and_an_edit_holds(frames, tmp_path):
    edited = Box("tea", (1, 2, 30, 40))
    write_boxes(frames / "a.jpg", [COLA], model_labelled=False)
    decide(frames, {"a.jpg": [MILK], "b.jpg": [MILK], "c.jpg": [MILK]})
    write_boxes(frames / "b.jpg", [edited])  # `label` has run again
    write_boxes(frames / "c.jpg", [edited], model_labelled=False)  # saved by labelImg
    copy = shutil.copytree(frames, tmp_path / "copy", copy_function=shutil.copy)  # which renews every file's time
    assert boxes_in(frames) == boxes_in(copy) == {"a.jpg": (MILK,), "b.jpg": (MILK,), "c.jpg": (edited,)}
    assert "c.jpg were edited after their review" in read_labels(frames).notes[0]
    decide(frames, {"c.jpg": [COLA]})
    assert boxes_in(frames)["c.jpg"] == (COLA,) and not read_labels(frames).notes


def test_a_review_sees_an_edit_that_was_made_while_it_ran(frames):
    dataset = open_input(frames)
    labels = FrameLabels(frames, dataset.decisions)
    write_boxes(frames / "a.jpg", [COLA], model_labelled=False)
    dataset.decisions.add(labels.decision(dataset[0], [MILK]))
    assert labels.of(dataset[0]).boxes == boxes_in(frames)["a.jpg"] == (MILK,)
    write_boxes(frames / "a.jpg", [UNKNOWN], model_labelled=False)
    assert labels.refresh() and labels.of(dataset[0]).boxes == (UNKNOWN,)


@pytest.mark.parametrize(
    "change", [{"label": " "}, {"corners": (5, 5, 5, 9)}, {"corners": (0, 0, 9, "9")}, {"track": "x"}]
)
def test_a_senseless_box_is_not_recorded(frames, change):
    with pytest.raises(ValueError, match="a box needs"):
        decide(frames, {"a.jpg": [replace(COLA, **change)]})
    assert boxes_in(frames)["a.jpg"] == (COLA, UNKNOWN)
