import shutil

import cv2
import numpy as np
import pytest

from benchmarks.leaks import EDITS
from retailkit import RetailkitError
from retailkit.data import Dataset
from retailkit.imaging.images import encode_image
from retailkit.split import audit_split
from tests.labels.samples import make
from tests.split.samples import crop


def images(named):
    return {name: encode_image(image) for name, image in named.items()}


def test_another_tools_split_is_audited(tmp_path):
    named = {f"Training/a/{n}.jpg": crop(n) for n in range(6)} | {
        "valid/a/same.jpg": crop(0),
        "test/a/shifted.jpg": np.roll(crop(1), 7, 0),
        "test/b/blurred.jpg": cv2.blur(crop(2), (1, 24)),
        "test/a/fresh.jpg": crop(9),
        "test/a/20260301-101500-3fa2_left_000010_1-aaaa.jpg": crop(10),
        "valid/a/20260301-101500-3fa2_right_000200_1-aaaa.jpg": crop(11),
    }
    leaks = audit_split(make(tmp_path, images(named)))
    assert [(leak.file[-9:], leak.other[-11:]) for leak in leaks] == [
        ("g/a/0.jpg", "/a/same.jpg"),
        ("g/a/1.jpg", "shifted.jpg"),
        ("g/a/2.jpg", "blurred.jpg"),
        ("-aaaa.jpg", "_1-aaaa.jpg"),
    ]


def test_a_split_made_of_lists_is_audited(tmp_path):
    make(tmp_path, images({f"a/{n}.jpg": crop(n) for n in range(3)}))
    with pytest.raises(RetailkitError, match="is not a split"):
        audit_split(tmp_path)
    make(tmp_path, {"train.txt": "a/0.jpg 0\na/1.jpg 0", "test_list.txt": "a/1.jpg 0\na/2.jpg 0"})
    assert [(leak.file, leak.other) for leak in audit_split(tmp_path)] == [("a/1.jpg", "a/1.jpg")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "shop/tea bags/a 1.jpg 0\nshop/cola/b.jpg 1\n"),
        ("list.txt", "\ufeff./shop/tea bags/a 1.jpg\t0\r\n\r\n./shop/cola/b.jpg\t1.0 \r\n"),
        ("lists/list.txt", "D:\\data\\shop\\tea bags\\a 1.jpg 0\nD:\\data\\shop\\cola\\b.jpg 01"),
    ],
)
def test_lists_are_read_however_they_were_saved(tmp_path, name, text):
    dataset = Dataset.open(make(tmp_path, {"shop/tea bags/a 1.jpg": None, "shop/cola/b.jpg": None, name: text}) / name)
    assert dataset.classes == ("tea bags", "cola") and dataset.root == tmp_path
    assert [(sample.file, sample.label) for sample in dataset] == [
        ("shop/cola/b.jpg", "cola"),
        ("shop/tea bags/a 1.jpg", "tea bags"),
    ]


@pytest.mark.parametrize(
    ("line", "cause"), [("../b.jpg 1", "leads outside"), ("a.jpg 1", "another label"), ("b 1", "expected an image")]
)
def test_a_bad_list_line_is_named(tmp_path, line, cause):
    with pytest.raises(RetailkitError, match=f"list.txt:2: .*{cause}"):
        Dataset.open(make(tmp_path, {"a.jpg": None, "list.txt": f"a.jpg 0\n{line}"}) / "list.txt")


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_leaks(tmp_path, edit):
    named = {f"train/a/{name}.jpg": crop(name) for name in "pqrstu"} | {"test/a/fresh.jpg": crop("v")}
    [leak] = audit_split(make(tmp_path, images(named | {"test/a/copy.jpg": EDITS[edit](crop("r"))})))
    assert (leak.file, leak.other) == ("train/a/r.jpg", "test/a/copy.jpg")


def test_frames_of_one_video_and_roboflows_siblings_leak(cli, tmp_path):
    named = {f"{'test' if n % 4 == 0 else 'train'}/a/frame_{n:03}.jpg": crop(n) for n in range(8)}
    named |= {f"{side}/b/x_jpg.rf.{n:032}.jpg": crop(20 + n) for n, side in enumerate(["train", "test"])}
    named |= {f"{side}/c/frame_{n}.jpg": crop((side, n)) for side in ("train", "test") for n in range(3)}  # two videos
    named |= {f"{side}/d/IMG_000{n}.jpg": crop(30 + n) for n, side in enumerate(["train", "test"] * 2)}
    result = cli("check", make(tmp_path / "s", images(named)), "--json", code=1)
    assert [leak["file"].split("/")[1] for leak in result.json["leaks"]] == ["a"] * 6 + ["b"]
    assert "looked for" in result.stderr


def test_packshots_of_two_flavours_are_no_leak(shared, tmp_path):
    for side, name in ("train", "God-Morgon-Red-Grapefruit-Juice"), ("test", "God-Morgon-Orange-Red-Grapefruit-Juice"):
        shutil.copytree(shared / "cartons/catalogue" / name, tmp_path / side / name)
    assert audit_split(tmp_path) == []
