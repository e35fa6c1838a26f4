from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import find_project, project_options, project_path
from retailkit.cli.grade import CropsArgument, ThirdsOption
from retailkit.cli.options import LinkOption, SeedOption, WorkersOption, option, out_option
from retailkit.cli.terminal import Command, as_command, at_most
from retailkit.errors import count

_LISTED = 20


class Protocol(StrEnum):
    takes = "takes"
    paper = "paper"


class Layout(StrEnum):
    plain = "plain"
    retail71 = "retail71"


@as_command
def split(
    command: Command,
    folder: CropsArgument = None,
    out: Annotated[Path | None, out_option("OUT", "The folder for train, val and test. [default: splits/]")] = None,
    train: Annotated[int | None, option("N", "Training images per class. [default: 620]", min=0)] = None,
    val: Annotated[int | None, option("N", "Validation images per class. [default: 30]", min=0)] = None,
    test: Annotated[int | None, option("N", "Test images per class and difficulty. [default: 50]", min=0)] = None,
    thirds: ThirdsOption = False,
    protocol: Annotated[
        Protocol | None, typer.Option(help="`paper` draws at random, and leaks. [default: takes]")
    ] = None,
    layout: Annotated[Layout | None, typer.Option(help="The layout of the folders. [default: plain]")] = None,
    mixes: Annotated[list[str] | None, option("O+E+MP", "For retail71; may be repeated. [default: O]", "--mix")] = None,
    source: Annotated[Path | None, option("DIR", "For retail71: clean photos. [default: source/]")] = None,
    synth: Annotated[Path | None, option("DIR", "For retail71: the levels. [default: synth/]")] = None,
    keep_faces: Annotated[bool, typer.Option("--keep-faces", help="For retail71: do not obscure faces.")] = False,
    link: LinkOption = False,
    seed: SeedOption = None,
    workers: WorkersOption = None,
) -> None:
    """Make training, validation and test sets that do not leak.

    A small class is split in proportion. Running it again adds new crops, and moves none.
    """
    from retailkit.split import split_dataset

    project = find_project()
    result = split_dataset(
        project_path(folder, "target", "a folder to split"),
        project_path(out, "splits", "an output folder with -o"),
        train=train,
        val=val,
        test=test,
        thirds=thirds,
        protocol=protocol.value if protocol else None,
        layout=layout.value if layout else None,
        mixes=mixes or (),
        source=source or (project.root / "source" if project else None),
        synth=synth or (project.root / "synth" if project else None),
        products=project.classes() if project and folder is None else (),
        keep_faces=keep_faces,
        link=link,
        **project_options(seed=seed),
        workers=workers,
        progress=command.progress,
    )
    removed = at_most([f"Removed {image}" for image in result.removed], _LISTED)
    lines = [*removed, *(f"Warning: {text}" for text in result.warnings)]
    parts = ", ".join(f"{number:,} {part}" for part, number in result.counts.items())
    command.finish(
        result,
        [*lines, f"{count(len(result.classes), 'class')}: {parts}.", f"See {result.report}"],
        result.problems,
        most_listed=_LISTED,
    )
