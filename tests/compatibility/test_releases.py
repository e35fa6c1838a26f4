"""What a release stored opens in every later one."""

import json
import os
import re
import shlex
import shutil
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from retailkit import open_model
from retailkit.clean.findings import load_findings
from retailkit.data import Dataset, Project
from retailkit.synth import replay
from tests.compatibility.record import DETECTOR
from tests.samples import contents, difference

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="opening a run needs the adapt extra")
HERE = Path(__file__).resolve().parent
RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in HERE.glob("[0-9]*.tar.xz"))


@pytest.fixture(params=RELEASES)
def stored(request, cli, tmp_path, monkeypatch):
    """Goes into a project that a release wrote, and gives what that release read from it."""
    with tarfile.open(HERE / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "shop")
    return json.loads(Path("expected.json").read_text()) | {"release": request.param}


def test_the_project_its_recipe_and_its_manifests_open(cli, stored):
    assert [(product.name, product.barcode) for product in Project.open(".").products()] == [
        ("milk", "007"),
        ("cola", ""),
    ]
    assert cli("check", "--json").json["audited"]
    outdated = {part["name"]: part["outdated"] for part in cli("status", "--json").json["parts"] if part["outdated"]}
    if stored["release"] < "0.3":
        assert {"synth/mine/", "splits/"} <= outdated.keys() and all("no record" in why for why in outdated.values())
    elif stored["release"] < "0.4":
        # The recipe `mine` extends a level, whose blur now follows the product's size; and scenes crumple bags.
        assert outdated.keys() == {"synth/mine/", "synth/held/"}
    else:
        assert not outdated
    level = Dataset.open("synth/mine")
    assert level.classes == ("milk", "cola") and len(level) == 4
    for level in (Dataset.open(file.parent) for file in Path("synth").glob("*/manifest.jsonl")):
        for sample in level:
            # OpenCV 4 and 5 round a scene's warps differently, and its JPEG step magnifies that.
            limit = 3 if sample.fields["params"].get("compression") else 1
            assert difference(replay(level.root, sample), level.read(sample)).mean() < limit
    assert cli("synth", "--recipe", "mine.toml", "--format", "png", "--json").json["problems"] == []


def test_scenes_of_0_2_replay(tmp_path):
    with tarfile.open(HERE / "scenes-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    scenes = Dataset.open(tmp_path / "synth/small")
    assert len(scenes) == 6 and not any("products" in sample.fields["params"]["scene"] for sample in scenes)
    assert max(difference(replay(scenes.root, sample), scenes.read(sample)).mean() for sample in scenes) < 1


def test_the_review_and_the_split_hold(cli, stored):
    graded = cli("grade", "--json").json
    assert len(graded["images"]) == stored["crops"] and graded["thresholds"] == [7, 23]
    first, second = graded["images"][:2]
    assert first["rejected"] and (second["label"], second["difficulty"]) == ("milk", "hard")
    before = sorted(contents(Path("splits")))
    assert cli("split", "--json").json["counts"] == stored["counts"]
    assert sorted(set(contents(Path("splits"))) & set(before)) == before


def test_the_products_have_their_ids_and_can_be_renamed(cli, stored):
    assert [(each["id"], each["label"]) for each in cli("products", "--json").json["products"]] == [
        (0, "milk"),
        (1, "cola"),
    ]
    before = {sample.hash: sample.file.partition("/")[0] for sample in Dataset.open("splits")}
    cli("products", "rename", "cola", "Coke")
    assert cli("split", "--json").json["counts"] == stored["counts"]
    split = Dataset.open("splits", reviewed=False)
    assert split.classes == ("milk", "Coke") and {s.hash: s.file.partition("/")[0] for s in split} == before


def test_the_recording_and_the_ledger_open(cli, stored):
    [recording] = Path("target-recordings").iterdir()
    again = cli("capture", "--detector", "motion", "--camera", recording, "-o", "again", "--json").json
    assert (again["take"], again["product"]) == (recording.name, "cola") and again["crops"]
    cli("labels", "convert", "frames", "-o", "converted", "--to", "coco")
    assert not list(Path("converted").glob("*.txt"))  # the ledger showed that they were ours


@needs_torch
def test_the_detectors_run_opens(cli, stored):
    assert cli(*shlex.split(DETECTOR), "--json").json["train_images"] == 3


@needs_torch
@pytest.mark.parametrize("stored", RELEASES[1:], indirect=True)
def test_the_run_and_its_exported_model_answer_as_they_did(cli, stored):
    wanted = stored["predicted"]
    assert np.ptp([image["confidence"] for image in wanted]) > 0.003
    for model in "runs/sdat-nvc", "runs/sdat-nvc/model.onnx":
        answers = cli("predict", model, "source", "--json").json
        assert answers["calibrated"]
        assert [{key: image[key] for key in wanted[0]} for image in answers["images"]] == [
            image | {"confidence": pytest.approx(image["confidence"], abs=3e-4)} for image in wanted
        ]
    if stored["release"] == "0.2.0":
        Path("target-review.jsonl").unlink()  # which that release ignored when adapting
    assert not cli("adapt", "--recipe", "tiny.toml", "--target", "target", "--json").json["trained"]


@pytest.mark.parametrize("stored", RELEASES[2:], indirect=True)
def test_an_exported_model_takes_a_new_product(cli, stored):
    pytest.importorskip("onnx")
    shutil.copytree(min(path for path in Path("source").iterdir() if path.is_dir()), "new/twin")
    assert cli("enrol", "runs/sdat-nvc/model.onnx", "new", "-o", "more.onnx", "--json").json["added"] == ["twin"]


@pytest.mark.parametrize("stored", RELEASES[1:], indirect=True)
def test_an_exported_model_loses_a_product(cli, stored):
    pytest.importorskip("onnx")
    cli("enrol", "runs/sdat-nvc/model.onnx", "--remove", "milk", "--rename", "cola=zero", "-o", "less.onnx")
    answers = [image["label"] for image in cli("predict", "less.onnx", "source", "--json").json["images"]]
    assert answers == [{"cola": "zero"}.get(image["label"]) for image in stored["predicted"]]


@pytest.mark.parametrize("stored", RELEASES[3:], indirect=True)
def test_a_model_that_lost_a_product_answers_as_it_did(cli, stored):
    pytest.importorskip("onnx")
    answers = [image["label"] for image in cli("predict", "regrouped.onnx", "source", "--json").json["images"]]
    assert answers == [{"cola": "zero"}.get(image["label"]) for image in stored["predicted"]]
    assert open_model("regrouped.onnx").card.classes == ("zero",)


@pytest.mark.parametrize("stored", RELEASES[3:], indirect=True)
def test_changed_products_designs_and_a_published_version_hold(cli, stored):
    os.chdir("../branch")
    products = {each["label"]: (each["state"], each["formerly"]) for each in cli("products", "--json").json["products"]}
    assert products == {"tea": ("active", []), "milk": ("retired", []), "Coke": ("active", ["cola"])}
    assert {(sample.file, sample.hash) for sample in Dataset.open("target")} <= load_findings(Path("target")).keys()
    before = Dataset.open("splits").records()
    cli("merge", "../shop")
    split = cli("split", "--json").json
    assert (split["counts"], split["designs"]) == (stored["branch"]["counts"], stored["branch"]["designs"])
    assert list(split["designs"]["tea"]) == ["front", "spring"]
    assert [each["file"] for each in Dataset.open("splits").records()] == [each["file"] for each in before]
    again = cli("publish", "-o", "published", "--to", "imagefolder", "--keep-faces", "--json").json
    assert again["version"]["number"] == 1


@pytest.mark.parametrize("stored", RELEASES[3:], indirect=True)
def test_reviewed_boxes_and_a_split_of_frames_hold(cli, stored):
    os.chdir("../branch")
    assert [(box.label, box.corners) for box in Dataset.open("frames")[0].boxes] == [("tea", (1, 1, 9, 9))]
    before = sorted(Path("frame-splits").rglob("*.png"))
    assert cli("split", "frames", "-o", "frame-splits", "--json").json["counts"] == stored["branch"]["frames"]
    assert before and sorted(Path("frame-splits").rglob("*.png")) == before


@needs_torch
@pytest.mark.parametrize("stored", RELEASES[-1:], indirect=True)
@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("retailkit.toml", "status"),
        ("mine.toml", "synth --recipe mine.toml"),
        ("tiny.toml", "adapt --recipe tiny.toml"),
        ("target/manifest.jsonl", "grade"),
        ("target/.retailkit-review.jsonl", "grade"),
        ("retailkit-products.json", "products"),
        ("../branch/.retailkit/merge.json", "merge . -o ../branch"),
        ("../branch/published/version.jsonl", "diff ../branch/published ../branch/splits"),
        ("splits/split.jsonl", "split"),
        ("splits/.retailkit-provenance.json", "status"),
        ("converted/.retailkit-ledger.jsonl", "labels convert frames -o converted --to voc"),
        ("runs/detector/run.json", DETECTOR),
        ("runs/sdat-nvc/run.json", "predict runs/sdat-nvc source"),
        ("runs/sdat-nvc/model.safetensors", "predict runs/sdat-nvc source"),
        ("runs/sdat-nvc/model.onnx", "predict runs/sdat-nvc/model.onnx source"),
    ],
)
def test_a_file_from_a_newer_version_is_refused_by_name(cli, stored, file, command):
    Path(file).write_bytes(re.sub(rb'(version\\?"?\s?[:=]\s?)\d', rb"\g<1>9", Path(file).read_bytes()))
    message = cli(*shlex.split(command), code=1 if "provenance" in file else 2).stderr  # status goes on
    assert Path(file).name in message and "upgrade retailkit" in message
