from pathlib import Path
from typing import Annotated

from retailkit.cli.options import WorkersOption, argument, group, option, out_option
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import count

app = group("Prepare your own hands for synthesis.")


@app.command("import")
@as_command
def import_(
    command: Command,
    folder: Annotated[Path, argument("DIR", "A folder of hand photos. Its subfolders are searched too.")],
    out: Annotated[Path, out_option("OUT", "The folder to give to `synth --hands`.")],
    most: Annotated[int, option("N", "How many hands to keep.", "--count", min=1)] = 392,
    workers: WorkersOption = None,
) -> None:
    """Cut hands out of photos, and keep a varied set.

    Reads an Ego2Hands tree, RGBA cut-outs, photos with masks (a_mask.png or masks/a.png) and green-screen photos.
    """
    from retailkit.synth import import_hands

    result = import_hands(folder, out, count=most, workers=workers, progress=command.progress)
    summary = [f"Kept {result.kept:,} of {count(result.found, 'hand')} in {out}; see {result.sheet}"]
    command.finish(result, summary, result.problems)
