"""Lists what is wrong with a folder of labels, and shows its boxes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.hashing import file_hash
from retailkit._core.types import StrPath
from retailkit.data.results import Result
from retailkit.errors import Problem
from retailkit.imaging.sheets import evenly_spaced, save_sheet
from retailkit.labels.boxes import SHEET_IMAGES, LabelFormat, LabelledImage, LabelSet, boxes_sheet
from retailkit.labels.reading import LabelsLike, read_labels


@dataclass(frozen=True)
class LabelCheckResult(Result):
    """`classes` gives each class's number of boxes. `sheet` is None where none was asked for or no image is there."""

    images: int
    boxes: int
    classes: dict[str, int]
    formats: tuple[LabelFormat, ...]
    sheet: Path | None


def check_labels(labels: LabelsLike, *, sheet_folder: StrPath | None = None) -> LabelCheckResult:
    """Check a folder of labels.

    Args:
        labels: A folder or dataset of labelled images, or what `read_labels` made of one.
        sheet_folder: Where to draw a contact sheet of the boxes, with faulty images first.

    Returns:
        The counts of images and boxes, and every problem with its file and line.

    Raises:
        RetailkitError: The folder holds no labels.
    """
    labels = labels if isinstance(labels, LabelSet) else read_labels(labels)
    found = [image for image in labels.images if image.found]
    problems = (*labels.problems, *_duplicate_images(labels.root, found))
    sheet = None
    if sheet_folder is not None:
        faulty = {problem.file for problem in problems}
        first = evenly_spaced([image for image in found if faulty & {image.file, image.label_file}], SHEET_IMAGES // 2)
        shown = first + evenly_spaced([image for image in found if image not in first], SHEET_IMAGES - len(first))
        drawn = boxes_sheet(labels.root, shown, labels.classes)
        if drawn is not None:
            sheet = save_sheet(drawn, Path(sheet_folder), f"{labels.root.resolve().name}-labels")
    counts = Counter(box.label for image in labels.images for box in image.boxes)
    classes = {name: counts[name] for name in labels.classes}
    return LabelCheckResult(
        len(found), counts.total(), classes, labels.formats, sheet, problems=problems, notes=labels.notes
    )


def _duplicate_images(root: Path, images: Sequence[LabelledImage]) -> Iterator[Problem]:
    """Only files of equal length are hashed."""
    lengths = {image.file: os.path.getsize(f"{root}/{image.file}") for image in images}
    counts = Counter(lengths.values())
    first: dict[str | None, str] = {}
    for file in (file for file, length in lengths.items() if counts[length] > 1):
        twin = first.setdefault(file_hash(f"{root}/{file}"), file)
        if twin != file:
            yield Problem(file, f"is a duplicate of {twin}; remove one")
