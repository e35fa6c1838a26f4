"""The commands that grade, split, check and publish a dataset."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retailkit.cli.defaults import find_project, project_options, project_path, sheet_folder
from retailkit.cli.options import (
    KeepFacesOption,
    LinkOption,
    SchedulerOption,
    SeedOption,
    SheetOption,
    WorkersOption,
    argument,
    option,
    out_option,
)
from retailkit.cli.terminal import Command, as_command, at_most, table
from retailkit.errors import count

CropsArgument = Annotated[Path | None, argument("[DIR]", "A dataset of crops. [default: target/]")]
ThirdsOption = Annotated[
    bool, typer.Option("--thirds", help="Grade each product in equal thirds, however sharp it is.")
]


@as_command
def grade(
    command: Command,
    folder: CropsArgument = None,
    thirds: ThirdsOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Grade crops as easy, medium or hard by their motion blur.

    --json lists every image.
    """
    from collections import Counter

    from retailkit.measure import grade_dataset

    folder = project_path(folder, "target", "a folder to grade")
    result = grade_dataset(folder, thirds=thirds, workers=workers, scheduler=scheduler, progress=command.progress)
    counted = Counter[tuple[str, str]](
        (item.label or "(unlabelled)", item.difficulty) for item in result.images if not item.rejected
    )
    labels = sorted({label for label, _ in counted})
    rows = [[label, *(f"{counted[label, name]:,}" for name in result.counts)] for label in labels]
    rows.append([f"In all, of {count(len(result.images), 'image')}", *(f"{n:,}" for n in result.counts.values())])
    command.finish(
        result, [table(["", *result.counts], rows), *(f"Note: {note}" for note in result.notes)], result.problems
    )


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


@as_command
def check(
    command: Command,
    folder: Annotated[Path | None, argument("[DIR]", "A dataset or a folder of them. [default: the project]")] = None,
    out: SheetOption = None,
    workers: WorkersOption = None,
) -> None:
    """Check a dataset for damage, and a split for leaks."""
    from retailkit.pipeline import check_dataset
    from retailkit.project.project import PROJECT_FILE
    from retailkit.split.audit import LOOKED_FOR

    folder = project_path(folder, "", "a folder to check")
    where = out or folder if (folder / PROJECT_FILE).is_file() else sheet_folder(out, folder)
    result = check_dataset(folder, sheet_folder=where, workers=workers, progress=command.progress)
    checked = f"Checked {count(result.images, 'image')} of {count(result.classes, 'class')}"
    clean = ": no problems, and no leaks." if result.audited and not result.notes else ": no problems."
    summary = [*(f"Note: {note}" for note in result.notes), checked + ("." if result.problems else clean)]
    summary += [LOOKED_FOR] if result.audited else []
    summary += [f"See the leaking pairs in {result.sheet}"] if result.sheet else []
    command.finish(result, summary, result.problems, problems_are_result=True)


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
