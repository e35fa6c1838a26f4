"""A whole shop of 105 products, enrolling products into a model, and answers from video.

python -m benchmarks.shop FOLDER [packshots] [unlabelled] [enrol] [siblings] [video] [--minutes N]

Models are kept in the folder, so that a part can be run again without training.

With 154 px, every patch and only hand-held scenes, `packshots` meets its targets here, but takes twice as long and does
less well on shelves. On produce, nearest neighbours, a second mean for each product and a correction for hubs each
gained a point at most. Another draw of the discriminant's scenes moves a figure by up to three points.
"""

import argparse
import itertools
import json
import os
import shutil
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from benchmarks.harness import DATA, RETAILKIT, Run, Table, run
from benchmarks.tasks import PRODUCTS, some_of
from retailkit._core.hashing import file_hash
from retailkit.data import Dataset
from retailkit.predict import open_model
from retailkit.predict.classifier import card_text
from retailkit.predict.onnx_head import attach, attached

KINDS = "cartons", "covers", "produce"
TARGETS = {"packshots": (84, 98, 65), "unlabelled": (92, 95, 75)}
MINUTES = {"packshots": 15, "unlabelled": 45}


def photos(kind: str, scored: bool) -> Dataset:
    """Those that are scored, or those that may be learnt from without their labels."""
    if kind == "covers":
        return Dataset.open(DATA / "covers/photos").filter(lambda s: (Path(s.file).stem in ("droid", "e63")) == scored)
    return Dataset.open(DATA / kind / ({"cartons": "shaken", "produce": "test"}[kind] if scored else "store"))


def is_right(model: Path, dataset: Dataset) -> np.ndarray:
    answers = open_model(model)(list(map(dataset.path, dataset)), min_confidence=0)
    return np.array([answer.label == sample.label for answer, sample in zip(answers, dataset, strict=True)])


def accuracy(model: Path, kind: str) -> tuple[float, float]:
    """Top-1, in percent: of all the kind's products, and of the second half, on which no setting was chosen."""
    right = is_right(model, dataset := photos(kind, scored=True))
    later = [sample.label in dataset.classes[len(dataset.classes) // 2 :] for sample in dataset]
    return 100 * right.mean(), 100 * right[later].mean()


def trained(out: Path, minutes: float | None, *options) -> tuple[Path, Run]:
    """The exported model, and what training it with the default recipe took."""
    if not (clock := out.with_suffix(".json")).exists():
        shutil.rmtree(out, ignore_errors=True)
        options += ("--minutes", minutes) if minutes else ()
        ran = run([*RETAILKIT, "adapt", "-o", out, *options], cores=2, codes=(0, 1))
        print(*(line for line in ran.output.splitlines() if not line.endswith(" left")), sep="\n")
        clock.write_text(json.dumps(ran))
    if not (model := out / "model.onnx").exists():
        run([*RETAILKIT, "export", out])
    return model, Run(*json.loads(clock.read_text()))


def in_float32(model: Path) -> Path:
    run([*RETAILKIT, "export", model.parent, "--no-int8", "-o", out := model.with_name("float32.onnx")])
    return out


def whole_shop(name: str, work: Path, table: Table, minutes: float | None) -> None:
    for kind in KINDS:
        shutil.copytree(
            DATA / kind / "catalogue", work / "catalogue", dirs_exist_ok=True, copy_function=shutil.copyfile
        )
    options = ["--source", work / "catalogue"]
    if name == "unlabelled":
        (target := work / "photos").mkdir(exist_ok=True)
        for dataset in (photos(kind, scored=False) for kind in KINDS):
            for path in map(dataset.path, dataset):
                shutil.copyfile(path, target / f"{file_hash(path)}.jpg")
        options += ["--target", target]
    model, ran = trained(work / f"shop-{name}", minutes, *options)
    table.at_most(f"Shop, {name}: minutes on two cores", ran.seconds / 60, MINUTES[name])
    for kind, wanted in zip(KINDS, TARGETS[name], strict=True):
        whole, later = accuracy(model, kind)
        table.at_least(f"  {kind}; the second half {later:.1f}", whole, wanted)
    table.figure("  quantised by default", str(open_model(model).card.int8))


def ms_on_one_core(model: Path) -> float:
    cores, dataset = os.sched_getaffinity(0), photos("cartons", scored=True)
    os.sched_setaffinity(0, [min(cores)])
    classifier, image = open_model(model), dataset.read(dataset[0])
    seconds = median(timeit.repeat(lambda: classifier(image), number=1, repeat=40))
    os.sched_setaffinity(0, cores)
    return 1000 * seconds


def with_random_products(model: Path, count: int, out: Path) -> Path:
    """Only their number bears on the time."""
    graph, rng = onnx.load(model), np.random.default_rng(0)
    before = attached(graph)
    means = np.vstack([before.means, rng.normal(0, 0.02, (count, before.means.shape[1])).astype(np.float32)])
    card = replace(open_model(model).card, classes=tuple(map(str, range(len(means)))))
    enrolled = np.pad(before.enrolled, (0, count), constant_values=True)
    attach(graph, replace(before, means=means, enrolled=enrolled), card)
    graph.metadata_props[0].value = card_text(card)
    onnx.save(graph, out)
    return out


def enrol(work: Path, table: Table, minutes: float | None) -> None:
    model, _ = trained(work / "cartons", minutes, "--source", DATA / "cartons/catalogue")
    more, (before, _) = work / "with-covers.onnx", accuracy(model, "cartons")
    ran = run([*RETAILKIT, "enrol", model, DATA / "covers/catalogue", "-o", more], cores=2)
    whole, later = accuracy(more, "covers")
    table.at_least(f"60 covers enrolled into 20 cartons; the second half {later:.1f}", whole, 85)
    table.at_most(f"  points that the cartons lose, from {before:.1f}", before - accuracy(more, "cartons")[0], 2)
    table.at_most("  seconds for each product", ran.seconds / 60, 3)
    for kind in KINDS:
        dataset = photos(kind, scored=True)
        answers = open_model(more)(list(map(dataset.path, dataset)))
        table.figure(f"  {kind} that get a label, %", 100 * np.mean([bool(a.label) for a in answers]))
    table.at_most("ms an image on one core", ms := ms_on_one_core(model), 25)
    many = with_random_products(model, 5000, work / "5000.onnx")
    table.at_most("  and 5,000 more products, times as long", ms_on_one_core(many) / ms, 1.5)


def siblings(work: Path, table: Table, minutes: float | None) -> None:
    """The last five cartons, which are flavours of brands among the first fifteen."""
    fifteen, _ = trained(work / "fifteen", minutes, "--source", some_of("catalogue", PRODUCTS[:15], work / "old"))
    retrained, _ = trained(work / "cartons", minutes, "--source", DATA / "cartons/catalogue")
    enrolled, new = work / "with-siblings.onnx", some_of("catalogue", PRODUCTS[15:], work / "new")
    print(run([*RETAILKIT, "enrol", fifteen, new, "-o", enrolled], codes=(0, 1)).output)
    dataset = photos("cartons", scored=True)
    is_new = np.array([sample.label in PRODUCTS[15:] for sample in dataset])
    for name, model in {"Fifteen cartons": fifteen, "  five enrolled": enrolled, "  retrained": retrained}.items():
        right = 100 * is_right(model, dataset)
        table.figure(f"{name}: the fifteen, the five", f"{right[~is_new].mean():.1f} {right[is_new].mean():.1f}")


def video(work: Path, table: Table, minutes: float | None) -> None:
    model, _ = trained(work / "cartons", minutes, "--source", DATA / "cartons/catalogue")
    for detector, name in itertools.product(("motion", "open"), ("can", "flask", "tub")):
        ran = run([*RETAILKIT, "predict", model, DATA / f"video/{name}.mp4", "--detector", detector, "--json"])
        passes = json.loads(ran.output.splitlines()[-1])["passes"]
        table.at_most(f"{name}, {detector}: passes more or fewer than one", abs(len(passes) - 1), 0)


def main() -> None:
    parts = {name: partial(whole_shop, name) for name in TARGETS} | {
        part.__name__: part for part in (enrol, siblings, video)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--minutes", type=float, help="A shorter budget for training than the recipe's.")
    arguments, table = parser.parse_args(), Table()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        parts[name](arguments.folder.absolute(), table, arguments.minutes)
    table.close()


if __name__ == "__main__":
    main()
