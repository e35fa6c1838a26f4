"""The adaptation tasks, and runs on them that are kept, so that a benchmark can be stopped and taken up again."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import DATA
from retailkit.adapt import Evaluation, evaluate_run, train_classifier

CARTONS = DATA / "cartons"
PRODUCTS = sorted(path.name for path in (CARTONS / "store").iterdir())


class Task(NamedTuple):
    source: Path
    target: Path
    scored: Path


class Result(NamedTuple):
    scores: Evaluation
    seconds: float
    data_share: float

    def percents(self, products: list[str] | None = None) -> list[float]:
        """Accuracy by difficulty and their average, over some products or all."""
        chosen = [product for product in self.scores.products if products is None or product.name in products]
        shares = []
        for name in self.scores.difficulties:
            rates = [product.difficulties[name] for product in chosen if name in product.difficulties]
            shares.append(100 * np.average([rate.accuracy for rate in rates], weights=[rate.images for rate in rates]))
        return [*shares, float(np.mean(shares))]

    def line(self) -> str:
        easy, medium, hard, average = self.percents()
        last_ten = self.percents(PRODUCTS[10:])[-1]
        return f"{easy:.1f}/{medium:.1f}/{hard:.1f} = {average:.1f}; last ten {last_ten:.1f}; {self.seconds:.0f} s"


STORE = Task(CARTONS / "store", CARTONS / "shaken", CARTONS / "shaken")
OFFICE = Task(DATA / "office" / "amazon", DATA / "office" / "webcam", DATA / "office" / "webcam")


def open_task(work: Path) -> Task:
    parts = {"source": ("store", PRODUCTS[:15]), "target": ("shaken/easy", PRODUCTS[:10] + PRODUCTS[15:])}
    for part, (folder, names) in parts.items():
        for name in names:
            shutil.copytree(CARTONS / folder / name, work / "open" / part / name, dirs_exist_ok=True)
    return Task(work / "open" / "source", work / "open" / "target", work / "open" / "target")


def measure(run: Path, task: Task, **options) -> Result:
    """Train, unless that very run is there already, and score."""
    trained = train_classifier(task.source, task.target, run, **{"recipe": "cpu", "device": "cpu", **options})
    return Result(evaluate_run(run, task.scored, report=False, device="cpu"), trained.seconds, trained.data_share)


def steps_of(run: Path) -> int:
    recipe = json.loads((run / "run.json").read_text())["recipe"]
    return recipe["warm_up"]["steps"] + recipe["training"]["steps"]
