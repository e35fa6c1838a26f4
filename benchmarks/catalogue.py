"""From packshots and unlabelled photos to a classifier: what each part adds, and adding products to a trained run.

python -m benchmarks.catalogue FOLDER [parts] [new-products]

Matches, shake and resolution each add six points or more. Crops to the matched box, a second round of labels and
averaged weights add none, so the recipe `catalogue` leaves them out. Nor does adaptation, on this sharp target; the
recipe keeps a little of it for blurred crops that matching leaves.
"""

import shutil
from pathlib import Path

import numpy as np

from benchmarks.harness import Table
from benchmarks.tasks import PRODUCTS, STORE, Job, Result, Task, first_ten, run_parts, some_of, store_of
from retailkit._core.hashing import file_hash
from retailkit.data import Dataset
from retailkit.imaging.images import encode_image
from retailkit.match import match_images
from retailkit.predict import predict_images

SHORT = {"images.size_px": 96, "training.steps": 400, "training.lr": 0.004, "training.frozen": 0.0}
FURTHER = {"warm_up.steps": 0, "training.steps": 100, "training.lr": 0.001, "training.frozen": 0.0}


def crop_to_boxes(matched: Path, out: Path) -> Path:
    """A square about each box, with a margin."""
    dataset = Dataset.open(matched)
    for sample in dataset.filter(lambda sample: sample.fields["box"] is not None):
        left, top, right, bottom = sample.fields["box"]
        reach, x, y = max(right - left, bottom - top) * 1.15 / 2, (left + right) / 2, (top + bottom) / 2
        crop = dataset.read(sample)[max(0, int(y - reach)) : int(y + reach), max(0, int(x - reach)) : int(x + reach)]
        (out / sample.file).parent.mkdir(parents=True, exist_ok=True)
        (out / sample.file).write_bytes(encode_image(crop))
    return out


def label_again(trained: Path, unmatched: Path, out: Path) -> Path:
    """The unmatched images of which a run is sure, under its labels."""
    from retailkit.adapt import open_run

    for image in predict_images(open_run(trained), unmatched, min_confidence=0.9).images:
        if image.label:
            (out / image.label).mkdir(parents=True, exist_ok=True)
            shutil.copy(unmatched / image.file, out / image.label)
    return out


def averaged(runs: list[Path], out: Path, scored: Path) -> Result:
    from retailkit.adapt import evaluate_run
    from retailkit.adapt.run_files import read_tensors, write_tensors

    weights = [read_tensors(folder / "model.safetensors")[0]["network"] for folder in runs]
    mean = {key: (sum(each[key] for each in weights) / len(runs)).to(last.dtype) for key, last in weights[-1].items()}
    write_tensors(shutil.copytree(runs[-1], out, dirs_exist_ok=True) / "model.safetensors", {"network": mean}, {})
    return Result(evaluate_run(out, scored, min_confidence=0, report=False, device="cpu"), 0, 0)


def parts(work: Path, table: Table):
    ten, packshots = first_ten(work), some_of("catalogue", PRODUCTS[:10], work / "ten-catalogue")
    matched = match_images(packshots, ten.source, work / "ten-matched", workers=1)
    both = [packshots, matched.folder]

    def job(name: str, sources: list[Path], settings: dict, **options) -> Job:
        options = {"method": "source-only", "mix": "O+shake", "settings": settings} | options
        return Job(work / f"part-{name}", Task(sources, ten.source, ten.scored), options)

    boxes = crop_to_boxes(matched.folder, work / "ten-boxes")
    large = {"images.size_px": 160, "training.frozen": 0.25, "training.lr": 0.003}
    rows = {
        "Packshots and shake, 96 px": job("packshots", [packshots], SHORT),
        "Packshots and matches, no shake": job("sharp", both, SHORT, mix="O"),
        "Packshots, matches and shake": job("96", both, SHORT),
        "  and crops to the matched box": job("boxes", [*both, boxes], SHORT),
        "  at 160 px, a quarter frozen": job("160", both, SHORT | large),
        "  at 128 px": job("128", both, SHORT | {"images.size_px": 128}),
    }
    for name, result in zip(rows, (yield list(rows.values())), strict=True):
        table.figure(name, result.line())

    first = work / "part-128"
    again = label_again(first, matched.unmatched, work / "ten-second-round")
    adapting = {"warm_up.steps": 0, "training.steps": 30, "training.lr": 0.001}
    rows = {
        "    then 100 more steps": job("further", both, FURTHER, start_from=first),
        "    then 100 with a second round of labels": job("second-round", [*both, again], FURTHER, start_from=first),
        "    then 30 of SDAT+NVC": job("adapted", both, adapting, start_from=first, method="sdat-nvc"),
    }
    for name, result in zip(rows, (yield list(rows.values())), strict=True):
        table.figure(name, result.line())
    mean = averaged([first, work / "part-further"], work / "part-averaged", ten.scored)
    table.figure("    the mean of the weights before and after 100 steps", mean.line())


def halved(task: Task, out: Path) -> tuple[Task, Path]:
    """The task with half its images as its target; and the rest, which no run then sees."""
    dataset = Dataset.open(task.target)
    for sample in dataset:
        copy = out / ("target", "unseen")[int(file_hash(dataset.path(sample)), 16) % 2] / sample.file
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(dataset.path(sample), copy)
    return Task(task.source, out / "target", task.scored), out / "unseen"


def new_products(work: Path, table: Table):
    """Store with the first fifteen products, and then all twenty. Adding learns the old run's answers for its target,
    which would flatter it there, so half the scored images are kept out of the target."""
    from retailkit.adapt import evaluate_run

    options = {"method": "sdat-nvc", "mix": "O+E+M", "seed": 0}
    afresh = Job(work / "store-sdat-nvc-O+E+M-0", STORE, options, work / "store-warm-up-O+E+M-0")
    fifteen, _ = halved(store_of(PRODUCTS[:15], work, "fifteen"), work / "fifteen-halves")
    twenty, unseen = halved(STORE, work / "twenty-halves")
    old, fresh = yield [Job(work / "fifteen", fifteen, options), afresh]
    [new] = yield [Job(work / "added", twenty, options | {"start_from": work / "fifteen"})]

    def by_product(scores) -> dict[str, float]:
        return {product.name: 100 * product.overall.accuracy for product in scores.products if product.known}

    before, after, anew = (by_product(result.scores) for result in (old, new, fresh))
    for name, accuracy in after.items():
        table.figure(f"{name}: before, after", f"{before.get(name, np.nan):.0f} {accuracy:.0f}")
    for group, names in ("old", PRODUCTS[:15]), ("new", PRODUCTS[15:]):
        means = (np.mean([scores.get(name, np.nan) for name in names]) for scores in (before, after, anew))
        table.figure(f"The {group} products: before, after, trained afresh", "{:.1f} {:.1f} {:.1f}".format(*means))
    table.at_most("Points that the old products lose", np.mean([before[name] - after[name] for name in before]), 1)
    before, after = (
        by_product(evaluate_run(work / name, unseen, min_confidence=0, report=False)) for name in ("fifteen", "added")
    )
    table.at_most("  on the half that is in no target", np.mean([before[name] - after[name] for name in before]), 1)
    table.at_most("Share of the time of training afresh", new.core_s / min(fresh.core_s, old.core_s), 1 / 3)


if __name__ == "__main__":
    run_parts({"parts": parts, "new-products": new_products}, __doc__)
