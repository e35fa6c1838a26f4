"""Gathers the commands."""

import itertools
import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from retailkit import __version__
from retailkit.cli import capture, classifiers, cleaning, detector, evaluation, labels, projects, splitting, synthesis
from retailkit.cli.options import DebugOption, group
from retailkit.cli.terminal import DEBUG_VARIABLE

# The sections of `--help`, each with its commands and groups of commands.
_SECTIONS: dict[str, list[Any]] = {
    "Projects": [projects.demo, projects.init, projects.import_, projects.status, projects.build],
    "Capture": [capture.cameras, capture.capture, detector.app],
    "Labels and cleaning": [labels.app, cleaning.match, cleaning.clean, cleaning.review],
    "Synthesis": [synthesis.synth, synthesis.hands_app],
    "Splitting and publishing": [splitting.grade, splitting.split, splitting.check, splitting.publish],
    "Classifiers": [
        classifiers.adapt,
        evaluation.evaluate,
        evaluation.calibrate,
        classifiers.export,
        classifiers.enrol,
        classifiers.predict,
    ],
}


class _GroupedBySection(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, commands in _SECTIONS.items():
            names = [_name_of(command) for command in commands]
            with formatter.section(title):
                formatter.write_dl([(f"{name:9}", self.commands[name].get_short_help_str(200)) for name in names])


def _name_of(command: Any) -> str:
    return str(command.info.name if isinstance(command, typer.Typer) else command.__name__.removesuffix("_"))


app = group("retailkit", "Build product-recognition datasets. Start with `retailkit demo`.", cls=_GroupedBySection)
for command in itertools.chain(*_SECTIONS.values()):
    if isinstance(command, typer.Typer):
        app.add_typer(command)
    else:
        app.command(_name_of(command))(command)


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
