"""A filtered dataset can be split, also into a split that is there."""

import random

import numpy as np
import PIL.ImageShow
import pytest

import retailkit as rk
from retailkit.data import DatasetWriter
from retailkit.imaging.images import encode_image
from retailkit.split import audit_split
from tests.labels.samples import make
from tests.samples import contents
from tests.split.samples import add_take, crop, places


def test_a_filtered_dataset_is_split_and_shown(tmp_path, monkeypatch):
    for take in "abcd":
        add_take(tmp_path / "target", "cola", take, 2)
    shown = []
    monkeypatch.setattr(PIL.ImageShow, "show", lambda image, title: shown.append(image) or True)
    sharp = rk.Dataset.open(tmp_path / "target").filter(lambda sample: sample.difficulty == "easy")
    result = rk.split_dataset(sharp, tmp_path / "splits")
    result.dataset.show()
    assert {sample.hash for sample in result.dataset} <= {sample.hash for sample in sharp}
    assert {sample.difficulty for sample in result.dataset} == {"easy"}
    assert result.counts["train"] and result.counts["test/easy"] and len(shown) == 1


@pytest.fixture(scope="module")
def related_crops(tmp_path_factory):
    """A folder, and the names of each set of its images that must not lie in two subsets."""
    root = tmp_path_factory.mktemp("related") / "target"
    takes = [f"take{number}" for number in range(6)]
    with DatasetWriter(root, "capture") as writer:
        for number, take in enumerate(takes):
            # Each take ends with the view with which the next begins.
            views = crop(take), crop((take, 1)), np.roll(crop(takes[number - 1]), 4, 1)
            for frame, view in enumerate(views):
                writer.add(f"cola/{take}-{frame}.jpg", "cola", encode_image(view), {"take": take})
    related = [{f"{take}-{frame}.jpg" for frame in range(3)} for take in takes]
    related += [{f"{takes[number - 1]}-0.jpg", f"{take}-2.jpg"} for number, take in enumerate(takes)]
    for photo in "abcde":
        copies = {f"{photo}.jpg": crop(photo), f"{photo}-shifted.jpg": np.roll(crop(photo), 4, 1)}
        make(root / "milk", {name: encode_image(image) for name, image in copies.items()})
        related.append(set(copies))
    return root, related


@pytest.mark.parametrize("seed", range(4))
def test_no_series_of_selections_moves_leaks_or_loses_an_image(related_crops, tmp_path, seed):
    folder, related = related_crops
    rng, crops, originals = random.Random(seed), rk.Dataset.open(folder), contents(folder)
    ever = {}
    for fraction in 0.5, 0.5, rng.choice([0.3, 1]), 0.7, 1:
        chosen = rng.sample(crops.samples, round(fraction * len(crops)))
        selection = crops.filter(chosen.__contains__)
        if seed % 2:  # as a program may put one together
            selection = rk.Dataset(selection.root, selection.samples, selection.classes)
        rk.split_dataset(selection, tmp_path / "s", test=rng.choice([None, 2, 4]), seed=rng.randrange(9), workers=1)
        now = places(tmp_path / "s")
        assert all(ever.setdefault(name, part) == part for name, part in now.items())
        assert now.keys() == ever.keys() & {sample.file.partition("/")[2] for sample in chosen}
        assert all(len({ever[name].split("/")[0] for name in names & ever.keys()}) <= 1 for names in related)
    assert {"train", "test/easy"} <= set(ever.values())
    assert audit_split(tmp_path / "s", workers=1) == [] and contents(folder) == originals
    assert not (tmp_path / "s-removed").exists()


def test_a_take_is_not_cut_because_a_filter_left_no_other(tmp_path):
    for take in "abc":
        add_take(tmp_path / "t", "cola", take)
    crops = rk.Dataset.open(tmp_path / "t")
    assert rk.split_dataset(crops.filter(take="a"), tmp_path / "s").counts["train"] == 12
    result = rk.split_dataset(crops.filter(lambda sample: sample.take != "a"), tmp_path / "s")
    assert {sample.take for sample in result.dataset} == {"b", "c"} and len(result.removed) == 12


def test_an_audit_and_a_check_see_only_the_selection(tmp_path):
    named = {"train/a/x.jpg": crop(0), "train/a/y.jpg": crop(1), "test/a/z.jpg": crop(0)}
    make(tmp_path, {name: encode_image(image) for name, image in named.items()} | {"test/a/bad.jpg": "text"})
    whole = rk.Dataset.open(tmp_path)
    sound = whole.filter(lambda sample: sample.file not in ("train/a/x.jpg", "test/a/bad.jpg"))
    assert len(audit_split(whole)) == 1 and len(rk.check_dataset(whole).problems) == 2
    checked = rk.check_dataset(sound)
    assert audit_split(sound) == [] and (checked.images, checked.audited, checked.problems) == (2, True, ())


def test_the_retail71_layout_takes_selected_photos_but_none_of_a_test_crop_that_is_filtered_out(source, tmp_path):
    for take in "abc":
        add_take(tmp_path / "t", "cola", take, 1)
    options = {"layout": "retail71", "keep_faces": True}
    rk.split_dataset(tmp_path / "t", tmp_path / "s", source=source, **options)
    tested = min(tmp_path.glob("s/test/1/validation/*/*.jpg"))
    make(source, {"cola/held-out.jpg": tested.read_bytes()})
    others = rk.Dataset.open(tmp_path / "t").filter(lambda sample: sample.take != tested.name[0])
    result = rk.split_dataset(others, tmp_path / "s", source=rk.Dataset.open(source).filter(label="cola"), **options)
    assert {path.name for path in tmp_path.glob("s/retail71/0/train/*/*.jpg")} == {"0.jpg", "2.jpg", "4.jpg"}
    assert [problem.cause for problem in result.problems] == ["shows a held-out view, so it is left out of train/"]
