"""Writes labels in another format, each beside a copy of its image, as labelImg wants them."""

import itertools
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit.data.classes import CLASSES, class_list
from retailkit.errors import FileError, Problem
from retailkit.files import StrPath, read_bytes
from retailkit.labels.boxes import LabelFormat, LabelledImage, LabelSet
from retailkit.labels.formats import coco, createml, voc, yolo
from retailkit.labels.layout import stem, without_layout
from retailkit.labels.reading import as_labels, require_format
from retailkit.parallel.map import Progress
from retailkit.store.writer import Output, open_output


@dataclass(frozen=True)
class ConvertResult:
    """`images` and `boxes` count the labels written. `notes` say what the format could not hold."""

    folder: Path
    images: int
    boxes: int
    classes: tuple[str, ...]
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]


def convert_labels(
    labels: LabelSet | StrPath, out: StrPath, to: LabelFormat, *, images: bool = True, progress: Progress | None = None
) -> ConvertResult:
    """Convert a folder, or what `read_labels` made of one. `images=False` writes the labels alone.

    Images are copied, never linked: ultralytics rewrites some JPEGs in place, which through a link would reach yours.
    """
    require_format(to)
    labels = as_labels(labels)
    with open_output(Path(out), "labels convert", labels.root) as output:
        return write_labels(labels, output, to, images, progress)


def write_labels(
    labels: LabelSet, output: Output, to: LabelFormat, copy_images: bool, progress: Progress | None
) -> ConvertResult:
    ids = {name: index for index, name in enumerate(labels.classes)}
    problems, written = list(labels.problems), []
    names = output_names(labels.images)
    # First, and fatal: ids written beside somebody else's list would mean other classes.
    for folder in sorted({"", *(posixpath.dirname(name) for name in names if to == "yolo")}) if to != "coco" else ():
        output.write(posixpath.join(folder, CLASSES), class_list(labels.classes))
    for done, (source, name) in enumerate(zip(labels.images, names, strict=True), 1):
        image, base = replace(source, file=name), posixpath.join(posixpath.dirname(name), stem(name))
        try:
            if copy_images and image.found:
                output.write(name, read_bytes(f"{labels.root}/{source.file}"))
            if image.label_file is None:
                continue
            if image.size_wh is None and (to in ("yolo", "coco") or not image.boxes):
                raise FileError(image.label_file, f"the size of {source.file} is unknown, so it is not converted")
            if to == "yolo":
                output.write(f"{base}.txt", yolo.write(image, ids))
            elif to == "voc":
                output.write(f"{base}.xml", voc.write(image))
            elif to == "createml":
                output.write(f"{base}.json", createml.write(image))
            written.append(image)
        except FileError as error:
            problems.append(error.problem(error.file))
        if progress:
            progress(done, len(names))
    if to == "coco":
        output.write(coco.FILE, coco.write(written, ids))
    boxes = sum(len(image.boxes) for image in written)
    return ConvertResult(output.root, len(written), boxes, labels.classes, tuple(_losses(written, to)), tuple(problems))


def output_names(images: Sequence[LabelledImage]) -> list[str]:
    """Each image's path in the output. Of two that would share a label file, the later gets a `~2`."""
    taken, names = set(), []
    for image in images:
        folder, name = posixpath.split(without_layout(image.file))
        for number in itertools.count(1):
            own = stem(name) + ("" if number == 1 else f"~{number}")
            if own.lower() != "classes" and (folder.lower(), own.lower()) not in taken:
                break
        taken.add((folder.lower(), own.lower()))
        names.append(posixpath.join(folder, own + name[len(stem(name)) :]))
    return names


def _losses(images: Sequence[LabelledImage], to: LabelFormat) -> Iterator[str]:
    if to in ("yolo", "createml") and (lost := sum(box.difficult for image in images for box in image.boxes)):
        yield f"{to} cannot mark boxes as difficult; {lost:,} were, and are kept unmarked"
    if to == "yolo" and (lost := sum(image.verified for image in images)):
        yield f"{to} cannot mark images as verified; {lost:,} were"
