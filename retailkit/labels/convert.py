"""Writes labels in another format, each beside a copy of its image, as labelImg wants them."""

import itertools
import os
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.paths import name_key
from retailkit._core.types import Progress, StrPath
from retailkit.data.classes import CLASSES, class_list, merge_classes, read_classes
from retailkit.data.dataset import Dataset
from retailkit.data.output import OutputFolder
from retailkit.data.results import DatasetResult
from retailkit.data.sample import Sample
from retailkit.data.writer import require_separate
from retailkit.errors import FileError, Problem, first_few
from retailkit.imaging.images import image_size
from retailkit.imaging.sharing import without_metadata
from retailkit.labels.boxes import Box, LabelFormat, LabelledImage, LabelSet
from retailkit.labels.data_yaml import write_data_yaml
from retailkit.labels.formats import WRITTEN_FORMATS, label_format
from retailkit.labels.layout import stem, without_layout
from retailkit.labels.reading import LABEL_FILES, as_labels, reading_again, reading_words, record_labels_job
from retailkit.project.inputs import WHOLE
from retailkit.project.stages import Stage


@dataclass(frozen=True)
class ConvertResult(DatasetResult):
    """`images` and `boxes` count the labels written. `notes` say what the format could not hold."""

    images: int
    boxes: int
    classes: tuple[str, ...]


def convert_labels(
    labels: LabelSet | StrPath, out: StrPath, to: LabelFormat, *, images: bool = True, progress: Progress | None = None
) -> ConvertResult:
    """Write labels in another format. Files in `out` that were corrected stay, and so do the class ids that they use.

    An image whose labels are not sound is copied without any. YOLO comes with a `data.yaml` for ultralytics.

    Args:
        labels: A folder of labelled images, or what `read_labels` made of one.
        out: The folder to write.
        to: The label format: "voc", "yolo", "createml" or "coco".
        images: Whether to copy the images too. The copies have no EXIF data, such as the place of a photo.
        progress: Receives the number of items done, and their total.

    Returns:
        The counts written, with notes on what the format cannot hold.

    Raises:
        RetailkitError: No label can be read, or `out` holds something else or is being written.

    Examples:
        >>> _ = convert_labels(retailkit.labels.read_labels("frames"), "yolo", "yolo")
        >>> Path("yolo/classes.txt").read_text().split()
        ['cola', 'milk']
    """
    label_format(to, WRITTEN_FORMATS)
    labels = as_labels(labels)
    with OutputFolder(Path(out), "labels convert", labels.root, handed_on=True) as output:
        result = write_labels(labels, output, to, images, progress, for_training=True)
    record_labels_job(labels, Path(out), STAGE, {"to": to, "images": images})
    return result


def write_labels(
    labels: LabelSet,
    output: OutputFolder,
    to: LabelFormat,
    copy_images: bool,
    progress: Progress | None,
    *,
    for_training: bool = False,
) -> ConvertResult:
    format, problems, written = label_format(to, WRITTEN_FORMATS), list(labels.problems), dict[str, LabelledImage]()
    assert format.write
    names, classes = output_names(labels.images), labels.classes
    # YOLO files that stay, such as corrected ones, hold ids from the earlier class list, which must then stay too.
    corrected = [file for file in output.foreign_files(".txt") if posixpath.basename(file) != CLASSES]
    if (corrected or output.keep_outdated) and (output.root / CLASSES).is_file():
        classes = merge_classes(read_classes(output.root / CLASSES), classes)
    by_key = {name_key(name): index for index, name in enumerate(classes)}
    ids = {name: by_key[name_key(name)] for name in (*classes, *labels.classes)}
    folders = {posixpath.dirname(name) for name in (*corrected, *(names if to == "yolo" else ()))}
    # First, and fatal: ids written beside somebody else's list would mean other classes.
    for folder in sorted({"", *folders}) if corrected or not format.single_file else ():
        output.write(posixpath.join(folder, CLASSES), class_list(classes))
    for done, (source, name) in enumerate(zip(labels.images, names, strict=True), 1):
        image, base = replace(source, file=name), posixpath.join(posixpath.dirname(name), stem(name))
        try:
            if copy_images and image.found:
                data, name = without_metadata(read_bytes(f"{labels.root}/{source.file}"), name)
                output.write(name, data)
                image = replace(image, file=name)
            if image.label_file is None or not image.sound:
                continue
            if image.size_wh is None and (format.needs_size or not image.boxes):
                raise FileError(image.label_file, f"the size of {source.file} is unknown, so it is not converted")
            if not format.single_file:
                output.write(base + format.suffix, format.write([image], ids))
            written[source.file] = image
        except FileError as error:
            problems.append(error.problem(error.file))
        if progress:
            progress(done, len(names))
    if format.single_file:
        output.write(format.single_file, format.write(list(written.values()), ids))
    notes = list(_losses(list(written.values()), to))
    if unsound := [image.file for image in labels.images if image.label_file and not image.sound]:
        notes.append(f"images whose labels have problems get no labels until those are corrected: {first_few(unsound)}")
    if for_training and to == "yolo":
        try:
            write_data_yaml(output, labels, written, classes, notes)
        except FileError as error:
            problems.append(error.problem(error.file))
    boxes = sum(len(image.boxes) for image in written.values())
    return ConvertResult(output.root, len(written), boxes, classes, notes=tuple(notes), problems=tuple(problems))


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
    marks = label_format(to).marks
    for mark in "difficult", "crowd":
        if mark not in marks and (lost := sum(getattr(box, mark) for image in images for box in image.boxes)):
            yield f"{to} cannot mark boxes as {mark}; {lost:,} were, and are kept unmarked"
    if "verified" not in marks and (lost := sum(image.verified for image in images)):
        yield f"{to} cannot mark images as verified; {lost:,} were"


STAGE = Stage(
    "labels convert",
    reading_again(convert_labels),
    "folder",
    LABEL_FILES,
    positional=("labels/folder",),
    settings=("to",),
    words=reading_words,
)


_MIN_VISIBLE = 0.1
_ESTIMATED = "gets no label file, since its box is only an estimate; put a label file beside its source photo"


def _boxes(sample: Sample) -> Iterator[Box]:
    """A scene's further products get a box unless they are nearly hidden."""
    for number, product in enumerate(sample.fields.get("products") or [{"label": sample.label, "box": sample.box}]):
        if number == 0 or product["visible"] >= _MIN_VISIBLE:
            polygons = tuple(map(tuple, product.get("polygons", ())))
            yield Box(product["label"] if number else str(sample.label), tuple(product["box"]), polygons=polygons)


def write_listed_boxes(folders: Sequence[Path], out: Path, to: LabelFormat) -> ConvertResult:
    """For synthetic images and matches, whose `box` lies in the image itself. An image whose box is missing, or
    only an estimate, is left out."""
    datasets = [Dataset.open(folder.absolute()) for folder in folders]
    root = Path(os.path.commonpath([dataset.root for dataset in datasets]))
    images, estimated = [], []
    for dataset in datasets:
        require_separate(dataset.root, out)
        if out.resolve().is_relative_to(dataset.root.resolve()):
            raise FileError(out, f"would be taken for a product of {dataset.root}; choose a folder beside it")
        for sample in dataset:
            if sample.fields.get("box_by") == "saliency":
                estimated.append(Problem(str(dataset.path(sample)), _ESTIMATED))
            elif sample.label and sample.box:
                file = dataset.path(sample).relative_to(root).as_posix()
                images.append(LabelledImage(file, image_size(root / file), tuple(_boxes(sample)), label_file=file))
    classes = merge_classes(*(dataset.classes for dataset in datasets))
    with OutputFolder(out, "listed boxes", root, handed_on=True) as output:
        result = write_labels(LabelSet(root, tuple(images), classes), output, to, True, None, for_training=True)
    LISTED_BOXES.record_finished(out, {"folders": list(folders), "to": to})
    return replace(result, problems=(*result.problems, *estimated))


LISTED_BOXES = Stage("listed boxes", write_listed_boxes, "folder", {"folders": WHOLE})
