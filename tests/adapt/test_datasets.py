"""Training, scoring and calibrating take datasets, and never learn from what a split holds out."""

import json
import shutil

import pytest

import retailkit as rk
from retailkit._core.hashing import file_hash
from retailkit.demo.products import draw_front
from retailkit.pipeline import train_from_catalogue
from tests.adapt.samples import BRIEF, weights
from tests.match.samples import packshot, save


def train(root, source, target, out="new", **options):
    return rk.train_classifier(source, target, root / out, recipe=root / "tiny.toml", settings=BRIEF, **options)


def hashes(folder, pattern="*.png"):
    return {file_hash(path) for path in folder.rglob(pattern)}


def seen(run, kind):
    return set(json.loads((run / "seen.json").read_text())[kind])


@pytest.fixture
def split(trained):
    """Its training part is what the run `brief` was adapted to."""
    for part, folder in ("train", "crops"), ("val", "open"), ("test", "test"):
        shutil.copytree(trained / folder, trained / "splits" / part)
    (trained / "splits/split.jsonl").touch()
    return rk.Dataset.open(trained / "splits")


@pytest.mark.parametrize("as_path", [False, True])
def test_of_a_whole_split_each_stage_takes_its_own_part(trained, split, as_path):
    whole = split.root if as_path else split
    result = train(trained, trained / "photos", whole, "brief")
    assert not result.trained and "is a split, so only" in result.notes[0]
    assert rk.evaluate_run(trained / "run", whole, report=False).overall.images == 27
    assert rk.calibrate_run(trained / "run", whole).images == 24


def test_a_filtered_split_gives_only_the_chosen_images_of_each_part(trained, split):
    chosen = split.filter(lambda sample: sample.file.endswith(("0.png", "1.png")))
    run = train(trained, chosen, chosen).run
    assert seen(run, "with_labels") == seen(run, "without_labels") == hashes(trained / "crops", "[01].png")
    assert rk.evaluate_run(trained / "run", chosen, report=False).overall.images == 18
    assert rk.calibrate_run(trained / "run", chosen).images == 8
    with pytest.raises(rk.RetailkitError, match="no image of its train/ was given"):
        train(trained, trained / "photos", split.filter(lambda sample: sample.file.startswith("test/")), "leaky")


def test_the_dataset_that_split_returns_keeps_its_test_images_out_of_training(shop):
    split = rk.split_dataset(rk.Dataset.open(shop / "test"), shop / "splits")
    run = train(shop, shop / "photos", split.dataset).run
    learnt = seen(run, "without_labels")
    assert hashes(shop / "splits/train") <= learnt and learnt.isdisjoint(hashes(shop / "splits/test"))
    assert hashes(shop / "splits/test")


def test_whole_datasets_train_as_their_folders_do_and_only_they_can_be_trained_again(trained):
    photos, crops = rk.Dataset.open(trained / "photos"), rk.Dataset.open(trained / "crops")
    assert weights(train(trained, photos, crops).run) == weights(trained / "brief")
    train(trained, photos, crops[:9], "part")
    shutil.copy(trained / "open/cola/0.png", trained / "crops/cola/new.png")
    steps = {step.name: step.action for step in rk.build_project(trained, dry_run=True, retrain=True).steps}
    assert (steps["new/"], steps["part/"]) == ("would retrain", "skipped")


def test_matching_sees_only_the_chosen_packshots_and_images(shop):
    for number in range(3):
        save(packshot(draw_front(number)), shop / "catalogue" / f"p{number}" / "front.png")
        for part in "train", "test":
            save(draw_front(number)[2 if part == "test" else 0 :], shop / "splits" / part / f"p{number}" / "0.png")
    (shop / "splits/split.jsonl").touch()
    catalogue = rk.Dataset.open(shop / "catalogue").filter(lambda sample: sample.label != "p2")
    options = {"recipe": shop / "tiny.toml", "settings": BRIEF}
    result = train_from_catalogue(catalogue, rk.Dataset.open(shop / "splits"), shop / "run", **options)
    assert [image.label for image in result.matched.images] == ["p0", "p1", None]
    learnt = seen(shop / "run", "with_labels") | seen(shop / "run", "without_labels")
    assert learnt.isdisjoint(hashes(shop / "splits/test") | hashes(shop / "catalogue/p2"))
