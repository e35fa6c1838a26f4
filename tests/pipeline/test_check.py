import shutil

from PIL import Image

from retailkit.imaging.images import encode_image
from retailkit.pipeline import check_dataset
from retailkit.synth import synthesise_dataset
from tests.capture.samples import take_video
from tests.samples import contents, photo


def test_each_kind_of_damage_is_listed_and_nothing_changed(source, tmp_path):
    synthesise_dataset(source, tmp_path / "out", "M")
    assert check_dataset(tmp_path / "out").problems == ()
    level = tmp_path / "out/M"
    (level / "cola/0.jpg").unlink()
    (level / "cola/2.jpg").write_bytes(encode_image(photo(9)))
    (level / "milk/1.jpg").write_bytes(b"")
    (level / "empty").mkdir()
    (level / "tea").mkdir()
    shutil.copy(level / "milk/3.jpg", level / "tea")
    with (level / "manifest.jsonl").open("a") as manifest:
        manifest.write('{"file": "co')
    before = contents(tmp_path)
    found = [str(problem) for problem in check_dataset(tmp_path / "out").problems]
    expected = [
        "M/cola/0.jpg: is in the manifest but missing",
        "M/cola/2.jpg: has changed",
        "M/empty: is a class with no images",
        "M/manifest.jsonl: its last line is cut off",
        "M/milk/1.jpg: is empty",
        "M/tea: is not in classes.txt",
        "M/tea/3.jpg: is the same image as M/milk/3.jpg",
        "M/tea/3.jpg: is not in the manifest",
    ]
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected
    assert contents(tmp_path) == before


def test_products_named_like_the_sides_of_a_split_are_products(cli, source):
    for name in "Train set", "Test strips":
        (source / name).mkdir()
        Image.fromarray(photo(20 + len(name))).save(source / name / "a.jpg")
    assert not cli("check", source, "--json", code=0).json["audited"]


def test_photos_may_be_put_among_captured_crops_by_hand(cli, source, tmp_path):
    shutil.copytree(source, "target")
    cli(
        "capture",
        "--detector",
        "motion",
        "--product",
        "cola",
        "--camera",
        take_video(tmp_path / "a.avi"),
        "-o",
        "target",
    )
    assert cli("check", "target", "--json").json["classes"] == 2
