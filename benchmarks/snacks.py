"""The Snacks task: a shop's own catalogue of 82 bags, and the 525 crops of its shelves that have a product.

    python -m benchmarks.snacks FOLDER [match] [packshots] [unlabelled] [answers] [thousand]

Models are kept in the folder, so that a part can be run again without training. Settings were chosen on the first 41
products by name.

These were tried on that half, in shorter trials, and left out:

- More training on confused products, colour histograms, packs behind the product, and other weights and shrinkage in
  the discriminant gained nothing beyond chance.
- MobileNetV3 gained a point or two on snacks, and lost seven on covers.
- RapidOCR read words in 44% of the crops. It added 4 points to a weaker model, at 147 ms a crop.
- zxing found no legible barcode.
- For a thousand products, a head with five times the rate, and rounds of fifty products, both began more slowly.
"""

import csv
import shutil
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.harness import DATA, Table, run_parts
from benchmarks.match import draw_pack
from benchmarks.shop import KINDS, accuracy, in_float32, ms_on_one_core, photos, trained
from retailkit.data.opening import open_input
from retailkit.match import MatchedImage, match_images
from retailkit.predict import open_model

SNACKS = DATA / "snacks"
CATALOGUE = SNACKS / "catalogue"
PRODUCTS = {row["product"]: row for row in csv.DictReader((SNACKS / "products.csv").read_text().splitlines())}
SECOND_HALF = sorted(PRODUCTS)[len(PRODUCTS) // 2 :]
ANSWERS = 40


class Crops(NamedTuple):
    """`truth` has each file's product, or "absent" or "unsure"; the files' names tell nothing."""

    folder: Path
    truth: dict[str, str]

    @property
    def scored(self) -> list[str]:
        return [file for file, product in self.truth.items() if product in PRODUCTS]


@cache
def crops(folder: Path) -> Crops:
    rows = list(csv.DictReader((SNACKS / "boxes.csv").read_text().splitlines()))
    frame, truth = cache(lambda name: Image.open(SNACKS / "frames" / name)), {}
    folder.mkdir(parents=True, exist_ok=True)
    for number, row in zip(np.random.default_rng(0).permutation(len(rows)), rows, strict=True):
        file, box = f"{number:03}x.jpg", [int(row[side]) for side in ("left", "top", "right", "bottom")]
        frame(row["file"]).crop(box).save(folder / file, quality=95)
        truth[file] = row["product"]
    return Crops(folder, truth)


def parts_of(task: Crops, is_so: dict[str, bool]) -> tuple[float, str]:
    """The percentage of crops of which something is so; and as text, that of some parts of them."""
    by_part = defaultdict(list)
    for file, value in is_so.items():
        by_part["redesigned" if PRODUCTS[task.truth[file]]["redesigned"] == "yes" else "same design"].append(value)
        if task.truth[file] in SECOND_HALF:
            by_part["second half"].append(value)
    parts = ", ".join(f"{name} {100 * np.mean(values):.1f}" for name, values in sorted(by_part.items()))
    return 100 * np.mean(list(is_so.values())), parts


def top_1(model: Path, task: Crops) -> tuple[float, str]:
    answers = open_model(model)([task.folder / file for file in task.scored], min_confidence=0)
    return parts_of(task, {f: answer.label == task.truth[f] for f, answer in zip(task.scored, answers, strict=True)})


def report(table: Table, title: str, model: Path, task: Crops, target: float) -> None:
    whole, parts = top_1(model, task)
    table.at_least(f"{title}: top-1 accuracy, %", whole, target)
    print(f"  {parts}")
    answers = open_model(model)([task.folder / file for file in task.scored])
    right = [a.label == task.truth[file] for file, a in zip(task.scored, answers, strict=True) if a.label]
    labelled = 100 * len(right) / len(answers)
    table.figure("  with no answer forced: labelled, right", f"{labelled:.1f} {100 * np.mean(right):.1f}")
    others = [each.path(sample) for each in (photos(kind, scored=True) for kind in KINDS) for sample in each[::4]]
    named = sum(bool(answer.label) for answer in open_model(model)(others))
    table.figure("  photos of other goods with a label", f"{named} of {len(others)}")


def matched(task: Crops) -> dict[str, MatchedImage]:
    return {image.file: image for image in match_images(CATALOGUE, task.folder, f"{task.folder}-matched").images}


def match(work: Path, table: Table) -> None:
    task = crops(work / "crops")
    images = matched(task)
    labelled, parts = parts_of(task, {file: bool(images[file].label) for file in task.scored})
    table.at_least("match: labelled, %", labelled, 60)
    print(f"  {parts}; by {dict(Counter(images[file].by for file in task.scored))}")
    right, parts = parts_of(task, {f: images[f].label == task.truth[f] for f in task.scored if images[f].label})
    table.at_least("  right, % of those", right, 98)
    print(f"  {parts}")
    absent = [bool(images[file].label) for file, product in task.truth.items() if product == "absent"]
    table.figure("  packs that the catalogue lacks, with a label", f"{sum(absent)} of {len(absent)}")


def packshots(work: Path, table: Table) -> None:
    model, ran = trained(work / "packshots", None, "--source", CATALOGUE)
    task = crops(work / "crops")
    report(table, "From packshots alone", model, task, 90)
    table.at_most("  minutes", ran.seconds / 60, 15)
    table.at_most("  ms an image on one core, with the default export", ms_on_one_core(model), 25)
    exact = in_float32(model)
    table.figure("  with --no-int8: accuracy, ms", f"{top_1(exact, task)[0]:.1f} {ms_on_one_core(exact):.0f}")


def unlabelled(work: Path, table: Table) -> None:
    task = crops(work / "crops")
    model, ran = trained(work / "unlabelled", None, "--source", CATALOGUE, "--target", task.folder)
    report(table, "With the unlabelled crops", model, task, 95)
    table.at_most("  minutes", ran.seconds / 60, 20)


def answers(work: Path, table: Table) -> None:
    """The user is asked about the largest groups, and gives each the product of most of its crops. They untick none."""
    shutil.rmtree(work / "asked", ignore_errors=True)
    task, groups = crops(work / "asked" / "crops"), defaultdict(list)
    for image in matched(task).values():
        groups[image.look_alikes].append(image.file)
    groups.pop(None, None)
    dataset = open_input(task.folder)
    about = {sample.file: dataset.decisions.about(sample) for sample in dataset}
    for number, files in enumerate(sorted(groups.values(), key=len, reverse=True)[:ANSWERS], 1):
        [(product, _)] = Counter(task.truth[file] for file in files).most_common(1)
        if product in PRODUCTS:
            dataset.decisions.add(*(about[file] | {"label": product} for file in files))
        if number % 10 == 0 or number == len(groups):
            images = matched(task)
            right = [images[file].label == task.truth[file] for file in task.scored if images[file].label]
            figures = f"{100 * len(right) / len(task.scored):.1f} {100 * np.mean(right):.1f}"
            table.figure(f"match after {number} answers: labelled, right", figures)
    model, _ = trained(work / "answered", None, "--source", CATALOGUE, "--target", task.folder)
    report(table, f"With at most {ANSWERS} answers", model, task, 98)


def thousand(work: Path, table: Table) -> None:
    """The 187 real products, with drawn ones. It compares with this script's `packshots`, and that of `shop`."""
    catalogue = work / "thousand-products"
    for kind in "snacks", *KINDS:
        shutil.copytree(DATA / kind / "catalogue", catalogue, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for seed in range(1000 - sum(path.is_dir() and "drawn" not in path.name for path in catalogue.iterdir())):
        (catalogue / f"drawn-{seed}").mkdir(exist_ok=True)
        draw_pack(seed).save(catalogue / f"drawn-{seed}/front.jpg", quality=92)
    model, ran = trained(work / "thousand", None, "--source", catalogue)
    table.at_most("1,000 products: minutes", ran.seconds / 60, 45)
    table.at_most("  the largest process, MB", ran.peak_mb, 4000)
    task = crops(work / "crops")
    rows = {"snacks": [top_1(each, task)[0] for each in (model, work / "packshots/model.onnx")]}
    rows |= {kind: [accuracy(each, kind)[0] for each in (model, work / "shop-packshots/model.onnx")] for kind in KINDS}
    for kind, (among_many, alone) in rows.items():
        table.at_most(f"  {kind}: points lost, to {among_many:.1f}", alone - among_many, 5)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (match, packshots, unlabelled, answers, thousand)}, __doc__)
