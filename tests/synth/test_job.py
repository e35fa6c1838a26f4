import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retailkit import RetailkitError, split_dataset
from retailkit._core.files import shipped
from retailkit.data import Dataset, DatasetWriter, Sample, read_image
from retailkit.imaging.images import encode_image
from retailkit.project.outputs import read_record
from retailkit.synth import level_writing, preview, replay, synthesise_dataset
from retailkit.synth.level_writing import output_files
from retailkit.synth.steps.framing import pad
from tests.samples import contents, photo
from tests.split.samples import add_take


def images(folder):
    return {file: data for file, data in contents(folder).items() if "/" in file}


def test_bytes_do_not_depend_on_workers_or_on_other_levels(source, tmp_path):
    synthesise_dataset(source, tmp_path / "one", copies=2, workers=1)
    synthesise_dataset(source, tmp_path / "two", copies=2, workers=2)
    synthesise_dataset(source, tmp_path / "alone", "M", pad=True, copies=2)
    synthesise_dataset(source, tmp_path / "seeded", "MP", copies=2, seed=1)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert contents(tmp_path / "one/MP") == contents(tmp_path / "alone/MP")
    assert len({*images(tmp_path / "one/MP").values(), *images(tmp_path / "seeded/MP").values()}) == 24


def test_adding_sources_changes_no_other_output_and_no_id(source, tmp_path):
    synthesise_dataset(source, tmp_path / "out", "M")
    before = images(tmp_path / "out/M")
    (source / "apple").mkdir()
    for file in "cola/0.png", "cola/0.JPG", "apple/\udcff.jpg":
        Image.fromarray(photo(9)).save(source / file)
    again = synthesise_dataset(source, tmp_path / "out", "M")
    synthesise_dataset(source, tmp_path / "fresh", "M")
    assert (again.written, again.kept, again.problems) == (3, 6, ())
    assert before.items() < images(tmp_path / "fresh/M").items()
    assert Dataset.open(tmp_path / "out/M").classes == ("cola", "milk", "apple")


@given(st.lists(st.lists(st.sampled_from(["a", ".jpg", ".png", ".JPG", "~1", ".img"]), max_size=3), max_size=30))
def test_no_two_sources_share_an_output_name(endings):
    names = {"a" + "".join(ending) for ending in endings}
    made = {file for name in names for file in output_files(Sample(name), 2, "jpg")}
    assert len(made) == 2 * len(names)


def test_each_source_is_decoded_once_and_mp_is_m_padded(source, tmp_path, monkeypatch):
    decoded, decode = [], level_writing.decode_packshot
    monkeypatch.setattr(level_writing, "decode_packshot", lambda data, name: decoded.append(name) or decode(data, name))
    assert synthesise_dataset(source, tmp_path / "out", copies=2, format="png", workers=1).written == 48
    assert len(decoded) == 6
    for sample in Dataset.open(tmp_path / "out/M"):
        assert (
            pad(read_image(tmp_path / "out/M" / sample.file)) == read_image(tmp_path / "out/MP" / sample.file)
        ).all()


def test_every_line_replays_to_its_file_after_a_move(source, tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_text('extends = "MP"\nhands = {flip = 0.5, tone = [-1, 1]}\nblur = {direction = "any", bend_deg = 90}')
    shutil.move(source, tmp_path / "here/source")
    synthesise_dataset(tmp_path / "here/source", tmp_path / "here/out", ["H", recipe])
    (tmp_path / "here").rename(tmp_path / "there")
    for folder in tmp_path / "there/out/H", tmp_path / "there/out/mine":
        for line in (folder / "manifest.jsonl").read_text().splitlines()[1:]:
            assert encode_image(replay(folder, line)) == (folder / Sample.from_line(line).file).read_bytes()
    (tmp_path / "there/source/milk/5.jpg").write_bytes(encode_image(photo(9)))
    with pytest.raises(RetailkitError, match="has changed since"):
        replay(folder, line)


def test_a_rerun_does_only_what_is_missing_or_outdated(source, tmp_path):
    out = tmp_path / "out"
    synthesise_dataset(source, out, "M")
    (out / "M/cola/0.jpg").unlink()
    (out / "M/cola/2.jpg").write_bytes(b"damaged")
    (source / "cola/4.jpg").write_bytes(encode_image(photo(9)))
    (source / "milk/1.jpg").rename(source / "cola/1.jpg")
    again = synthesise_dataset(source, out, "M")
    assert (again.written, again.kept, again.removed) == (4, 2, 1)
    assert synthesise_dataset(source, out, "M", seed=5).written == 6
    synthesise_dataset(source, tmp_path / "fresh", "M", seed=5)
    assert contents(out) == contents(tmp_path / "fresh")


@pytest.mark.parametrize("inside", ["out", "cola/out", "."])
def test_an_output_inside_the_source_never_feeds_a_run(source, tmp_path, inside):
    preview(source, source / inside)
    assert synthesise_dataset(source, source / inside).written == 24
    assert synthesise_dataset(source, source / inside).written == 0
    assert synthesise_dataset(source, tmp_path / "other", "E").written == 6


def test_outputs_that_would_destroy_something_are_refused(source, tmp_path):
    shutil.copytree(source / "cola", source / "M")
    synthesise_dataset(source, tmp_path / "out", "M")
    before = contents(tmp_path)
    for arguments, message in [
        ((source, source), "holds images of the input"),
        ((tmp_path / "out/M", tmp_path / "out"), "written over the input"),
        ((source / "milk", tmp_path / "out"), "was made from"),
    ]:
        with pytest.raises(RetailkitError, match=message):
            synthesise_dataset(*arguments, "M")
    assert contents(tmp_path) == before


def test_a_foreign_sheet_is_kept(source, tmp_path):
    (tmp_path / "M-sheet.jpg").write_bytes(b"mine")
    assert synthesise_dataset(source, tmp_path, "M").sheets["M"].name == "M-sheet-2.jpg"
    assert (tmp_path / "M-sheet.jpg").read_bytes() == b"mine"


def test_takes_are_carried_on_and_parts_stay_apart(tmp_path):
    for part in "easy", "hard":
        with DatasetWriter(tmp_path / "test" / part, "split") as writer:
            writer.add("cola/a.jpg", "cola", encode_image(photo()), {"take": part, "difficulty": part})
    synthesise_dataset(tmp_path / "test", tmp_path / "out", "M")
    made = {s.file: (s.label, s.fields["take"], s.fields.get("difficulty")) for s in Dataset.open(tmp_path / "out/M")}
    assert made == {"cola/easy/a.jpg": ("cola", "easy", None), "cola/hard/a.jpg": ("cola", "hard", None)}


def test_a_filtered_dataset_is_synthesised_previewed_and_replayed(source, tmp_path):
    cola = Dataset.open(source).filter(label="cola")
    made = synthesise_dataset(cola, tmp_path / "out", "M", format="png").dataset
    assert [sample.origin for sample in made] == [sample.file for sample in cola]
    assert synthesise_dataset(cola, tmp_path / "out", "M", format="png").kept == 3
    assert (replay(made[1:], made[1], source=cola) == made.read(made[1])).all()
    heights = [len(read_image(preview(photos, tmp_path, "E")[0])) for photos in (cola, source)]
    assert heights[1] / heights[0] == pytest.approx(2, abs=0.05)


def test_the_dataset_of_several_levels_has_those_alone_and_goes_into_the_next_stage(source, tmp_path):
    synthesise_dataset(source, tmp_path / "out", "H", classes=["tea"])
    made = synthesise_dataset(source, tmp_path / "out", ["E", "M"], format="png").dataset
    assert len(made) == 12 and {sample.file[:2] for sample in made} == {"E/", "M/"}
    assert made.classes == ("cola", "milk")
    assert (replay(made, made[-1]) == made.read(made[-1])).all()
    assert synthesise_dataset(made, tmp_path / "again", "shake").written == 12


def test_scenes_of_a_selection_show_none_of_the_other_products(source, tmp_path):
    cola = Dataset.open(source).filter(label="cola")
    recipe = {"scene": {"enabled": True, "size_px": 32, "products": 4}}
    made = synthesise_dataset(cola, tmp_path / "out", recipe).dataset
    assert {product["label"] for sample in made for product in sample.fields["products"]} == {"cola"}


def test_a_selection_removes_nothing_from_an_earlier_output_and_may_grow(source, tmp_path):
    photos, out = Dataset.open(source), tmp_path / "out"
    synthesise_dataset(photos[:2], out, "M")
    assert synthesise_dataset(photos[:4], out, "M").kept == 2
    before = contents(out)
    with pytest.raises(RetailkitError, match=r"made from milk/1\.jpg, which the filter leaves out"):
        synthesise_dataset(photos.filter(label="cola"), out, "M")
    assert contents(out) == before
    assert synthesise_dataset(source, out, "M").kept == 4


def test_hands_and_backgrounds_may_be_filtered_datasets(source, tmp_path):
    hands, backgrounds = Dataset.open(shipped("assets") / "hands")[:1], Dataset.open(source)[:1]
    recipe = {"scene": {"size_px": 32, "grip": 1.0}}
    result = synthesise_dataset(source, tmp_path / "out", recipe, hands=hands, backgrounds=backgrounds, format="png")
    scenes = [sample.fields["params"]["scene"] for sample in result.dataset]
    assert len({(scene["background"], scene["products"][0]["grip"]["hand"]) for scene in scenes}) == 1
    assert (replay(result.dataset, result.dataset[0]) == result.dataset.read(result.dataset[0])).all()
    assert read_record(result.folder).arguments is None  # so `build` never makes it again from the whole folders
    with pytest.raises(RetailkitError, match="check the filter"):
        synthesise_dataset(source, tmp_path / "out", recipe, backgrounds=backgrounds[:0])


def test_no_held_out_image_of_a_split_is_synthesised(tmp_path):
    for take in "abcd":
        add_take(tmp_path / "target", "cola", take)
    split = split_dataset(tmp_path / "target", tmp_path / "splits").dataset
    trained_on = {sample.hash for sample in split if sample.file.startswith("train/")}
    for source in split, split.root:
        result = synthesise_dataset(source, tmp_path / "synth", "E")
        assert {sample.origin_hash for sample in result.dataset} == trained_on != {sample.hash for sample in split}
        assert "only its train/" in result.notes[0]
    with pytest.raises(RetailkitError, match="name the subfolder"):
        synthesise_dataset(split.filter(lambda sample: sample.hash not in trained_on), tmp_path / "other", "E")
