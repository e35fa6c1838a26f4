from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import argument, out_option
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import count


@as_command
def export(
    command: Command,
    run: Annotated[Path, argument("RUN", "A training run's folder.")],
    out: Annotated[Path | None, out_option("MODEL", "The file to write. [default: RUN/model.onnx]")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantise it: a ViT becomes twice as fast on a CPU.")] = False,
) -> None:
    """Write a run as one ONNX file, and check it against torch."""
    from retailkit.adapt import export_run

    result = export_run(run, out or run / "model.onnx", int8=int8)
    checked = f"on {count(result.checked, 'image')} it is within {result.difference:.0e} of torch"
    lines = [f"Wrote {result.model}, for {count(len(result.classes), 'product')}; {checked}."]
    lines += [] if result.finished else ["The run is not finished; this is its last healthy checkpoint."]
    lines += [] if result.calibrated else ["It is not calibrated; see `retailkit calibrate`."]
    command.finish(result, lines)
