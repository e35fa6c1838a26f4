from pathlib import Path
from typing import Annotated

from retailkit.cli.options import argument
from retailkit.cli.terminal import Command, as_command


@as_command
def init(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "The project's folder. Existing files are kept.")] = Path(),
) -> None:
    """Start a project, in which commands need no paths."""
    from retailkit.data import Project

    root = Project.create(folder).root
    summary = [
        f"The project is in {root.resolve()}. There, `retailkit status` always names the next command.",
        f"Next: put clean photos in {root / 'source'}/<product>/, and list your cameras in retailkit.toml",
    ]
    command.finish({"folder": root}, summary)
