"""Gathers the commands."""

import os
from typing import Annotated

import typer

from retailkit import __version__
from retailkit.cli import (
    adapt,
    calibrate,
    cameras,
    capture,
    check,
    demo,
    detector,
    evaluate,
    export,
    grade,
    hands,
    init,
    labels,
    match,
    predict,
    review,
    split,
    status,
    synth,
)
from retailkit.cli.options import DebugOption, group
from retailkit.cli.terminal import DEBUG_VARIABLE

app = group("Build product-recognition datasets. Start with `retailkit demo`.")
app.command()(demo.demo)
app.command()(init.init)
app.command()(status.status)
app.command()(cameras.cameras)
app.command()(capture.capture)
app.command()(synth.synth)
app.command()(grade.grade)
app.command()(review.review)
app.command()(split.split)
app.command()(check.check)
app.command()(match.match)
app.command()(adapt.adapt)
app.command()(evaluate.evaluate)
app.command()(calibrate.calibrate)
app.command()(export.export)
app.command()(predict.predict)
app.add_typer(hands.app, name="hands")
app.add_typer(labels.app, name="labels")
app.add_typer(detector.app, name="detector")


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
    """Run the command in `sys.argv`, and exit with its code."""
    app(prog_name="retailkit")
