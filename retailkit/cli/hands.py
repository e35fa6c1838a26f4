from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.options import DebugOption, JsonOption, WorkersOption, group
from retailkit.cli.terminal import Command
from retailkit.errors import count

app = group("Prepare your own hands for synthesis.")


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="SearchedImage with all its subfolders.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="OUT", help="The folder to give to `synth --hands`.")],
    most: Annotated[int, typer.Option("--count", min=1, metavar="N", help="How many hands to keep.")] = 392,
    workers: WorkersOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Cut hands out and keep the most unlike.

    Reads an Ego2Hands tree, RGBA cut-outs, photos with masks (a_mask.png or masks/a.png) and green-screen photos.
    """
    with Command(as_json, debug) as command:
        from retailkit.synth import import_hands

        result = import_hands(folder, out, count=most, workers=workers, progress=command.progress)
        summary = [f"Kept {result.kept:,} of {count(result.found, 'hand')} in {out}; see {result.sheet}"]
        command.finish(result, summary, result.problems)
