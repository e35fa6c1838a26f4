from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retailkit import Dataset, RetailkitError
from retailkit.detect import evaluate_detector, prelabel
from retailkit.labels import Box, read_labels
from retailkit.measure.takes import choose_validation
from tests.labels.frames import write_frames
from tests.labels.samples import MILK, make, plain, xml


class Scripted:
    """A user's own detector, which gives the next list of boxes for each image."""

    def __init__(self, classes, *answers):
        self.classes, self._answers = classes, iter(answers)

    def detect(self, image):
        return next(self._answers)


def test_map_by_hand(tmp_path):
    make(tmp_path, {"a.jpg": None, "a.xml": xml(*MILK, ("cola", (100, 0, 200, 100)))})
    right, wrong, loose = (20, 30, 80, 70), (0, 0, 9, 9), (100, 0, 172, 100)
    boxes = [
        Box("product", corners, score) for corners, score in ((right, 0.9), (wrong, 0.8), (loose, 0.7), (right, 0.6))
    ]
    result = evaluate_detector(Scripted(["product"], boxes), tmp_path)
    # Precision 1 up to half recall, then 2/3; but the loose box counts at only five of the ten thresholds.
    assert (result.map50, result.map50_95) == pytest.approx((5 / 6, (5 / 6 + 1 / 2) / 2), abs=0.01)
    confident = evaluate_detector(Scripted(["product"], boxes), tmp_path, min_confidence=0.75).packs
    assert (result.packs.precision, result.packs.recall, confident.recall, result.named) == (0.5, 1, 0.5, None)
    named = evaluate_detector(Scripted(["milk", "cola"], [Box("milk", right, 0.9), Box("milk", loose, 0.5)]), tmp_path)
    assert [row["map50"] for row in named.classes.values()] == pytest.approx([0, 1], abs=0.01)
    with pytest.raises(RetailkitError, match="knows cat, dog"):
        evaluate_detector(Scripted(["cat", "dog"]), tmp_path)


def test_predicted_labels_are_scored_with_and_without_their_products(cli, tmp_path):
    places = [(left, 0, left + 20, 40) for left in range(0, 160, 25)]
    true, predicted = "cola cola milk milk unknown unknown", "cola milk unknown - cola unknown tea"
    for folder, names in ("true", true), ("predicted", predicted):
        boxes = [Box(name, place) for name, place in zip(names.split(), places, strict=False) if name != "-"]
        write_frames(tmp_path / folder, [f"{folder}.jpg"], boxes)  # one picture under two names
    result = cli("evaluate", "predicted", "true", "--json").json
    counts = {kind: [result[kind][key] for key in ("true", "predicted", "right")] for kind in ("packs", "named")}
    assert counts == {"packs": [6, 6, 5], "named": [4, 3, 1]}  # the cola on an unknown pack is not counted
    assert (result["named"]["precision"], result["named"]["recall"]) == pytest.approx((1 / 3, 1 / 4))
    by_product = {name: row["map50"] for name, row in result["classes"].items()}
    assert by_product == pytest.approx({"cola": 0.5, "milk": 0}, abs=0.01)
    assert "83.3%" in cli("detector", "evaluate", "predicted", "true").stdout


def test_frames_that_do_not_pair_are_reported_and_not_scored(tmp_path):
    true = write_frames(tmp_path / "true", ["a.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg"])
    predicted = write_frames(tmp_path / "predicted", ["a.jpg", "b.jpg"])
    Image.open(predicted / "a.jpg").save(predicted / "a.jpg", quality=70)
    (predicted / "b.jpg").unlink()  # its label file alone serves
    Image.open(true / "c.jpg").rotate(180).save(predicted / "c.jpg")
    Image.open(true / "d.jpg").resize((80, 60)).save(predicted / "d.jpg")
    result = evaluate_detector(predicted, true)
    assert (result.images, result.packs.recall, result.named.precision) == (2, 1, 1)
    causes = {problem.file: problem.cause for problem in result.problems}
    assert "another picture" in causes["c.jpg"] and "another size" in causes["d.jpg"] and "no frame" in causes["e.jpg"]


def test_prelabel_lists_the_least_certain_first_and_keeps_corrections(tmp_path):
    make(tmp_path / "in", {"a.jpg": None, "b.jpg": None, "c.jpg": None, "d.jpg": b"no image"})
    answers = [Box("milk", MILK[0][1], 0.9)], [], [Box("milk", MILK[0][1], 0.95), Box("milk", (0, 0, 9, 9), 0.4)]
    result = prelabel(Scripted(["milk"], *answers), tmp_path / "in", tmp_path / "out")
    assert result.order.read_text().split() == ["b.jpg", "c.jpg", "a.jpg"]
    assert [problem.file for problem in result.problems] == ["d.jpg"]
    labels = read_labels(tmp_path / "out")
    assert plain(labels.images[0]) == MILK and not labels.problems and not labels.images[0].verified
    make(tmp_path / "out", {"b.xml": xml(*MILK)})
    again = prelabel(Scripted(["milk"], *answers), tmp_path / "in", tmp_path / "out")
    assert plain(read_labels(tmp_path / "out").images[1]) == MILK
    assert [Path(problem.file).name for problem in again.problems] == ["d.jpg", "b.xml"]


def test_prelabel_takes_a_filtered_dataset_and_lists_the_copies_by_their_names(tmp_path):
    frames = Dataset.open(make(tmp_path / "in", {"a.jpg": None, "b.bmp": None})).filter(file="b.bmp")
    result = prelabel(Scripted(["milk"], []), frames, tmp_path / "out")
    assert result.order.read_text().split() == [sample.file for sample in result.dataset] == ["b.jpg"]


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=30), min_size=1, max_size=6), st.integers(0, 9))
def test_no_take_is_on_both_sides_without_a_warning(boxed, seed):
    boxed = [[True, True, *boxed[0]], *boxed[1:]]
    takes = [[f"{take}/{frame}" for frame in range(len(frames))] for take, frames in enumerate(boxed)]
    has_boxes = {
        file: flag for files, flags in zip(takes, boxed, strict=True) for file, flag in zip(files, flags, strict=True)
    }
    train, val, warning = choose_validation(takes, has_boxes, 0.15, seed)
    assert any(map(has_boxes.get, train)) and any(map(has_boxes.get, val)) and not set(train) & set(val)
    assert bool({file[0] for file in train} & {file[0] for file in val}) == bool(warning) == (sum(map(any, boxed)) == 1)
