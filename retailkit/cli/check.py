from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.terminal import Command, DebugOption, JsonOption, WorkersOption, count, in_project


def check(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A dataset or a folder of them. [default: the project]")
    ] = None,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Check that a dataset is whole."""
    with Command(as_json, debug) as command:
        from retailkit.data import Project
        from retailkit.pipeline import check_dataset

        folder = in_project(folder, None if folder else Project.find(), "", "a folder to check")
        result = check_dataset(folder, workers=workers, progress=command.progress)
        checked = f"Checked {count(result.images, 'image')} of {count(result.classes, 'class')}"
        command.finish(result, [f"{checked}." if result.problems else f"{checked}: no problems."], result.problems)
