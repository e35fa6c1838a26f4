"""Each published folder is loaded by its real consumer."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from retailkit._core.hashing import file_hash
from retailkit.data import Dataset, Project, read_image
from retailkit.data.decisions import Decisions
from retailkit.labels import convert_labels
from retailkit.publish import publish_dataset
from retailkit.split import split_dataset
from retailkit.synth import synthesise_dataset
from tests.labels.samples import ROW, make
from tests.publish.samples import example_on, run_examples
from tests.samples import contents, difference, photo, red_and_blue_swapped
from tests.split.samples import add_take

CLASSES = ("milk", "Test strips", "cola")
"""Not in sorted order, and the second has neither val nor test images."""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = Project.create(tmp_path_factory.mktemp("private") / "shop").root
    make(root, {"products.csv": "name,barcode\nmilk,001\nTest strips,\ncola,003"})
    with (root / "retailkit.toml").open("a") as settings:
        print('[licences]\ntarget = "CC BY 4.0 | <b>"', file=settings)
    for label, takes in ("milk", "abcd"), ("cola", "efgh"):
        for take in takes:
            add_take(root / "target", label, take, 2)
    (root / "target/classes.txt").write_text("\n".join(CLASSES))
    split_dataset(root / "target", root / "splits", train=8, val=3, test=1)
    make(root / "source", {"Test strips/a.jpg": None, "milk/b.png": None})
    shutil.copy(min(root.glob("splits/test/easy/milk/*")), root / "source/milk/held-out.jpg")
    synthesise_dataset(root / "source", root / "synth", "E")
    return root


def published(project, out, to):
    result = publish_dataset(project, out, to, include=[project / "synth/E"])
    assert result.problems == () and result.classes == CLASSES
    return result


def lines(folder):
    return [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]


def test_hugging_face_has_the_same_labels_in_every_split(project, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    counts = published(project, tmp_path / "out", "huggingface").counts
    (tmp_path / "out").rename(moved := tmp_path / "moved")
    example, card = run_examples(moved / "README.md"), (moved / "README.md").read_text()
    named = example["dataset"]
    assert example["product"] in CLASSES and len(example["validation"]) == counts["val"]
    assert "| train | validation | test |" in card and not re.search(r"(?<!--)\bval\b", card)
    for loaded in named, datasets.load_dataset("imagefolder", data_dir=moved):
        assert [len(loaded[split]) for split in ("train", "validation", "test")] == list(counts.values())
        for row in (row for split in loaded.values() for row in split):
            assert row["label"] == CLASSES.index(row["product"]) and min(row["image"].size) > 50
            assert row["barcode"] == ["001", "", "003"][row["label"]] and row["synthetic"] == (row["level"] == "E")
    assert all(tuple(split.features["label"].names) == CLASSES for split in named.values())
    assert set(named["test"]["difficulty"]) == {"easy", "medium", "hard"} and all(named["test"]["take"])


def test_imagefolder_has_the_same_ids_in_every_subset(project, tmp_path):
    pytest.importorskip("torchvision")
    result = published(project, tmp_path, "imagefolder")
    example = run_examples(result.card)
    for subset, number in result.counts.items():
        wanted = {
            os.path.join(subset, line["file_name"]): CLASSES.index(line["product"]) for line in lines(tmp_path / subset)
        }
        assert dict(example[subset].samples) == wanted and len(wanted) == number


@pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the detect extra")
def test_ultralytics_trains_on_what_is_published_and_converted(project, tmp_path):
    published(project, tmp_path / "classes", "ultralytics")
    stems = [f"{video}_frame_{frame}" for video in "abcde" for frame in range(2)]
    make(
        tmp_path / "frames",
        {"classes.txt": "no\nmilk"} | {f"{s}.jpg": None for s in stems} | {f"{s}.txt": ROW for s in stems},
    )
    boxes = tmp_path / "images/boxes"  # ultralytics replaces the last `images` in a path to find its labels
    assert publish_dataset(tmp_path / "frames", boxes, "ultralytics").counts == {"train": 8, "val": 2}
    convert_labels(tmp_path / "frames", tmp_path / "images/converted", "yolo")
    examples = {str(folder): example_on(folder / "README.md") for folder in (tmp_path / "classes", boxes)}
    code = """
import contextlib, json, sys
from ultralytics import YOLO
from ultralytics.data import YOLODataset, utils
utils.check_font = lambda *_: None  # which would download one
found, train = [], YOLO.train
def train_briefly(yolo, data):
    train(yolo, data=data, epochs=1, imgsz=64, workers=0, plots=False, amp=False)
    val = yolo.trainer.test_loader.dataset
    ids = [s[1] for s in val.samples] if "yaml" not in data else [int(i) for x in val.labels for i in x["cls"].flat]
    found.append([list(yolo.names.values()), sorted(set(ids))])
YOLO.train = train_briefly
for (folder, example), model in zip(json.loads(sys.argv[1]).items(), ["yolo11n-cls", "yolov5nu"]):
    with contextlib.chdir(folder):
        YOLO(f"{model.removesuffix('u')}.yaml").save(f"{model}.pt")  # random weights, in place of a download
        exec(example, {})
data = utils.check_det_dataset("images/converted/data.yaml")
val = YOLODataset(data["val"], data=data, augment=False)
rows = {(int(x["cls"][0, 0]), *(round(float(value), 4) for value in x["bboxes"][0])) for x in val.labels}
found.append([list(data["names"].values()), sorted(rows)])
open("found.json", "w").write(json.dumps(found))
"""
    environment = os.environ | {"YOLO_OFFLINE": "1", "YOLO_CONFIG_DIR": str(tmp_path)}
    command = [sys.executable, "-c", code, json.dumps(examples)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "found.json").read_text()) == [
        [["0_milk", "1_Test strips", "2_cola"], [0, 2]],
        [["no", "milk"], [1]],
        [["no", "milk"], [[1, 0.25, 0.5, 0.3, 0.4]]],
    ]


def test_the_card_tells_how_it_was_made_and_its_commands_rebuild_it(project, cli, tmp_path, monkeypatch):
    result = published(project, tmp_path / "out", "imagefolder")
    card, files = result.card.read_text(), contents(result.folder)
    assert "| target | CC BY 4.0 \\| \\<b\\> |" in card and "| source | Not stated" in card and "found no leak" in card
    assert "held-out" in result.notes[0] and sum(line["synthetic"] for line in lines(result.folder / "train")) == 2
    limits = card.partition("## What it is not fit for")[2].partition("##")[0]
    assert "under 10 images of Test strips, cola, milk" in limits and "too high" not in limits and "truth" not in limits
    shared = {file: data for file, data in files.items() if not file.startswith(".")}
    assert not any(b"private" in data for data in shared.values())
    sums = dict(line.split("  ")[::-1] for line in shared.pop("SHA256SUMS").decode().splitlines())
    assert sums == {file: hashlib.sha256(data).hexdigest() for file, data in shared.items()}

    monkeypatch.chdir(elsewhere := Project.create(tmp_path / "elsewhere").root)
    for name in "source", "target":
        shutil.copytree(project / name, name, dirs_exist_ok=True)
    for name in "products.csv", "retailkit.toml":
        shutil.copy(project / name, name)
    for line in card.partition("## Rebuilding")[2].split("\n    ")[1:]:
        if line.startswith("retailkit split"):  # this photo came after the split, which would leave its crop out
            Path("source/milk/held-out.jpg").unlink()
        cli(*shlex.split(line)[1:])
        shutil.copy(project / "source/milk/held-out.jpg", "source/milk")
    rebuilt = contents(elsewhere / "out")
    assert {file for file, data in shared.items() if rebuilt.get(file) != data} <= {"README.md"}


def test_a_leak_is_a_problem_and_is_on_the_card(cli, tmp_path):
    make(
        tmp_path / "d",
        {"train/cola/a.jpg": None, "train/milk/a.jpg": None, "test/milk/b.jpg": None, "test/milk/c.jpg": "x"},
    )
    shutil.copy(tmp_path / "d/train/milk/a.jpg", tmp_path / "d/test/milk/a.jpg")
    said = cli("publish", "d", "-o", "out", "--to", "imagefolder", code=1).stderr
    assert "train/milk/a.jpg: leaks" in said and "c.jpg: is not an image" in said
    assert "audit found 1 image" in (tmp_path / "out/README.md").read_text()


def test_images_are_upright_srgb_and_lose_their_exif(tmp_path):
    (folder := tmp_path / "d/cola").mkdir(parents=True)
    for name, orientation, profile in (
        ("a.jpg", 1, None),
        ("b.jpg", 6, None),
        ("c.jpg", 1, red_and_blue_swapped()),
        ("d.tif", 1, None),
    ):
        (exif := Image.Exif()).update({0x0112: orientation, 0x013B: "the owner"})
        Image.fromarray(photo(ord(name[0]))).save(folder / name, exif=exif, icc_profile=profile)
    out = publish_dataset(folder.parent, tmp_path / "out", "imagefolder").folder / "train"
    assert len(lines(out)) == 4
    for line in lines(out):
        assert b"the owner" not in (path := out / line["file_name"]).read_bytes() and path.suffix == ".jpg"
        assert difference(np.array(Image.open(path)), read_image(folder.parent / line["origin"])).mean() < 2


def test_publishing_again_drops_what_was_rejected_and_keeps_an_edited_card(cli, source, tmp_path):
    cli(*(line := ["publish", "source", "-o", "out", "--to", "huggingface"]))
    (tmp_path / "out/README.md").write_text("mine")
    Decisions(source).add({"hash": file_hash(Dataset.open(source).path(Dataset.open(source)[0])), "rejected": True})
    assert "README.md: is not as retailkit wrote it" in cli(*line, code=1).stderr
    assert len(list(tmp_path.glob("out/train/*/*.jpg"))) == 5 and (tmp_path / "out/README.md").read_text() == "mine"
    assert "holds other files" in cli("publish", "out", "-o", "source", "--to", "imagefolder", code=2).stderr


def test_the_card_and_the_check_tell_of_a_take_that_was_cut_across_subsets(cli, tmp_path):
    split_dataset(add_take(tmp_path / "target", "cola", "only", 8), tmp_path / "s")
    cli("publish", "s", "-o", "out", "--to", "imagefolder")
    card = (tmp_path / "out/README.md").read_text()
    assert "no leak" not in card and "(cola), one take is cut" in card and "scores will be too high" in card
    said = cli("check", "s").output
    assert "no leaks" not in said and "one take is cut" in said


def test_no_stage_takes_a_split_that_was_left_halfway(cli, project, tmp_path):
    line = ["split", project / "target", "-o", "s"]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("retailkit.split.splitting._save_report", Mock(side_effect=KeyboardInterrupt))
        split_dataset(project / "target", "s")
    for stage in "publish s -o out --to imagefolder", "synth s/train -o out --level E", "split s/test/easy -o out":
        assert "s: is unfinished" in cli(*stage.split(), code=2).stderr
    assert not (tmp_path / "out").exists() and "is unfinished" in cli("check", "s", code=1).output
    cli(*line)
    cli("publish", "s", "-o", "out", "--to", "imagefolder")


@pytest.mark.parametrize("selected", ["folder", "include", "earlier"])
def test_a_selection_is_published_with_no_command_that_would_give_another_dataset(project, tmp_path, selected):
    folder, include = Dataset.open(project / "splits"), Dataset.open(project / "synth/E")
    if selected == "folder":
        folder = folder.filter(label="milk")
    elif selected == "include":
        include = include.filter(label="milk")
    else:
        folder = split_dataset(Dataset.open(project / "target").filter(label="milk"), tmp_path / "s").dataset
    result = publish_dataset(folder, tmp_path / "out", "huggingface", include=[include], keep_faces=True)
    given = Counter(sample.label for sample in (*folder, *include))
    barred = Counter(milk=selected != "earlier")  # the held-out view, unless a new split has left its crop out
    assert Counter(sample.label for sample in result.dataset) == given - barred
    card = result.card.read_text()
    assert "No command makes this dataset again" in card and "retailkit publish" not in card and "| target |" in card


def test_a_detection_set_is_published_without_rejected_or_filtered_frames(tmp_path):
    files = {f"{name}.{suffix}": data for name in "abc" for suffix, data in (("jpg", None), ("txt", ROW))}
    frames = make(tmp_path / "frames", {"classes.txt": "no\nmilk", **files})
    Decisions(frames).add({"hash": file_hash(frames / "a.jpg"), "rejected": True})
    for source, origins in (frames, {"b.jpg", "c.jpg"}), (Dataset.open(frames).filter(file="c.jpg"), {"c.jpg"}):
        result = publish_dataset(source, tmp_path / "out", "ultralytics", keep_faces=True)
        assert {line["origin"] for folder in tmp_path.glob("out/images/*") for line in lines(folder)} == origins
        assert ("retailkit publish frames" in result.card.read_text()) == (source is frames)
