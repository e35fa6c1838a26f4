from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import DebugOption, JsonOption
from retailkit.cli.terminal import Command, say


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="A new or empty folder.")] = Path("retailkit-demo"),
    no_training: Annotated[bool, typer.Option("--no-training", help="Stop after the split.")] = False,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Run every stage on drawn products; needs no download."""
    with Command(as_json, debug) as command:
        from retailkit.pipeline import run_demo

        result = run_demo(folder, train=not no_training, say=say)
        command.finish(result, [f"The demo project is in {folder}. See {result.report}"], result.problems)
