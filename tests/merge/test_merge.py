import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from retailkit import Dataset, Project, RetailkitError, build_project, merge_project, split_dataset
from retailkit.capture import withdraw_take
from retailkit.data import DatasetWriter
from retailkit.data.decisions import Decisions
from retailkit.data.opening import open_part
from retailkit.imaging.images import encode_image
from retailkit.pipeline import merge_products, rename_product, retire_products
from retailkit.split import audit_split
from tests.match.samples import save
from tests.samples import contents, photo
from tests.split.samples import add_take, crop, places


def project(root, rows, takes=(), split=True):
    """`takes` has each product's takes, as letters."""
    Project.create(root)
    (root / "products.csv").write_text(f"name,barcode\n{rows}\n")
    for label, names in dict(takes).items():
        for take in names:
            add_take(root / "target", label, take, each=2, difficulties=["easy"])
    if takes and split:
        split_dataset(root / "target", root / "splits", test=2, val=2)
    return root


def decide(root, name, **values):
    sample = next(sample for sample in Dataset.open(root / "target", reviewed=False) if name in sample.file)
    Decisions(root / "target").add({"hash": sample.hash, "file": sample.file, **values})


def hashes(folder):
    return {sample.hash for sample in Dataset.open(folder)}


def labels(root):
    return {sample.file.rpartition("/")[2][:3]: sample.label for sample in Dataset.open(root / "target")}


def merged_twice(theirs, ours, **options):
    """The first result. The other project stays as it is, and so does this one in the second run."""
    other = contents(theirs)
    result = merge_project(theirs, ours, **options)
    once = contents(ours)
    again = merge_project(theirs, ours)
    assert result.is_done and not (again.conflicts or again.problems or again.crops or again.decisions)
    assert contents(ours) == once and contents(theirs) == other
    return result


def test_products_records_decisions_and_subsets_come_along(tmp_path, cli):
    ours = project(tmp_path / "ours", "cola,111\nmilk,", {"cola": "abc"})
    theirs = project(tmp_path / "theirs", "tea,333\nMilk,222\ncola,111", {"cola": "def", "tea": "ghi", "Milk": "j"})
    save(photo(), theirs / "source/Milk/front.png")
    decide(theirs, "j-0", label="tea")
    decide(theirs, "j-1", rejected=True, dismissed="junk")
    withdraw_take(add_take(theirs / "target", "tea", "k", each=1))
    split_dataset(theirs / "target", theirs / "splits")
    wanted = places(ours / "splits") | places(theirs / "splits")
    shown = cli("merge", theirs, "-o", ours, "--dry-run", "--json").json
    assert (shown["is_done"], shown["products"], shown["photos"], shown["crops"]) == (False, 1, 1, 17)

    merged_twice(theirs, ours)
    assert [(p.name, p.barcode) for p in Project.open(ours).products()] == [
        ("cola", "111"),
        ("milk", "222"),
        ("tea", "333"),
    ]
    assert places(ours / "splits") == wanted and (ours / "source/milk/front.png").is_file()
    crops = Dataset.open(ours / "target")
    assert labels(ours)["j-0"] == "tea" and [s.review.dismissed for s in crops.rejected] == [{"junk"}]
    assert [(s.camera, s.time_s, s.barcode) for s in crops.filter(take="d")] == [
        ("cam0", 0, "111"),
        ("cam1", 0.25, "111"),
    ]
    assert len(Dataset.open(ours / "target-withdrawn")) == 3 and build_project(ours).steps == ()
    assert withdraw_take(ours / "target").take == "c" and merge_project(theirs, ours).crops == 0


@pytest.mark.parametrize("prefer", ["ours", "theirs"])
def test_conflicts_are_shown_before_anything_changes(tmp_path, prefer):
    ours = project(tmp_path / "ours", "cola,111\nmilk,222", {"cola": "ab"}, split=False)
    theirs = project(tmp_path / "theirs", "Coke,111\nmilk,999", {"Coke": "a", "milk": "bc"}, split=False)
    decide(ours, "a-0", difficulty="hard")
    decide(theirs, "a-0", difficulty="medium")
    before = contents(ours)
    result = merge_project(theirs, ours)
    assert not result.is_done and "5 conflicts" in str(result.problems[0]) and contents(ours) == before
    assert "The barcode 111: 'cola' here, 'Coke' there" in map(str, result.conflicts)

    merged_twice(theirs, ours, prefer=prefer)
    cola = "cola" if prefer == "ours" else "Coke"
    assert Project.open(ours).classes() == (cola, "milk", "milk (999)")
    assert (labels(ours)["b-0"], labels(ours)["c-0"]) == ("cola" if prefer == "ours" else "milk (999)", "milk (999)")
    assert Dataset.open(ours / "target")[0].review.difficulty == ("hard" if prefer == "ours" else "medium")


@pytest.mark.parametrize("shared", ["image", "take", "view"])
@pytest.mark.parametrize("tester", ["ours", "theirs"])
def test_a_test_image_of_either_stays_out_of_train(tmp_path, shared, tester):
    testing = project(tmp_path / "testing", "cola,111", {"cola": "abc"})
    tested = Dataset.open(testing / "splits/test")
    training = project(tmp_path / "training", "cola,111", {"cola": "def"})
    images = {"take": encode_image(crop("other")), "image": tested.path(tested[0]).read_bytes()}
    images["view"] = encode_image(np.roll(tested.read(tested[0]), 3, axis=1))
    with DatasetWriter(training / "target", "capture") as writer:
        writer.add("cola/leak.jpg", "cola", images[shared], {"take": tested[0].take if shared == "take" else "z"})
    split_dataset(training / "target", training / "splits")
    assert places(training / "splits")["leak.jpg"] == "train"
    ours, theirs = (testing, training) if tester == "ours" else (training, testing)
    wanted = hashes(ours / "splits/test") | hashes(theirs / "splits/test")

    assert len(merged_twice(theirs, ours, prefer="ours").conflicts) == 1
    assert hashes(ours / "splits/test") == wanted and len(Dataset.open(ours / "splits/train")) == 4
    assert audit_split(ours / "splits") == []


def test_no_job_trains_on_a_merge_that_was_cut_short(tmp_path, monkeypatch):
    ours, theirs = (project(tmp_path / takes, "cola,111", {"cola": takes}) for takes in ("abc", "def"))
    wanted = places(ours / "splits") | places(theirs / "splits")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("retailkit.merge.project_merging.split_dataset", lambda **_: 1 / 0)
        merge_project(theirs, ours)
    with pytest.raises(RetailkitError, match="unfinished"):
        open_part(ours / "splits", "train")
    merged_twice(theirs, ours)
    assert places(ours / "splits") == wanted


def test_namesakes_and_folders_that_were_copied_by_hand(tmp_path):
    ours, theirs = (
        project(tmp_path / "ours", "cola,111"),
        project(tmp_path / "theirs", "cola,111", {"cola": "a"}, False),
    )
    shutil.copytree(theirs / "target/cola", ours / "target/cola")
    for root, frames in (ours, 2), (theirs, 3):
        for frame in range(frames):
            save(crop((root.name, frame)), root / f"target/cola/frame_{frame}.jpg")
    result = merged_twice(theirs, ours)
    takes = [sample.take for sample in Dataset.open(ours / "target")]
    assert (result.crops, result.records) == (3, 2) and sorted(map(takes.count, set(takes))) == [2, 2, 3]


def test_renamed_retired_and_merged_products_are_followed(tmp_path):
    ours = project(tmp_path / "ours", "cola,\nmilk,", {"cola": "a"}, split=False)
    takes = {"cola": "b", "milk": "c", "tea": "d", "chai": "e", "jam": "f", "nuts": "g"}
    theirs = project(tmp_path / "theirs", "cola,\nmilk,\nchai,\ntea,\njam,", takes, split=False)
    rename_product("cola", "Cola Zero", ours), retire_products("milk", ours)
    rename_product("tea", "Green tea", theirs), merge_products("chai", "tea", theirs), retire_products("jam", theirs)
    merged_twice(theirs, ours)
    assert Project.open(ours).classes() == ("Cola Zero", "Green tea", "nuts")
    assert {name[0]: label for name, label in labels(ours).items()} == {
        "a": "Cola Zero",
        "b": "Cola Zero",
        "d": "Green tea",
        "e": "Green tea",
        "g": "nuts",
    }
    assert len(Dataset.open(ours / "target").retired) == 4


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_project_of_an_earlier_release_comes_whole(tmp_path, release):
    with tarfile.open(Path(__file__).parents[1] / f"compatibility/{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    theirs, ours = tmp_path / "shop", project(tmp_path / "ours", "tea,")
    merged_twice(theirs, ours)

    def described(root):
        crops = Dataset.open(root / "target")
        return [(s.file, s.label, s.take, s.review) for s in (*crops, *crops.rejected)]

    assert described(ours) == described(theirs) and any(
        review.difficulty or review.rejected for *_, review in described(ours)
    )
    assert places(theirs / "splits").items() <= places(ours / "splits").items()


def test_what_is_no_other_project_is_refused(tmp_path):
    ours = project(tmp_path / "ours", "cola,")
    for other, cause in (ours, "is this very project"), (ours / "target", "is no project"):
        with pytest.raises(RetailkitError, match=cause):
            merge_project(other, ours)


def test_a_test_crop_that_is_one_of_their_source_photos_leaves_and_is_named(tmp_path):
    ours = project(tmp_path / "ours", "cola,", {"cola": "abc"})
    theirs = project(tmp_path / "theirs", "cola,", {"cola": "def"})
    tested = next((ours / "splits/test").rglob("*.jpg"))
    (theirs / "source/cola").mkdir()
    shutil.copy(tested, theirs / "source/cola/front.jpg")
    notes = merge_project(theirs, ours).notes
    assert tested.name not in places(ours / "splits") and (ours / "source/cola/front.jpg").is_file()
    assert any(tested.name in note and "the same file as source/cola/front.jpg" in note for note in notes)
