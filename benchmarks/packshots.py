"""A classifier from one packshot per product and nothing else, and what each part of a scene adds.

python -m benchmarks.packshots FOLDER [ablation] [whole]
"""

import json
import os
import shutil
from pathlib import Path

from benchmarks.harness import DATA, RETAILKIT, Table, run
from benchmarks.tasks import CARTONS, PRODUCTS, STORE, Job, Result, Task, first_ten, run_parts, some_of

SHORT = {
    "network.backbone": "resnet18.a1_in1k",
    "images.size_px": 112,
    "training": {"steps": 300, "batch": 32, "lr": 0.004, "backbone_lr_share": 1.0, "frozen": 0.0},
}
WITHOUT = {
    "nothing": "",
    "poses in depth": "[scene]\nyaw_deg = 0\npitch_deg = 0\nsides = 0.0\ncurved = 0.0\nperspective = 0.1",
    "clutter": "[scene]\nclutter = 0.0",
    "hands": "[scene]\ngrip = 0.0",
    "glare, colour and compression": "scene.glare = 0.0\ncompression.quality = 100\n"
    "colour = {brightness = 1, contrast = 1, saturation = 1, warmth = 1, tint = 1}",
    "blur": "[blur]\nlength = 0",
}


def short_job(work: Path, name: str, changes: str = "", settings: dict | None = None, **options) -> Job:
    """On the first ten products, with some `changes` to the recipe `scene` with clutter, which has every part."""
    task = Task(some_of("catalogue", PRODUCTS[:10], work / "ten-catalogue"), None, first_ten(work).scored)
    (work / "every-part.toml").write_text('extends = "scene"\nscene.clutter = 0.8')
    recipe = work / f"{name}.toml"
    recipe.write_text(f'name = "varied"\nextends = "every-part.toml"\n{changes}')
    options = {"recipe": "packshots", "mix": str(recipe), "settings": SHORT | (settings or {})} | options
    return Job(work / name, task, options)


def ablation(work: Path, table: Table):
    rows = {f"Without {part}": short_job(work, f"without-{n}", WITHOUT[part]) for n, part in enumerate(WITHOUT)}
    rows["On shop photos"] = short_job(work, "photos", backgrounds=DATA / "backgrounds")
    rows["Levels O+E+M, and no scenes"] = short_job(work, "levels", mix="O+E+M")
    for name, result in zip(rows, (yield list(rows.values())), strict=True):
        table.figure(name, result.line())


def whole(work: Path, table: Table):
    """The one command, on two cores, by the clock."""
    from retailkit.adapt import evaluate_run

    yield []
    out, clock = work / "packshots", work / "packshots.json"
    if not clock.exists():
        shutil.rmtree(out, ignore_errors=True)
        command = "adapt", "--source", CARTONS / "catalogue", "--recipe", "packshots", "-o", out
        before = os.times().children_user
        seconds = run([*RETAILKIT, *command], cores=2).seconds
        clock.write_text(json.dumps([seconds, os.times().children_user - before]))
    seconds, cpu_s = json.loads(clock.read_text())
    result = Result(evaluate_run(out, STORE.scored, min_confidence=0, report=False), seconds, 0)
    record = json.loads((out / "run.json").read_text())
    table.figure(f"Packshots, in {record['device']}", result.line())
    table.at_least("  mean of the three difficulties", result.percents()[-1], 85)
    table.at_most("  minutes on two cores", result.core_s / 60, 20)
    # Scenes are made on one core while the other waits, so they take more of the clock than of the processor time.
    table.figure("  fraction of the clock spent making scenes", record["data_s"] / record["seconds"])
    table.at_most("  fraction of the processor time spent making scenes", record["data_s"] / cpu_s, 0.25)


if __name__ == "__main__":
    run_parts({"ablation": ablation, "whole": whole}, __doc__)
