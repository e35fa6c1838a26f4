import pytest

from retailkit import RetailkitError
from retailkit.data import Dataset
from retailkit.imaging.images import encode_image
from tests.samples import photo

HEADER = '{"format":"retailkit-manifest","version":1}\n'


def lay(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_bytes(encode_image(photo()))


def labels(root):
    return {sample.file: sample.label for sample in Dataset.open(root)}


@pytest.mark.parametrize(
    "expected",
    [
        {"a.jpg": None, "b.PNG": None, "no-suffix": None},
        {"cola/a.jpg": "cola", "cola/side/b.jpg": "cola", "우유/a.webp": "우유"},
        {"train/cola/a.jpg": "cola", "test/easy/cola/a.jpg": "cola", "test/hard/milk/a.jpg": "milk"},
    ],
)
def test_layouts(tmp_path, expected):
    lay(tmp_path, *expected, ".DS_Store", "cola/._a.jpg", "Thumbs.db", "__MACOSX/cola/a.jpg", ".git/a.jpg", "a.jpg.bak")
    assert labels(tmp_path) == expected


def test_a_class_list_gives_the_ids_and_makes_deep_folders_classes(tmp_path):
    lay(tmp_path, "cola/monday/a.jpg", "milk/monday/a.jpg", "apple/a.jpg", "cafe\u0301/a.jpg")
    (tmp_path / "classes.txt").write_bytes("\ufeffmilk\r\n\r\ncola \r\ncafé\r\nunseen\r\n".encode())
    assert Dataset.open(tmp_path).classes == ("milk", "cola", "café", "unseen", "apple")
    assert list(labels(tmp_path).values()) == ["apple", "café", "cola", "milk"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    lay(tmp_path, "elsewhere/a.jpg", "data/cola/a.jpg")
    (tmp_path / "data/milk").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cola/up").symlink_to(tmp_path)
    assert labels(tmp_path / "data") == {"cola/a.jpg": "cola", "milk/a.jpg": "milk"}


def test_the_manifest_adds_fields_and_a_torn_last_line_is_passed_over(tmp_path):
    lay(tmp_path, "cola/a.jpg", "cola/b.jpg")
    (tmp_path / "manifest.jsonl").write_text(HEADER + '{"file":"cola/a.jpg","label":"cola","take":"t"}\n{"file":"co')
    assert [dict(sample.fields) for sample in Dataset.open(tmp_path)] == [{"take": "t"}, {}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER.replace("1", "2"), "version 2.*upgrade retailkit"),
        ('{"image": "a.jpg"}\n', "not a retailkit manifest"),
        (HEADER + '{"file":"../a.jpg"}\n', ":2: .*leads outside"),
        (HEADER + '{"file":"/etc/a.jpg"}\n', ":2: .*leads outside"),
        (HEADER + '{"file\n{"file":"a.jpg"}\n', ":2: damaged line"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, text, message):
    (tmp_path / "manifest.jsonl").write_text(text)
    with pytest.raises(RetailkitError, match=message):
        Dataset.open(tmp_path)
