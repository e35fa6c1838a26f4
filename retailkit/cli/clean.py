import shlex
import sys
from typing import Annotated

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.grade import CropsArgument
from retailkit.cli.options import WorkersOption, option
from retailkit.cli.review import CatalogueOption, PortOption, serve
from retailkit.cli.terminal import Command, as_command, table
from retailkit.errors import count

_LISTED = 15


@as_command
def clean(
    command: Command,
    folder: CropsArgument = None,
    catalogue: CatalogueOption = None,
    backbone: Annotated[str, option("auto|none|NAME", "auto is DINOv2, where torch is installed.")] = "auto",
    review: Annotated[bool | None, typer.Option(help="Open the suspects in review. [default: on a terminal]")] = None,
    port: PortOption = 0,
    workers: WorkersOption = None,
) -> None:
    """Find wrong labels, junk and duplicates, and review them.

    No image is changed. --json lists every image.
    """
    from retailkit.clean import clean_dataset

    folder = project_path(folder, "target", "a folder to clean")
    result = clean_dataset(folder, catalogue=catalogue, backbone=backbone, workers=workers, progress=command.progress)
    suspects, counts = [image for image in result.images if image.suspect], result.counts
    rows = [[image.file, image.suspect, image.reason, f"{image.score:.2f}"] for image in suspects[:_LISTED]]
    lines = [table(["", "suspect", "reason", "score"], rows, left=3)] if rows else []
    lines.append(
        f"Of {count(len(result.images), 'image')}: {count(counts['label'], 'doubtful label')}, {counts['junk']:,} junk "
        f"and {count(counts['duplicate'], 'duplicate')}. Judged by {', '.join(result.evidence)}."
    )
    lines += [f"Note: {note}" for note in result.notes]
    if suspects and (sys.stderr.isatty() and sys.stdin.isatty() and not command.as_json if review is None else review):
        command.end_progress()
        for line in lines:
            command.show(line)
        serve(command, folder, catalogue, port, True, workers, "?show=suspects")
    again = f"To decide on them: retailkit review {shlex.quote(str(folder))}"
    command.finish(result, [*lines, *([again] if suspects else [])], result.problems)
