from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import DebugOption, JsonOption
from retailkit.cli.terminal import Command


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
            f"The project is in {root.resolve()}. There, `retailkit status` always names the next command.",
            f"Next: put clean photos in {root / 'source'}/<product>/, and list your cameras in retailkit.toml",
        ]
        command.finish({"folder": root}, summary)
