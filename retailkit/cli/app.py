"""Gathers the commands."""

import os
from pkgutil import resolve_name
from typing import Annotated

import typer

from retailkit import __version__
from retailkit.cli.options import DebugOption, group
from retailkit.cli.terminal import DEBUG_VARIABLE

# In the order of `--help`. Each has a module of its name, with an underscore after a Python keyword.
_COMMANDS = (
    *("demo", "init", "import_", "status", "build", "cameras", "capture", "synth", "grade", "clean", "review"),
    *("split", "check", "publish", "match", "adapt", "evaluate", "calibrate", "export", "enrol", "predict"),
)
_GROUPS = "hands", "labels", "detector"

app = group("Build product-recognition datasets. Start with `retailkit demo`.")
for name in _COMMANDS:
    app.command(name.removesuffix("_"))(resolve_name(f"retailkit.cli.{name}:{name}"))
for name in _GROUPS:
    app.add_typer(resolve_name(f"retailkit.cli.{name}:app"), name=name)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"retailkit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
    debug: DebugOption = False,
) -> None:
    if debug:
        os.environ[DEBUG_VARIABLE] = "1"


def main() -> None:
    """Run the command in `sys.argv`.

    Returns:
        Nothing, since it always exits.

    Raises:
        SystemExit: With the command's exit code.
    """
    app(prog_name="retailkit")
