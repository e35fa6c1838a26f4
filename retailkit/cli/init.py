from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.terminal import Command, DebugOption, JsonOption


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Files that are there are kept.")] = Path(),
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Start a project, in which commands need no paths."""
    with Command(as_json, debug) as command:
        from retailkit.data import Project

        root = Project.create(folder).root
        summary = [
            f"The project is in {root.resolve()}.",
            f"Put clean photos in {root / 'source'}/<product>/, then run there: retailkit synth --level M --pad",
        ]
        command.finish({"folder": root}, summary)
