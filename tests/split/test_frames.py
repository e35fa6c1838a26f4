"""Detection sets: splitting and checking them, and splitting their crops."""

import itertools
from collections import defaultdict

from retailkit import Dataset, check_dataset, read_labels
from retailkit.labels import Box, convert_labels, crop_labels
from retailkit.project.outputs import read_record, why_outdated
from retailkit.split import audit_split, split_dataset
from tests.labels.frames import COLA, MILK, PRODUCTS, decide, write_boxes, write_frames, write_walk


def subsets(split):
    found = defaultdict(set)
    for sample in Dataset.open(split):
        found[sample.file.partition("/")[0]].add(sample.file.partition("/")[2])
    return dict(found)


def packs(files):
    """A frame's name says which packs it shows."""
    return {int(file[-9:-4]) // 100 + offset for file in files for offset in range(4)}


def test_one_walk_is_cut_where_no_two_subsets_show_the_same_packs(cli, tmp_path):
    name = "IMG_{:05}.jpg"  # so that only the pictures say that it is a walk
    write_walk(tmp_path / "walk", name, range(0, 36, 2))
    result = cli("split", "walk", "-o", "s", "--json", "--workers", 1).json
    found = subsets(tmp_path / "s")
    assert result["counts"] == {subset: len(files) for subset, files in found.items()}
    assert result["counts"]["train"] >= 8 and min(result["counts"].values()) >= 2
    assert not any(packs(first) & packs(second) for first, second in itertools.combinations(found.values(), 2))
    assert "cut by time" in result["warnings"][0] and "left out" in (tmp_path / "s/report.html").read_text()
    labels = read_labels(tmp_path / "s")
    assert labels.classes == PRODUCTS and all(len(image.boxes) == 4 and image.model_labelled for image in labels.images)
    assert "cut by time" in cli("check", "s", "--workers", 1).stderr

    write_walk(tmp_path / "walk", name, range(1, 35, 6))  # frames between the first ones
    split_dataset(tmp_path / "walk", tmp_path / "s", workers=1)
    later = subsets(tmp_path / "s")
    assert later["test"] == found["test"] and later["train"] > found["train"] and not audit_split(tmp_path / "s")


def test_the_yolo_lists_of_overlapping_photos_share_no_packs(tmp_path):
    convert_labels(write_walk(tmp_path / "walk", "IMG_{:05}.jpg", range(0, 20, 2)), tmp_path / "yolo", "yolo")
    train, val = ((tmp_path / f"yolo/{subset}.list").read_text().split() for subset in ("train", "val"))
    assert len(train) >= 6 and len(val) == 2 and not packs(train) & packs(val)


def test_whole_walks_stay_together_and_a_rare_product_is_trained_on(tmp_path):
    for shelf in range(7):
        write_walk(tmp_path / "in" / f"aisle{shelf}", "frame_{:05}.jpg", (0, 9), shelf)
    write_boxes(tmp_path / "in/aisle3/frame_00000.jpg", [Box("rare", (1, 1, 40, 40))], size_wh=(200, 98))
    convert_labels(tmp_path / "in", tmp_path / "yolo", "yolo")
    result = split_dataset(tmp_path / "yolo", tmp_path / "s", workers=1)
    assert result.counts == {"train": 10, "val": 2, "test": 2} and result.classes["rare"]["train"] == 1
    assert sum(len({file.partition("/")[0] for file in files}) for files in subsets(tmp_path / "s").values()) == 7
    assert all(sample.label is None and sample.boxes for sample in result.dataset)
    assert not result.problems and not check_dataset(tmp_path / "s", workers=1).problems


def test_frames_that_all_show_the_same_packs_are_all_trained_on(tmp_path):
    result = split_dataset(write_walk(tmp_path / "in", "frame_{:05}.jpg", range(3)), tmp_path / "s", val=1, workers=1)
    assert result.counts == {"train": 3, "val": 0, "test": 0} and "no test and no val" in result.warnings[0]
    assert [problem.file for problem in result.problems] == ["val"]


def test_corrections_reach_the_split_from_either_side(tmp_path):
    frames, split = write_frames(tmp_path / "in", [f"{name}.jpg" for name in "abcdefg"]), tmp_path / "s"
    (frames / "g.xml").unlink()
    assert [problem.file for problem in split_dataset(frames, split, workers=1).problems] == ["g.jpg"]
    places = {file: f"{subset}/{file}" for subset, files in subsets(split).items() for file in files}
    decide(frames, {"a.jpg": [MILK], "b.jpg": None, "g.jpg": []})
    decide(split, {places["c.jpg"]: [COLA]})
    assert why_outdated(read_record(split)) and Dataset.open(frames).filter(file="c.jpg")[0].boxes == (COLA,)
    result = split_dataset(frames, split, workers=1)
    assert [problem.file for problem in result.removed] == ["b.jpg"] and not why_outdated(read_record(split))
    stored = {sample.file[-5:]: sample.boxes for sample in Dataset.open(split, reviewed=False)}
    assert (stored["a.jpg"], stored["c.jpg"], "b.jpg" in stored) == ((MILK,), (COLA,), False)
    assert not list(split.rglob("b.xml"))
    decide(frames, {"a.jpg": [COLA]})  # the split's file now holds the boxes of an earlier decision
    assert Dataset.open(split).filter(file=places["a.jpg"])[0].boxes == (COLA,)


def test_check_finds_overlapping_views_and_faulty_labels(cli, tmp_path):
    write_walk(tmp_path / "s/train", "IMG_{:05}.jpg", (0, 10))
    write_walk(tmp_path / "s/test", "IMG_{:05}.jpg", (2, 20))
    write_walk(tmp_path / "s/test", "other.jpg", (10,), shelf=1)  # the same boxes on other packs
    (tmp_path / "s/train/IMG_01000.xml").write_text("<annotation>")
    result = cli("check", "s", "--json", "--workers", 1, code=1).json
    assert [list(leak.values()) for leak in result["leaks"]] == [
        ["train/IMG_00000.jpg", "test/IMG_00200.jpg", "a view of the same packs as"]
    ]
    assert [problem["file"] for problem in result["problems"]] == ["train/IMG_01000.xml", "train/IMG_00000.jpg"]


def test_a_track_that_returns_keeps_its_frames_out_of_other_subsets(tmp_path):
    names = [f"frame_{100 * number:05}.jpg" for number in range(14)]
    frames = write_frames(tmp_path / "in", names, [])
    for number, name in enumerate(names):
        write_boxes(frames / name, [Box("cola", COLA.corners, track=number % 7)])
    split_dataset(frames, tmp_path / "s", workers=1)
    tracks = [{names.index(file) % 7 for file in files} for files in subsets(tmp_path / "s").values()]
    assert len(tracks) == 3 and sum(map(len, tracks)) == len(set().union(*tracks))


def test_crops_leave_unknown_packs_out_and_are_split_pack_by_pack(tmp_path):
    frames = write_walk(tmp_path / "in", "frame_{:05}.jpg", range(20), tracks=True)
    decide(frames, {"frame_00000.jpg": [MILK, COLA]})
    result = crop_labels(frames, tmp_path / "crops", workers=1)
    crops = result.dataset
    assert crops.classes == ("tea", "cola", "milk") and "unknown is no product" in result.notes[0]
    by_file = {sample.file: (sample.track, sample.confidence, sample.fields["labelled_by"]) for sample in crops}
    assert by_file["milk/frame_00000_1.jpg"] == (2, None, "review")
    assert by_file["cola/frame_00100_1.jpg"] == (1, 0.8, "detector")
    split_dataset(crops.filter(lambda sample: sample.label != "milk"), tmp_path / "s", workers=1)
    places = {(sample.track, sample.file.partition("/")[0]) for sample in Dataset.open(tmp_path / "s")}
    assert len(places) == len(dict(places)) and {subset for _, subset in places} == {"train", "val", "test"}


def test_a_crop_with_no_track_keeps_the_packs_that_it_may_show_together(tmp_path):
    frames = write_walk(tmp_path / "in", "frame_{:05}.jpg", range(12), tracks=True)
    drawn = [Box("cola", (4, 14, 44, 80)), Box("unknown", (52, 10, 98, 90))]
    write_boxes(frames / "frame_00400.jpg", drawn, model_labelled=False, size_wh=(200, 98))
    result = split_dataset(crop_labels(frames, tmp_path / "crops", workers=1).dataset, tmp_path / "s", workers=1)
    assert len({sample.file.partition("/")[0] for sample in result.dataset.filter(label="cola")}) == 1


def test_no_crop_of_a_walk_is_lost_for_being_of_a_rare_product_or_named_later(tmp_path):
    frames, split = write_walk(tmp_path / "in", "frame_{:05}.jpg", range(12), tracks=True), tmp_path / "s"
    for start, product in (2, "milk"), (5, "rice"):
        decide(frames, {f"frame_00{start}00.jpg": [Box(product, (2, 10, 48, 90), track=start)]})
        split_dataset(crop_labels(frames, tmp_path / "crops", workers=1).dataset, split, workers=1)
        assert (split / f"train/{product}/frame_00{start}00_1.jpg").exists()
    assert not audit_split(split, workers=1)
