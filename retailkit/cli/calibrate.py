from pathlib import Path
from typing import Annotated

from retailkit.cli.defaults import project_path
from retailkit.cli.evaluate import seen_line
from retailkit.cli.options import DeviceOption, argument
from retailkit.cli.terminal import Command, as_command, table


@as_command
def calibrate(
    command: Command,
    run: Annotated[Path, argument("RUN", "A training run's folder.")],
    folder: Annotated[Path | None, argument("[DIR]", "Labelled camera images. [default: splits/val]")] = None,
    device: DeviceOption = None,
) -> None:
    """Calibrate a run's confidences on labelled images."""

    folder = project_path(folder, "splits/val", "a folder of labelled images")

    from retailkit.adapt import calibrate_run

    result = calibrate_run(run, folder, device=device, progress=command.progress)
    rows = [
        [f"{row.min_confidence:g}", f"{row.answered:.1%}", "" if row.right is None else f"{row.right:.1%}"]
        for row in result.thresholds
    ]
    lines = [table(["--min-confidence", "answered", "right"], rows), seen_line(result.seen, result.images)]
    done = f"Calibrated {run} with a temperature of {result.temperature:.2f}. Export it again to carry that over."
    command.finish(result, [*lines, done], result.problems)
