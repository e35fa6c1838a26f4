"""Carries the boxes of a dataset's images into its split, as a label file beside each image."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit.data.classes import CLASSES
from retailkit.data.folders import scan
from retailkit.data.output import OutputFolder
from retailkit.data.writer import remove_all
from retailkit.errors import FileError, Problem
from retailkit.labels.boxes import LabelledImage
from retailkit.labels.formats import voc
from retailkit.labels.layout import stem
from retailkit.labels.reading import read_labels

_SUFFIXES = (".xml", ".json", ".txt", ".csv")
_SELF_CONTAINED = (".xml", ".json")  # these name their classes, while YOLO's ids would mean others in the split


def carry_label_files(source: Path, originals: Mapping[str, str], output: OutputFolder) -> Iterator[Problem]:
    """`originals` has each image's file in `source`, by its file in the split."""
    labelled, written = _labelled_images(source), set()
    for file, original in originals.items():
        if original in labelled:
            try:
                suffix, data = _label_file(source, replace(labelled[original], file=file))
                name = posixpath.splitext(file)[0] + suffix
                written.add(name)
                output.write(name, data)
            except FileError as error:
                yield error.problem(error.file)
    yield from remove_all(
        output, (file for file in output.files() if file.endswith(_SELF_CONTAINED) and file not in written)
    )


def _labelled_images(source: Path) -> dict[str, LabelledImage]:
    others = (name.lower() for folder in scan(source).walk() for name in folder.others)
    if any(name.endswith(_SUFFIXES) and name != CLASSES for name in others):
        with suppress(FileError):  # none of them holds labels
            return {image.file: image for image in read_labels(source).images if image.label_file}
    return {}


def _label_file(source: Path, image: LabelledImage) -> tuple[str, bytes]:
    """Its suffix and bytes: those of the image's own file where that stands alone, and else Pascal VOC."""
    label_file = str(image.label_file)
    suffix = posixpath.splitext(label_file)[1].lower()
    if suffix in _SELF_CONTAINED and stem(label_file) == stem(image.file):
        return suffix, read_bytes(source / label_file)
    if not image.sound:
        raise FileError(source / label_file, "is not carried into the split; `retailkit labels check` says why")
    return ".xml", voc.write([image], {})
