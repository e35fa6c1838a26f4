"""Gathers the commands."""

import itertools
import keyword
import os
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from retailkit import __version__
from retailkit.cli.options import DebugOption, group
from retailkit.cli.terminal import DEBUG_VARIABLE

# In the order of `--help`. Each has a module of its name, with an underscore after a Python keyword.
_STAGES = {
    "Projects": ("demo", "init", "import", "status", "build"),
    "Capture": ("cameras", "capture", "detector"),
    "Labels and cleaning": ("labels", "match", "clean", "review"),
    "Synthesis": ("synth", "hands"),
    "Splitting and publishing": ("grade", "split", "check", "publish"),
    "Classifiers": ("adapt", "evaluate", "calibrate", "export", "enrol", "predict"),
}
_WITH_SUBCOMMANDS = "hands", "labels", "detector"


class _GroupedByStage(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for stage, names in _STAGES.items():
            with formatter.section(stage):
                formatter.write_dl([(f"{name:9}", self.commands[name].get_short_help_str(200)) for name in names])


app = group("Build product-recognition datasets. Start with `retailkit demo`.", cls=_GroupedByStage)
for name in itertools.chain(*_STAGES.values()):
    if name in _WITH_SUBCOMMANDS:
        app.add_typer(resolve_name(f"retailkit.cli.{name}:app"), name=name)
    else:
        module = f"{name}_" if keyword.iskeyword(name) else name
        app.command(name)(resolve_name(f"retailkit.cli.{module}:{module}"))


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
