"""The adaptation tasks, and runs on them. Runs are kept, so that a benchmark can be stopped and taken up again."""

import argparse
import json
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from benchmarks.harness import DATA, Table
from retailkit._core.parallel import parallel_map

CARTONS = DATA / "cartons"
PRODUCTS = sorted(path.name for path in (CARTONS / "store").iterdir())


class Task(NamedTuple):
    source: Path | list[Path]
    target: Path
    scored: Path


class Job(NamedTuple):
    """`options` go to `train_classifier`. Jobs with one `warm_up` folder share that phase, which gives the same weights
    as running it in each; each is charged its time."""

    run: Path
    task: Task
    options: dict
    warm_up: Path | None = None


class Result(NamedTuple):
    """`core_s` is processor time, which other work on the machine changes less than it does the clock's."""

    scores: object
    core_s: float
    data_share: float

    def percents(self, products: list[str] | None = None) -> list[float]:
        """Accuracy by difficulty, and their average, over some products or all."""
        chosen = [product for product in self.scores.products if products is None or product.name in products]
        shares = []
        for name in self.scores.difficulties:
            rates = [product.difficulties[name] for product in chosen if name in product.difficulties]
            shares.append(100 * np.average([rate.accuracy for rate in rates], weights=[rate.images for rate in rates]))
        return [*shares, float(np.mean(shares))]

    def line(self) -> str:
        parts = "{:.1f}/{:.1f}/{:.1f} = {:.1f}".format(*self.percents())
        if len(self.scores.products) == len(PRODUCTS):
            parts += f", last ten {self.percents(PRODUCTS[10:])[-1]:.1f}"
        return f"{parts}, {self.core_s:.0f} s"


STORE = Task(CARTONS / "store", CARTONS / "shaken", CARTONS / "shaken")
OFFICE = Task(DATA / "office" / "amazon", DATA / "office" / "webcam", DATA / "office" / "webcam")


def some_of(folder: str, products: list[str], copy: Path) -> Path:
    for name in products:
        if not (copy / name).exists():
            shutil.copytree(CARTONS / folder / name, copy / name)
    return copy


def open_task(work: Path) -> Task:
    target = some_of("shaken/easy", PRODUCTS[:10] + PRODUCTS[15:], work / "open-target")
    return Task(some_of("store", PRODUCTS[:15], work / "open-source"), target, target)


def store_of(products: list[str], work: Path, name: str) -> Task:
    """Store, with only some products."""
    shaken = work / f"{name}-shaken"
    for difficulty in "easy", "medium", "hard":
        some_of(f"shaken/{difficulty}", products, shaken / difficulty)
    return Task(some_of("store", products, work / f"{name}-store"), shaken, shaken)


def first_ten(work: Path) -> Task:
    """The products that are set aside for choosing settings."""
    return store_of(PRODUCTS[:10], work, "ten")


def measure(job: Job) -> Result:
    """Train on one core, unless that very run is there already, and score it."""
    import torch

    from retailkit.adapt import evaluate_run
    from retailkit.adapt.recipes import load_training_recipe

    torch.set_num_threads(1)
    options, spent = {"recipe": "cpu", "device": "cpu", "workers": 0, **job.options}, []
    if job.warm_up:
        phase = load_training_recipe(options["recipe"], {"method": options["method"], "mix": options["mix"]}).warm_up
        with FileLock(f"{job.warm_up}.lock"):
            alone = {"method": "source-only", "settings": {"training": phase.model_dump()}}
            spent.append(_train(job.warm_up, job.task, options | alone))
        options |= {"start_from": job.warm_up, "settings": {"warm_up.steps": 0}}
    seconds, shares = zip(*spent, _train(job.run, job.task, options), strict=True)
    min_confidence = None if options.get("method") == "dcc" else 0  # the others' figures are top-1 accuracies
    scores = evaluate_run(job.run, job.task.scored, min_confidence=min_confidence, report=False, device="cpu")
    return Result(scores, sum(seconds), max(shares))


def _train(run: Path, task: Task, options: dict) -> tuple[float, float]:
    from retailkit.adapt import train_classifier

    clock = run.with_name(f"{run.name}.json")
    if not clock.exists():  # half a run would be timed wrongly
        shutil.rmtree(run, ignore_errors=True)
    started = time.process_time()
    trained = train_classifier(task.source, task.target, run, **options)
    if trained.trained:
        clock.write_text(json.dumps(time.process_time() - started))
    return json.loads(clock.read_text()), trained.data_share


def run_parts(known: dict, description: str) -> None:
    """A benchmark's main function. A part yields the jobs that it needs, and is sent their results; it may then yield
    more."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(known))
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    table, results = Table(), {}
    parts = [known[name](arguments.folder.absolute(), table) for name in arguments.parts]
    needs = {part: next(part) for part in parts}
    while needs:
        jobs = {job.run: job for needed in needs.values() for job in needed if job.run not in results}
        coming = zip(jobs, parallel_map(measure, list(jobs.values()), workers=arguments.workers), strict=True)
        for part in list(needs):
            needed = needs.pop(part)
            while any(job.run not in results for job in needed):
                results.update([next(coming)])
            with suppress(StopIteration):
                needs[part] = part.send([results[job.run] for job in needed])
    table.close()
