from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import in_project
from retailkit.cli.options import DebugOption, JsonOption, SchedulerOption, WorkersOption
from retailkit.cli.terminal import Command
from retailkit.errors import count

CropsArgument = Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A dataset of crops. [default: target/]")]
ThirdsOption = Annotated[bool, typer.Option("--thirds", help="Equal thirds of each product, however sharp it is.")]


def grade(
    folder: CropsArgument = None,
    thirds: ThirdsOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Estimate each crop's motion blur, and call it easy, medium or hard.

    --json lists every image.
    """
    with Command(as_json, debug) as command:
        from collections import Counter

        from retailkit.data import Project
        from retailkit.measure import grade_dataset

        folder = in_project(folder, None if folder else Project.find(), "target", "a folder to grade")
        result = grade_dataset(folder, thirds=thirds, workers=workers, scheduler=scheduler, progress=command.progress)
        counted = Counter[tuple[str, str]](
            (item.label or "(unlabelled)", item.difficulty) for item in result.images if not item.rejected
        )
        lines = ["".join(f"{name:>8}" for name in result.counts)]
        for label in sorted({label for label, _ in counted}):
            lines.append("".join(f"{counted[label, name]:>8,}" for name in result.counts) + f"  {label}")
        lines.append(
            "".join(f"{number:>8,}" for number in result.counts.values())
            + f"  in all, of {count(len(result.images), 'image')}"
        )
        command.finish(result, [*lines, *(f"Note: {note}" for note in result.notes)], result.problems)
