import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retailkit import RetailkitError
from retailkit._core.hashing import file_hash
from retailkit.capture import restore_take, withdraw_take
from retailkit.data import Dataset, DatasetWriter, read_image
from retailkit.data.decisions import Decisions
from retailkit.imaging.images import encode_image
from retailkit.labels import read_labels
from retailkit.split import audit_split, split_dataset
from tests.labels.samples import MILK, ROW, make, plain, xml
from tests.review.samples import review
from tests.samples import contents, summary_of, wait_for
from tests.split.samples import add_take, crop, places

COUNTS = ["--train", 16, "--val", 5, "--test", 3]


@pytest.fixture
def target(tmp_path):
    for label in "milk", "cola":
        for take in range(4):
            add_take(tmp_path / "target", label, f"{label}{take}", 3)
    return tmp_path / "target"


def sides_by_take(split):
    sides = {}
    for name, part in places(split).items():
        sides.setdefault(name.split("-")[0], set()).add(part.split("/")[0])
    return sides


def test_counts_takes_and_names(cli, target, tmp_path):
    before = contents(target)
    result = cli("split", target, "-o", "s", *COUNTS, "--json").json
    assert (
        result["counts"]
        == Counter(places("s").values())
        == {"train": 32, "val": 10, "test/easy": 6, "test/medium": 6, "test/hard": 6}
    )
    assert all(len(sides) == 1 for sides in sides_by_take("s").values())
    assert all(name.endswith(f"{part[5:]}.jpg") for name, part in places("s").items() if part.startswith("test"))
    hard = Dataset.open("s/test/hard")
    assert hard.classes == ("milk", "cola") and {"take", "blur_px", "difficulty"} <= hard.samples[0].fields.keys()
    assert contents(target) == before
    assert "no leaks" in cli("check", "s").stdout
    first = contents(tmp_path / "s")
    cli("split", target, "-o", "s", *COUNTS)
    assert contents(tmp_path / "s") == first


def test_editing_an_image_of_a_split_leaves_the_crop_unless_links_were_asked_for(cli, target):
    def shared_files():
        return sum(path.stat().st_nlink > 1 for path in target.rglob("*.jpg"))

    before = contents(target)
    cli("split", target, "-o", "s", *COUNTS)
    assert shared_files() == 0
    cli("split", target, "-o", "linked", *COUNTS, "--link")
    assert shared_files() == len(places("linked"))
    cli("split", target, "-o", "linked", *COUNTS)
    for folder in "s", "linked":
        next(Path(folder, "train/cola").iterdir()).write_bytes(encode_image(crop("retouched")))
    assert shared_files() == 0 and contents(target) == before


def test_a_count_that_cannot_be_met_is_reported_and_not_filled(cli, tmp_path):
    for take in "abc":
        add_take(tmp_path / "t", "cola", take, 4, ["easy", "medium"])
    result = cli("split", "t", "-o", "s", "--test", 2, "--json", code=1).json
    assert [(p["file"], p["cause"][:48]) for p in result["problems"]] == [
        ("cola", "test/hard has 0 of 2; record a take that shakes ")
    ]
    assert not (tmp_path / "s/test/hard").exists()
    assert "in the proportion 620:30:3×50" in cli("split", "t", "-o", "small").stderr


def test_one_take_is_cut_by_time_with_a_gap_and_a_warning(cli, tmp_path):
    add_take(tmp_path / "t", "cola", "a", 40)
    assert "cut by time, with gaps" in cli("split", "t", "-o", "s").stderr
    times = [[sample.fields["time"] for sample in Dataset.open(f"s/{side}")] for side in ("train", "val", "test")]
    assert all(np.abs(np.subtract.outer(times[a], times[a - 1])).min() > 1 for a in range(3))
    assert set(places("s").values()) == {"train", "val", "test/easy", "test/medium", "test/hard"}
    cli("check", "s")
    before = places("s")
    assert "cut by time" in cli("split", "t", "-o", "s").stderr and places("s") == before


def test_the_papers_protocol_leaks_and_check_shows_it(cli, target):
    assert "drawn at random" in cli("split", target, "-o", "s", *COUNTS, "--protocol", "paper").stderr
    result = cli("check", "s", "--json", code=1).json
    assert "same take" in result["leaks"][0]["cause"] and read_image(result["sheet"]).size
    assert "is frozen" in cli("split", target, "-o", "s", "--protocol", "takes", code=2).stderr


@settings(max_examples=4)
@given(
    st.lists(
        st.tuples(st.sampled_from(["cola", "milk", "withdraw", "restore"]), st.integers(1, 5)), min_size=4, max_size=6
    )
)
def test_whatever_comes_later_nothing_moves_and_nothing_leaks(tmp_path_factory, steps):
    root, ever = tmp_path_factory.mktemp("growing"), {}
    for take in "abc":
        add_take(root / "t", "tea", take, 2)
    withdrawn = 0
    for number, (step, each) in enumerate(steps):
        if step == "withdraw" and withdrawn == 0:
            withdrawn += bool(withdraw_take(root / "t"))
        elif step == "restore" and withdrawn:
            withdrawn -= bool(restore_take(root / "t"))
        elif step in ("cola", "milk"):
            add_take(root / "t", step, f"{step}{number}", each)
        split_dataset(root / "t", root / "s", test=each if number % 2 else None, seed=number)
        now, there = places(root / "s"), {path.name for path in root.glob("t/*/*.jpg")}
        assert all(ever.setdefault(name, part) == part for name, part in now.items())
        assert now.keys() == ever.keys() & there
        assert audit_split(root / "s") == []


def test_reviews_and_withdrawals_remove_and_log_but_never_move(cli, target, tmp_path):
    cli("split", target, "-o", "s", *COUNTS)
    before = places("s")
    rejected, harder, relabelled = sorted(
        name for name, part in before.items() if part == "test/easy" and "cola" in name
    )
    decisions = Decisions(target)
    for name, change in (
        (rejected, {"rejected": True}),
        (harder, {"difficulty": "hard"}),
        (relabelled, {"label": "milk"}),
    ):
        decisions.add({"hash": file_hash(target / "cola" / name), **change})
    deleted = next(name for name, part in before.items() if part == "val" and "milk" in name)
    (target / "milk" / deleted).unlink()
    removed = cli("split", target, "-o", "s", "--json").json["removed"]
    assert {Path(item["file"]).name: item["cause"][:9] for item in removed} == {
        rejected: "rejected ",
        deleted: "withdrawn",
    }
    after = places("s")
    assert (
        rejected not in after and after[harder] == "test/hard" and (tmp_path / "s/test/easy/milk" / relabelled).exists()
    )
    assert {name for name, part in after.items() if "test" in part} == {
        name for name, part in before.items() if "test" in part
    } - {rejected}
    assert (tmp_path / "s-removed/milk" / deleted).exists() and rejected in (tmp_path / "s/report.html").read_text()


def test_a_later_take_that_repeats_a_test_view_is_left_out(cli, target):
    cli("split", target, "-o", "s", "--test", 3)
    tested = Dataset.open("s/test/easy")
    add_take(target, "cola", "late")
    with DatasetWriter(target, "capture") as writer:
        writer.add(
            "cola/late-again.jpg", "cola", encode_image(np.roll(tested.read(tested.samples[0]), 5, 1)), {"take": "late"}
        )
    assert "left out 1 image for repeating" in cli("split", target, "-o", "s").stderr
    assert [part for name, part in places("s").items() if name.startswith("late")] == ["train"] * 12


def test_copies_stay_together_with_no_manifest_and_separate_photos_do_not(cli, shared, tmp_path):
    changes = {
        "same": lambda image: image,
        "shifted": lambda image: image[12:, 9:],
        "blurred": lambda image: cv2.blur(image, (45, 1)),
        "worse": lambda image: cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 25])[1], 1),
    }
    (tmp_path / "t/juice").mkdir(parents=True)
    for number, path in enumerate(sorted(shared.glob("cartons/store/Tropicana-Apple-Juice/*"))[:20]):
        for name, change in changes.items():
            cv2.imwrite(f"t/juice/{number}-{name}.jpg", change(cv2.imread(str(path))))
    cli("split", "t", "-o", "s")
    sides = sides_by_take("s")
    assert all(len(found) == 1 for found in sides.values()) and set().union(*sides.values()) == {"train", "val", "test"}


def test_synthetic_images_stay_with_their_original(cli, tmp_path):
    (tmp_path / "all/O/cola").mkdir(parents=True)
    for number in range(12):
        (tmp_path / f"all/O/cola/{number}-.jpg").write_bytes(encode_image(crop(number)))
    cli("synth", "all/O", "-o", "all", "--level", "M", "--level", "H")
    cli("split", "all", "-o", "s", "--thirds")
    sides = {}
    for sample in Dataset.open("s"):
        sides.setdefault(Path(sample.file).name, set()).add(sample.file.split("/")[0])
    assert all(len(found) == 1 for found in sides.values()) and len(set().union(*sides.values())) == 3


def test_a_killed_split_is_finished_to_the_same_result(cli, spawn, target, tmp_path):
    process = spawn("split", target, "-o", "killed", *COUNTS)
    wait_for(lambda: (tmp_path / "killed/train").exists())
    process.kill()
    process.wait()
    (tmp_path / "killed/.retailkit.journal").touch()  # as when the kill comes while the report is written
    for out in "killed", "whole":
        cli("split", target, "-o", out, *COUNTS)
    assert places("killed") == places("whole")
    cli("check", "killed")


def test_a_new_product_renumbers_nothing(cli, tmp_path):
    for label in "milk", "cola":
        (tmp_path / "t" / label).mkdir(parents=True)
        for number in range(6):
            (tmp_path / "t" / label / f"{number}.jpg").write_bytes(encode_image(crop((label, number))))
        cli("split", "t", "-o", "s")
    assert Dataset.open("s/train").classes == Dataset.open("s/test/easy").classes == ("milk", "cola")


def test_one_take_of_frames_that_show_two_products_passes_the_audit(tmp_path):
    with DatasetWriter(tmp_path / "t", "labels crop") as writer:
        for frame in range(48):
            for label in "cola", "milk":
                fields = {"take": "a", "time": frame, "origin_hash": f"frame {frame}"}
                writer.add(f"{label}/{frame}.jpg", label, encode_image(crop((label, frame))), fields)
    assert split_dataset(tmp_path / "t", tmp_path / "s").counts["train"] > 30
    assert audit_split(tmp_path / "s") == []


def test_other_peoples_files_and_newer_splits_are_refused(cli, target, tmp_path):
    shutil.copytree(target / "cola", tmp_path / "theirs/train/cola")
    assert "no record" in cli("split", target, "-o", "theirs", code=2).stderr
    cli("split", target, "-o", "s")
    state = tmp_path / "s/split.jsonl"
    state.write_text(state.read_text().replace('"version":1', '"version":4'))
    assert "upgrade retailkit" in cli("split", target, "-o", "s", code=2).stderr


def test_names_stay_text_in_the_report(tmp_path):
    add_take(tmp_path / "t", "<img src=x onerror=a()>", "<b>")
    page = split_dataset(tmp_path / "t", tmp_path / "s").report.read_text()
    assert (
        "&lt;img src=x" in page and "<img src=x" not in page and 'src="data:image/jpeg' in page and "&lt;b&gt;" in page
    )


def test_the_retail71_layout_is_written_and_read(cli, target, source, tmp_path):
    options = ["--layout", "retail71", "--source", source, "--synth", "synth", "--mix", "O+E+MP", "--mix", "0", *COUNTS]
    assert "retailkit synth --level E" in cli("split", target, "-o", "s", *options, code=2).stderr
    cli("synth", source, "-o", "synth", "--level", "E", "--level", "MP")
    cli("split", target, "-o", "s", *options)
    top = tmp_path / "s/retail71/013"
    assert (top / "category.txt").read_text() == (tmp_path / "s/test/3/category.txt").read_text() == "milk\ncola\n"
    assert [len(list(top.glob(f"{half}/00[12]/*.jpg"))) for half in ("train", "validation", "../0/train")] == [
        18,
        32,
        6,
    ]
    assert list((tmp_path / "s/test/1/train").iterdir()) == []
    cli("check", "s")
    for manifest in tmp_path.glob("s/**/manifest.jsonl"):  # as published
        manifest.unlink()
    listed, folders = Dataset.open(top / "validation/valid_image_list.txt"), Dataset.open(top / "validation")
    assert listed == folders and listed.classes == ("milk", "cola") and all(s.label in s.file for s in listed)
    assert Dataset.open("s/test").classes == ("milk", "cola")
    assert {(s.file[0], s.difficulty) for s in Dataset.open("s/test")} == {
        ("1", "easy"),
        ("2", "medium"),
        ("3", "hard"),
    }
    assert {s.difficulty for s in Dataset.open("s/test/3/validation")} == {"hard"}


def test_the_retail71_layout_has_flat_jpg_files(cli, target, source, tmp_path):
    make(source, {"classes.txt": "milk\ncola", "cola/a.png": None, "cola/a.jpeg": None, "cola/again/0.jpg": None})
    cli("split", target, "-o", "s", "--layout", "retail71", "--source", source, *COUNTS)
    files = list((tmp_path / "s/retail71/0/train/002").iterdir())
    assert len(files) == 6 and all(path.suffix == ".jpg" and path.read_bytes()[:2] == b"\xff\xd8" for path in files)
    before = contents(tmp_path / "s")
    cli("split", target, "-o", "s", "--layout", "retail71", "--source", source, *COUNTS)
    assert contents(tmp_path / "s") == before and not (tmp_path / "s-removed").exists()
    cli("check", "s")


def test_an_earlier_retail71_layout_keeps_its_names(cli, target, source, tmp_path):
    cli("split", target, "-o", "s", "--layout", "retail71", "--source", source, *COUNTS)
    for name in (names := ["1 easy", "2 medium", "3 hard"]):
        (tmp_path / "s/test" / name[0]).rename(tmp_path / "s/test" / name)
    cli("split", target, "-o", "s", "--source", source)
    assert sorted(path.name for path in (tmp_path / "s/test").iterdir()) == names


def test_boxes_go_with_their_images_and_keep_their_classes(cli, tmp_path):
    images = {"tea/a.jpg": None, "tea/b.jpg": None, "cola/c.jpg": None}
    voc = xml(*MILK)
    make(tmp_path / "t", {**images, "tea/a.xml": voc, "tea/b.txt": ROW, "tea/classes.txt": "cola\nmilk"})
    cli("split", "t", "-o", "s", "--val", 0, "--test", 0)
    boxes = {image.file: plain(image) for image in read_labels("s").images if image.label_file}
    assert boxes == {"train/tea/a.jpg": MILK, "train/tea/b.jpg": MILK} and Path("s/train/tea/a.xml").read_text() == voc
    cli("check", "s")
    for name in "a.jpg", "b.jpg":
        (tmp_path / "t/tea" / name).unlink()
    cli("split", "t", "-o", "s")
    assert not Path("s/train/tea").exists()


def test_an_image_that_was_moved_by_hand_stops_the_split(cli, target, tmp_path):
    def paste_shifted(old, new):
        new.write_bytes(encode_image(read_image(old)[3:]))

    cli("split", target, "-o", "s", *COUNTS)
    for put, part, into in (
        (shutil.move, "test/hard", "train"),
        (shutil.copy, "test/hard", "train"),
        (shutil.move, "train", "test/easy"),
        (shutil.move, "test/hard", "test/easy"),
        (paste_shifted, "val", "train"),
    ):
        image = min(tmp_path.glob(f"s/{part}/cola/*.jpg"))
        original, stray = image.read_bytes(), tmp_path / "s" / into / "cola" / image.name
        put(image, stray)
        before = contents(tmp_path / "s")
        said = cli("split", target, "-o", "s", *COUNTS, code=2).stderr
        assert f"s/{into}/cola/" in said and "by hand" in said and contents(tmp_path / "s") == before
        stray.unlink()
        image.write_bytes(original)


def test_every_last_copy_is_kept_whatever_its_name_and_its_rejected_twins(tmp_path):
    versions = [encode_image(crop(number)) for number in range(3)]
    make(tmp_path / "t", {"cola/a.jpg": versions[0], "cola/twin.jpg": versions[0], "cola/other.jpg": None})
    review(tmp_path / "t", "twin.jpg", rejected=True)
    for version in versions:
        make(tmp_path / "t", {"cola/a.jpg": version})
        split_dataset(tmp_path / "t", tmp_path / "s", val=0, test=0)
        (tmp_path / "t/cola/a.jpg").unlink()
        (tmp_path / "t/cola/twin.jpg").unlink(missing_ok=True)
        split_dataset(tmp_path / "t", tmp_path / "s")
    assert {path.read_bytes() for path in tmp_path.glob("s-removed/cola/*")} == set(versions)


def test_a_split_is_not_split_into_itself_even_when_its_crops_are_gone(source, tmp_path):
    split = split_dataset(source, tmp_path / "s")
    shutil.rmtree(source)
    before = contents(split.folder)
    with pytest.raises(RetailkitError, match="written over the input"):
        split_dataset(split.dataset.filter(label="cola"), split.folder)
    assert contents(split.folder) == before


def test_an_unrelated_image_may_be_added_by_hand_and_a_damaged_copy_is_mended(cli, target, tmp_path):
    cli("split", target, "-o", "s", *COUNTS)
    (tmp_path / "s/train/cola/mine.jpg").write_bytes(encode_image(crop("mine")))
    before, damaged = contents(tmp_path / "s"), min(tmp_path.glob("s/val/cola/*.jpg"))
    damaged.unlink()
    damaged.write_bytes(b"damaged")
    cli("split", target, "-o", "s", *COUNTS)
    assert contents(tmp_path / "s") == before


def test_numbered_frames_with_no_manifest_stay_together(cli, tmp_path):
    for video in "abcd":
        for frame in range(12):
            make(tmp_path / "t/cola", {f"{video}_frame_{frame}.jpg": encode_image(crop((video, frame)))})
    cli("split", "t", "-o", "s")
    sides = {(name[0], part.split("/")[0]) for name, part in places("s").items()}
    assert len(sides) == 4 and {side for _, side in sides} == {"train", "val", "test"}
    cli("check", "s")


def test_the_folders_of_namesakes_pass_the_check(cli, tmp_path):
    make(
        tmp_path / "t/cola", {f"{day}/{name}.jpg": encode_image(crop((day, name))) for day in "abcd" for name in "xyz"}
    )
    make(tmp_path / "t", {"classes.txt": "cola"})
    cli("split", "t", "-o", "s")
    assert list(tmp_path.glob("s/train/cola/*/*.jpg"))
    cli("check", "s")


def test_junk_and_pictures_under_two_labels_are_left_out_and_named(cli, target):
    twin = (target / "cola/cola0-0-easy.jpg").read_bytes()
    junk = {"tiny.jpg": encode_image(crop(0)[:6, :6]), "blank.jpg": encode_image(np.full((99, 99, 3), 90, np.uint8))}
    make(target, {f"cola/{name}": data for name, data in junk.items()} | {"colla/twin.jpg": twin})
    said = cli("split", target, "-o", "s", code=1).stderr
    assert "left out: cola/blank.jpg, cola/tiny.jpg" in said and "also lie under another label (colla)" in said
    assert not {*junk, "twin.jpg", "cola0-0-easy.jpg"} & places("s").keys()
    shutil.rmtree(target / "colla")
    assert "another label" not in cli("split", target, "-o", "s").stderr


def test_the_report_says_what_each_product_needs(cli, target, tmp_path):
    with (target / "classes.txt").open("a") as classes:
        classes.write("Milk 1%2F2 l\nw\nx\ny\nz\n")
    cli("split", target, "-o", "s", "--test", 3)
    Decisions(target).add({"hash": Dataset.open("s/test/hard")[0].hash, "rejected": True})
    said = cli("split", target, "-o", "s").stderr
    assert "test/hard has 2 of 3; test sets are frozen" in said and "again with --test" in said
    assert said.count("no usable crop") == 1 and "5 products" in said
    assert "<th>Milk 1/2 l</th>" in (tmp_path / "s/report.html").read_text()


def test_a_product_with_one_take_or_a_few_crops_does_not_look_ready(tmp_path):
    for take in "abcd":
        add_take(tmp_path / "target", "cola", take, 9)
    for take in "efg":
        add_take(tmp_path / "target", "tea", take, 1)
    add_take(tmp_path / "target", "milk", "h", 5)
    report = split_dataset(tmp_path / "target", tmp_path / "s", workers=1).report
    assert summary_of(report).startswith("1 of 3 products is ready") and "more of tea and milk." in summary_of(report)
    rows = {row.partition("<")[0]: row.partition("</tr>")[0] for row in report.read_text().split("<tr><th>")}
    assert "Only 1 take" in rows["milk"] and "Only 9 crops" in rows["tea"] and "Ready" in rows["cola"]


def test_an_undone_label_leaves_the_class_list(cli, target):
    cli("split", target, "-o", "s")
    Decisions(target).add({"hash": Dataset.open("s/train")[0].hash, "label": "oatly"})
    cli("split", target, "-o", "s")
    assert Dataset.open("s/train").classes == ("milk", "cola", "oatly")
    Decisions(target).undo()
    cli("split", target, "-o", "s")
    assert Dataset.open("s/train").classes == Dataset.open("s/val").classes == ("milk", "cola")


@pytest.mark.parametrize("is_split_before", [False, True])
def test_a_crop_that_repeats_a_source_photo_is_not_held_out(cli, target, tmp_path, is_split_before):
    cli("init")
    split_dataset("target", "splits" if is_split_before else "trial")
    before = places("splits" if is_split_before else "trial")
    copied = [next(name for name in before if before[name].startswith(part)) for part in ("test", "val", "train")]
    for name in copied:
        [path] = target.rglob(name)
        make(tmp_path / "source", {f"{path.parent.name}/{name}": encode_image(read_image(path)[3:, 3:], quality=70)})
    result = split_dataset("target", "splits")
    assert places("splits").keys() & copied == {copied[2]}
    assert any("left out 2 images for repeating a source photo" in warning for warning in result.warnings)
    if is_split_before:
        assert places("splits") == {name: part for name, part in before.items() if name not in copied[:2]}
        assert sorted(problem.cause.rpartition("/")[2] for problem in result.removed) == sorted(copied[:2])
