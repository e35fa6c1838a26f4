from pathlib import Path
from typing import Annotated

from retailkit.cli.options import argument
from retailkit.cli.terminal import Command, as_command, table


@as_command
def status(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "A project, or a folder in one.")] = Path(),
) -> None:
    """Show what is there, what is outdated, and the next command."""
    from retailkit.pipeline import project_status

    result = project_status(folder)
    rows = []
    for part in result.parts:
        rows += [[part.name, part.holds], *([["", f"OUTDATED: {part.outdated}"]] if part.outdated else [])]
    lines = [table(["Part", "Holds"], rows, left=2), *(f"Note: {note}" for note in result.notes)]
    where = "" if result.folder.resolve() == Path.cwd().resolve() else f", in {result.folder}"
    command.finish(result, [*lines, *([f"Next{where}: {result.next}"] if result.next else [])], result.problems)
