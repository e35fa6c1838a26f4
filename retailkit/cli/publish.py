from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.options import KeepFacesOption, WorkersOption, argument, option, out_option
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import count

_PROBLEMS_LISTED = 50


class Consumer(StrEnum):
    huggingface = "huggingface"
    ultralytics = "ultralytics"
    imagefolder = "imagefolder"


@as_command
def publish(
    command: Command,
    out: Annotated[Path, out_option("OUT", "The folder to write.")],
    to: Annotated[Consumer, typer.Option(case_sensitive=False, help="The tool that will load it.")],
    folder: Annotated[
        Path | None, argument("[DIR]", "A split, a dataset or a detection set. [default: splits/]")
    ] = None,
    include: Annotated[
        list[Path] | None, option("DIR", "A synthetic level or clean photos to train on too; may be repeated.")
    ] = None,
    keep_faces: KeepFacesOption = False,
    packshots: Annotated[
        Path | None, option("DIR", "Faces that these show on a product are kept. [default: source/]")
    ] = None,
    workers: WorkersOption = None,
) -> None:
    """Write a dataset and its card for other tools to load. Nothing is uploaded."""
    from retailkit.publish import publish_dataset

    consumer: Any = to.value
    folder = project_path(folder, "splits", "a folder to publish")
    result = publish_dataset(
        folder,
        out,
        consumer,
        include=include or (),
        keep_faces=keep_faces,
        packshots=packshots,
        workers=workers,
        progress=command.progress,
    )
    counts = ", ".join(f"{number:,} {subset}" for subset, number in result.counts.items())
    done = f"Wrote {count(len(result.classes), 'class')} to {out}: {counts}. Read {result.card} before you share it."
    command.finish(result, [*(f"Note: {note}" for note in result.notes), done], result.problems, _PROBLEMS_LISTED)
