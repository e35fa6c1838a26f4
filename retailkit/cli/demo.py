from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import argument
from retailkit.cli.terminal import Command, as_command, say


@as_command
def demo(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "A new or empty folder.")] = Path("retailkit-demo"),
    no_training: Annotated[bool, typer.Option("--no-training", help="Do not train a classifier.")] = False,
    inputs_only: Annotated[
        bool, typer.Option("--inputs-only", help="Only write the tutorial's product table, packshots and videos.")
    ] = False,
) -> None:
    """Run every stage on drawn products; needs no download."""
    from retailkit.pipeline import run_demo

    result = run_demo(folder, train=not no_training, inputs_only=inputs_only, say=say)
    if inputs_only:
        command.finish(result, [f"Wrote a product table, packshots and videos to {folder}."])
    command.finish(result, [f"The demo project is in {folder}. See {result.report}"], result.problems)
