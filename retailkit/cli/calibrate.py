from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import in_project
from retailkit.cli.evaluate import seen_line
from retailkit.cli.options import DebugOption, DeviceOption, JsonOption
from retailkit.cli.terminal import Command, table


def calibrate(
    run: Annotated[Path, typer.Argument(metavar="RUN")],
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Labelled camera images. [default: splits/val]")
    ] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Make a run's confidences true, for `predict --min-confidence`."""
    with Command(as_json, debug) as command:
        from retailkit.data import Project

        folder = in_project(folder, Project.find(), "splits/val", "a folder of labelled images")

        from retailkit.adapt import calibrate_run

        result = calibrate_run(run, folder, device=device, progress=command.progress)
        rows = [
            [f"{row.min_confidence:g}", f"{row.answered:.1%}", "" if row.right is None else f"{row.right:.1%}"]
            for row in result.thresholds
        ]
        lines = [*table(["--min-confidence", "answered", "right"], rows), seen_line(result.seen, result.images)]
        done = f"Calibrated {run} with a temperature of {result.temperature:.2f}. Export it again to carry that over."
        command.finish(result, [*lines, done], result.problems)
