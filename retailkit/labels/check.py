"""Lists what is wrong with a folder of labels, and shows its boxes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.hashing import file_hash
from retailkit._core.types import StrPath
from retailkit.data.results import Result
from retailkit.errors import Problem
from retailkit.imaging.sheets import evenly_spaced, save_sheet
from retailkit.labels.boxes import LabelFormat, LabelSet
from retailkit.labels.drawing import SHEET_IMAGES, boxes_sheet
from retailkit.labels.reading import read_labels


@dataclass(frozen=True)
class LabelCheckResult(Result):
    """`classes` gives each class's number of boxes. `sheet` is None where none was asked for or no image is there."""

    images: int
    boxes: int
    classes: dict[str, int]
    formats: tuple[LabelFormat, ...]
    sheet: Path | None


def check_labels(labels: LabelSet | StrPath, *, sheet_folder: StrPath | None = None) -> LabelCheckResult:
    """Check a folder of labels.

    Args:
        labels: A folder of labelled images, or what `read_labels` made of one.
        sheet_folder: Where to draw a contact sheet of the boxes, with faulty images first.

    Returns:
        The counts of images and boxes, and every problem with its file and line.

    Raises:
        RetailkitError: The folder holds no labels.
    """
    labels = labels if isinstance(labels, LabelSet) else read_labels(labels)
    problems = (*labels.problems, *_duplicate_images(labels))
    found, sheet = [image for image in labels.images if image.found], None
    if sheet_folder is not None:
        faulty = {problem.file for problem in problems}
        first = evenly_spaced([image for image in found if faulty & {image.file, image.label_file}], SHEET_IMAGES // 2)
        shown = first + evenly_spaced([image for image in found if image not in first], SHEET_IMAGES - len(first))
        if (drawn := boxes_sheet(labels.root, shown, labels.classes)) is not None:
            sheet = save_sheet(drawn, Path(sheet_folder), f"{labels.root.resolve().name}-labels")
    counts = Counter(box.label for image in labels.images for box in image.boxes)
    classes = {name: counts[name] for name in labels.classes}
    return LabelCheckResult(
        len(found), counts.total(), classes, labels.formats, sheet, problems=problems, notes=labels.notes
    )


def _duplicate_images(labels: LabelSet) -> Iterator[Problem]:
    by_length = defaultdict(list)
    for image in labels.images:
        if image.found:
            by_length[os.path.getsize(f"{labels.root}/{image.file}")].append(image.file)
    first: dict[str | None, str] = {}
    for files in by_length.values():
        for file in files if len(files) > 1 else ():
            if (twin := first.setdefault(file_hash(f"{labels.root}/{file}"), file)) != file:
                yield Problem(file, f"is a duplicate of {twin}; remove one")
