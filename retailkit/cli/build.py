from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import AllowImportOption, WorkersOption, argument
from retailkit.cli.terminal import Command, as_command


@as_command
def build(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "A project, or any folder with outputs.")] = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be made, and why.")] = False,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Also train outdated runs again, into new folders.")
    ] = False,
    allow_imports: AllowImportOption = None,
    workers: WorkersOption = None,
) -> None:
    """Make outdated outputs again, with their recorded settings."""
    from retailkit.pipeline import build_project

    result = build_project(
        folder,
        dry_run=dry_run,
        retrain=retrain,
        allow_imports=allow_imports or (),
        workers=workers,
        progress=command.progress,
    )
    lines = [f"Note: {note}" for note in result.notes]
    lines += [f"{step.action.capitalize()} {step.name}: {step.reason}" for step in result.steps]
    lines += [f"The run is in {step.output}" for step in result.steps if step.action == "retrained"]
    command.finish(
        result, lines if result.steps or result.problems else [*lines, "Everything is up to date."], result.problems
    )
