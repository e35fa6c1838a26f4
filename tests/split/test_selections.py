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
