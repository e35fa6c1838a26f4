from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import WorkersOption, argument
from retailkit.cli.terminal import Command, as_command, say


@as_command
def build(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "A project, or a folder in one.")] = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be made, and why.")] = False,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Also train outdated runs again, into new folders.")
    ] = False,
    workers: WorkersOption = None,
) -> None:
    """Remake what is outdated in a project, with the settings that it was made with."""
    from retailkit.pipeline import build_project

    result = build_project(
        folder, dry_run=dry_run, retrain=retrain, workers=workers, say=say, progress=command.progress
    )
    lines = [f"Note: {note}" for note in result.notes]
    lines += [f"{step.action.capitalize()} {step.name}: {step.reason}" for step in result.steps]
    lines += [f"The new run is {step.output}" for step in result.steps if step.action == "retrained"]
    if not retrain and any(step.action == "skipped" for step in result.steps):
        lines.append("Outdated runs are trained again only with --retrain.")
    command.finish(
        result, lines if result.steps or result.problems else [*lines, "Everything is up to date."], result.problems
    )
