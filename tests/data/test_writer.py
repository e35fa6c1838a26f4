import pytest
from hypothesis import given
from hypothesis import strategies as st

from retailkit import RetailkitError
from retailkit._core.paths import folder_name, stays_inside
from retailkit.data import Dataset, DatasetWriter
from retailkit.imaging.images import encode_image
from tests.samples import contents, photo

ONE, TWO, THREE = (encode_image(photo(seed)) for seed in range(3))


def test_an_image_renamed_just_before_a_crash_gets_its_line(tmp_path):
    with pytest.raises(OSError, match=r"manifest\.jsonl"), DatasetWriter(tmp_path, "test") as writer:
        (tmp_path / "manifest.jsonl").rename(tmp_path / "aside")
        (tmp_path / "manifest.jsonl").mkdir()  # makes the append fail, after the rename
        writer.add("cola/a.jpg", "cola", ONE, {"take": "t"})
    (tmp_path / "manifest.jsonl").rmdir()
    (tmp_path / "aside").rename(tmp_path / "manifest.jsonl")
    with DatasetWriter(tmp_path, "test"):
        pass
    assert [sample.fields for sample in Dataset.open(tmp_path)] == [{"take": "t"}]


def test_foreign_and_edited_files_stay_while_damaged_ones_are_replaced(tmp_path):
    (tmp_path / "foreign.jpg").write_bytes(TWO)
    with DatasetWriter(tmp_path, "test") as writer:
        for name, later in ("edited.jpg", TWO), ("damaged.jpg", ONE[:200]):
            writer.add(name, None, ONE)
            (tmp_path / name).write_bytes(later)
        for name in "foreign.jpg", "edited.jpg":
            with pytest.raises(RetailkitError, match="left alone"):
                writer.add(name, None, THREE)
            assert not writer.remove(name)
        writer.add("damaged.jpg", None, THREE)
    files = contents(tmp_path)
    assert (files["foreign.jpg"], files["edited.jpg"], files["damaged.jpg"]) == (TWO, TWO, THREE)


def test_nothing_is_written_outside(tmp_path):
    (tmp_path / "outside").mkdir()
    with DatasetWriter(tmp_path / "data", "test") as writer:
        (tmp_path / "data/link").symlink_to(tmp_path / "outside")
        for file in "../outside/a.jpg", "link/a.jpg":
            with pytest.raises(RetailkitError, match="outside"):
                writer.add(file, None, ONE)
    assert not contents(tmp_path / "outside")


def test_a_second_writer_and_another_stage_are_refused(tmp_path):
    with DatasetWriter(tmp_path, "capture"), pytest.raises(RetailkitError, match="another retailkit is writing"):
        DatasetWriter(tmp_path, "capture").__enter__()
    with pytest.raises(RetailkitError, match="made by 'capture'"):
        DatasetWriter(tmp_path, "synth").__enter__()


@given(st.text(min_size=1) | st.sampled_from(["..", ".", "../a", "NUL", "a\\b", "C:"]))
def test_any_name_becomes_one_visible_folder(name):
    folder = folder_name(name)
    assert stays_inside(folder) and not set(folder) & set("/\\:") and not folder.startswith(".")
    assert folder_name(folder) == folder
