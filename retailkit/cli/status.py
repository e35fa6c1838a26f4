from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import DebugOption, JsonOption
from retailkit.cli.terminal import Command


def status(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A project, or a folder in one.")] = Path(),
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Show what a project holds, what is outdated, and the next command."""
    with Command(as_json, debug) as command:
        from retailkit.pipeline import project_status

        result = project_status(folder)
        width, lines = max(len(part.name) for part in result.parts), []
        for part in result.parts:
            lines.append(f"{part.name:<{width}}  {part.holds}")
            lines += [f"{'':<{width}}  OUTDATED: {part.outdated}"] if part.outdated else []
        where = "" if result.folder.resolve() == Path.cwd().resolve() else f", in {result.folder}"
        command.finish(result, [*lines, *([f"Next{where}: {result.next}"] if result.next else [])], result.problems)
