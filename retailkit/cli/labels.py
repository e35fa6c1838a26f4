"""The `labels` commands, and the options of every command that reads label files."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retailkit.cli.defaults import sheet_folder
from retailkit.cli.options import SheetOption, WorkersOption, argument, group, option, out_option
from retailkit.cli.terminal import Command, as_command, say, table
from retailkit.errors import RetailkitError, count
from retailkit.labels.formats import FORMAT_NAMES, WRITTEN_FORMATS

if TYPE_CHECKING:
    from retailkit.labels import LabelSet


app = group("labels", "Check, convert and crop label files, such as labelImg's.")


FormatName = StrEnum("FormatName", WRITTEN_FORMATS)  # type: ignore[misc]
ReadFormat = StrEnum("ReadFormat", FORMAT_NAMES)  # type: ignore[misc]
VOC = FormatName("voc")
LabelsArgument = Annotated[Path, argument("DIR", "Images and their labels, at any depth.")]
OutOption = Annotated[Path, out_option("OUT", "The folder to write.")]
FromOption = Annotated[
    ReadFormat | None, typer.Option("--from", case_sensitive=False, help="Read this format alone. [default: detect]")
]
EncodingOption = Annotated[str | None, option("NAME", "For files that are not Unicode, e.g. cp949.")]
ClassesOption = Annotated[Path | None, option("FILE", "A class list in place of the folder's.")]
MapOption = Annotated[list[str] | None, option("OLD=NEW", "Rename or merge classes; may be repeated.", "--map")]
SingleOption = Annotated[
    bool, typer.Option("--single-class", help="Merge all classes, but those mapped, to `product`.")
]


def read(
    folder: Path,
    format: ReadFormat | None,
    encoding: str | None,
    classes: Path | None,
    mapped: list[str] | None = None,
    single: bool = False,
) -> "LabelSet":
    from retailkit.labels import read_labels
    from retailkit.labels.boxes import PRODUCT
    from retailkit.labels.reading import as_labels

    names: dict[str, str] = {}
    for pair in mapped or ():
        old, found, new = pair.rpartition("=")
        if not found or names.setdefault(old, new) != new:
            raise RetailkitError(f"--map takes OLD=NEW, once for each class, not {pair!r}")
    names = ({"*": PRODUCT} if single else {}) | names
    labels = read_labels(folder, format=format.value if format else None, encoding=encoding, classes=classes)
    for note in labels.notes:
        say(f"Note: {note}")
    return as_labels(labels).renamed(names) if names else labels


@app.command()
@as_command
def check(
    command: Command,
    folder: LabelsArgument,
    out: SheetOption = None,
    format: FromOption = None,
    encoding: EncodingOption = None,
    classes: ClassesOption = None,
) -> None:
    """List every problem with its file and line, and draw the boxes."""
    from retailkit.labels import check_labels

    result = check_labels(read(folder, format, encoding, classes), sheet_folder=sheet_folder(out, folder))
    found = f"{count(result.images, 'image')}, {count(result.boxes, 'box')}; {', '.join(result.formats) or 'unread'}"
    summary = [found, table(["", "boxes"], ([name, f"{boxes:,}"] for name, boxes in result.classes.items()))]
    summary += [f"See {result.sheet}"] if result.sheet else []
    command.finish(result, summary, result.problems, problems_are_result=True)


@app.command()
@as_command
def convert(
    command: Command,
    folder: LabelsArgument,
    out: OutOption,
    to: Annotated[FormatName, typer.Option(case_sensitive=False, help="The format to write.")],
    mapped: MapOption = None,
    single: SingleOption = False,
    no_images: Annotated[
        bool, typer.Option("--no-images", help="Write the labels without copies of the images.")
    ] = False,
    format: FromOption = None,
    encoding: EncodingOption = None,
    classes: ClassesOption = None,
) -> None:
    """Write the labels in another format, beside copies of the images."""
    from retailkit.labels import convert_labels

    labels = read(folder, format, encoding, classes, mapped, single)
    result = convert_labels(labels, out, to.value, images=not no_images, progress=command.progress)
    done = f"Wrote {count(result.boxes, 'box')} of {count(result.images, 'image')} to {out}, as {to}."
    command.finish(result, [*(f"Note: {note}" for note in result.notes), done], result.problems)


@app.command()
@as_command
def crop(
    command: Command,
    folder: LabelsArgument,
    out: OutOption,
    margin: Annotated[float, option("FRACTION", "The margin on each side of a box.", min=0, max=1)] = 0,
    mapped: MapOption = None,
    single: SingleOption = False,
    format: FromOption = None,
    encoding: EncodingOption = None,
    classes: ClassesOption = None,
    workers: WorkersOption = None,
) -> None:
    """Cut the boxes out, as OUT/<class>/<image>."""
    from retailkit.labels import crop_labels

    labels = read(folder, format, encoding, classes, mapped, single)
    result = crop_labels(labels, out, margin=margin, workers=workers, progress=command.progress)
    see = f"; see {result.sheet}" if result.sheet else "."
    command.finish(result, [f"{out} has {count(result.crops, 'crop')}{see}"], result.problems)
