from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.options import SchedulerOption, WorkersOption, argument
from retailkit.cli.terminal import Command, as_command, table
from retailkit.errors import count

CropsArgument = Annotated[Path | None, argument("[DIR]", "A dataset of crops. [default: target/]")]
ThirdsOption = Annotated[
    bool, typer.Option("--thirds", help="Grade each product in equal thirds, however sharp it is.")
]


@as_command
def grade(
    command: Command,
    folder: CropsArgument = None,
    thirds: ThirdsOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Grade crops as easy, medium or hard by their motion blur.

    --json lists every image.
    """
    from collections import Counter

    from retailkit.measure import grade_dataset

    folder = project_path(folder, "target", "a folder to grade")
    result = grade_dataset(folder, thirds=thirds, workers=workers, scheduler=scheduler, progress=command.progress)
    counted = Counter[tuple[str, str]](
        (item.label or "(unlabelled)", item.difficulty) for item in result.images if not item.rejected
    )
    labels = sorted({label for label, _ in counted})
    rows = [[label, *(f"{counted[label, name]:,}" for name in result.counts)] for label in labels]
    rows.append([f"In all, of {count(len(result.images), 'image')}", *(f"{n:,}" for n in result.counts.values())])
    command.finish(
        result, [table(["", *result.counts], rows), *(f"Note: {note}" for note in result.notes)], result.problems
    )
