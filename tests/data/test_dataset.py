import pickle

import pytest

from retailkit import RetailkitError
from retailkit.data import Dataset, read_image
from retailkit.imaging.images import encode_image
from tests.samples import photo
from tests.split.samples import add_take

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
        {"cola/front/a.jpg": "cola", "cola/back/a.jpg": "cola"},
        {"cola/Side 2/a.jpg": "cola", "milk/2026-03-01/a.jpg": "milk", "tea/odd/a.jpg": "tea", "gum/a.jpg": "gum"},
        {"cola/vorne/a.jpg": "cola", "milk/vorne/a.jpg": "milk", "tea/hinten/a.jpg": "tea"},
        {"train/cola/front/a.jpg": "cola", "test/easy/cola/left_view/a.jpg": "cola"},
        {"amazon/backpack/a.jpg": "backpack", "webcam/backpack/a.jpg": "backpack", "webcam/bike/a.jpg": "bike"},
        {"juice/tropicana/a.jpg": "tropicana", "milk/arla/a.jpg": "arla"},
        {"train/front/a.jpg": "front", "val/front/a.jpg": "front"},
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
        (HEADER.replace("1", "3"), "version 3.*upgrade retailkit"),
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


def test_a_dataset_is_a_sequence_of_typed_samples(tmp_path):
    dataset = Dataset.open(add_take(add_take(tmp_path / "t", "cola", "a"), "milk", "b"))
    assert repr(dataset) == f"<Dataset {tmp_path / 't'}: 24 images, 2 classes>"
    assert (dataset[0].take, dataset[0].camera, dataset[0].time_s, dataset[0].box) == ("a", "cam0", 0, None)
    assert dataset[-1] == dataset.samples[-1] and dataset[2:5].samples == dataset.samples[2:5]
    chosen = dataset.filter(lambda sample: sample.time_s > 1, label="milk", camera="cam1")
    assert [sample.file for sample in chosen] == ["milk/b-10-hard.jpg", "milk/b-7-medium.jpg"]
    assert chosen.classes == dataset.classes and chosen.read(chosen[0]).shape == (176, 176, 3)
    with pytest.raises(RetailkitError, match="no 'product'"):
        dataset.filter(product="cola")


def test_pandas_takes_the_records(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(Dataset.open(add_take(add_take(tmp_path / "t", "milk", "a"), "cola", "b")).records())
    assert frame.groupby(["label", "class_id", "take"]).size().to_dict() == {("cola", 1, "b"): 12, ("milk", 0, "a"): 12}


def test_a_notebook_gets_a_few_thumbnails_with_names_as_text(tmp_path):
    lay(tmp_path, *(f"<b>cola/{number}.jpg" for number in range(40)))
    page = Dataset.open(tmp_path)._repr_html_()
    assert page.count("data:image/jpeg") == 24 and "&lt;b&gt;cola" in page and "<b>" not in page


def test_a_difficulty_that_is_not_stored_is_graded_when_asked_for(tmp_path):
    crops = Dataset.open(add_take(tmp_path / "t", "cola", "a"))
    assert {record["difficulty"] for record in crops.records()} == {None}
    easy = crops.filter(difficulty="easy")
    assert len(easy) == 4 and all(sample.file.endswith("-easy.jpg") for sample in easy)
    assert pickle.loads(pickle.dumps(crops[0])).difficulty == crops[0].difficulty


def test_with_no_viewer_a_dataset_is_shown_in_a_sheet_that_a_warning_names(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("PIL.ImageShow._viewers", [])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Dataset.open(add_take(tmp_path / "t", "cola", "a"))[:3].show()
    [sheet] = tmp_path.glob("retailkit-*/*.jpg")
    assert str(sheet) in caplog.text and read_image(sheet).shape[1] // 160 == 3
