"""Reads a folder of labels, whatever its formats and layout."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

from retailkit.data.classes import merge_classes
from retailkit.data.folders import scan
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.imaging.images import IMAGE_SUFFIXES, image_size
from retailkit.labels.boxes import LabelFormat, LabelledImage, LabelSet
from retailkit.labels.fitting import disagreement, fit
from retailkit.labels.label_files import LabelEntry, LabelFiles
from retailkit.labels.layout import ImageIndex, base_name
from retailkit.store.paths import folder_name, stays_inside

FORMATS: tuple[LabelFormat, ...] = get_args(LabelFormat)
"""In labelImg's order of preference, for an image that has several."""


def read_labels(
    folder: StrPath, *, format: LabelFormat | None = None, encoding: str | None = None, classes: StrPath | None = None
) -> LabelSet:
    """Read every label below a folder. All that is wrong, and every box left out, is among the result's `problems`.

    `format` reads that one alone. `encoding` serves for files that are not Unicode. `classes` is a class list to use in
    place of the folder's own. Only the images' headers are read.
    """
    if format is not None:
        require_format(format)
    root, images, others = Path(folder), [], []
    for inner in scan(root).walk():
        prefix = inner.prefix(root)
        images += [prefix + name for name in inner.images]
        others += [prefix + name for name in inner.others]
    files = LabelFiles(root, ImageIndex(images), encoding, None if classes is None else Path(classes))
    claims = sorted(files.read(others, format), key=lambda claim: FORMATS.index(claim.format))
    problems = files.problems
    if not claims and not problems:
        raise FileError(root, f"holds no {format or 'YOLO, VOC, CreateML or COCO'} labels; check the path")

    about: dict[str, list[LabelEntry]] = defaultdict(list)
    for claim in claims:
        whose = f"{claim.entry.image_name}: " if claim.format in ("createml", "coco") else ""
        if len(claim.images) > 1:
            cause = f"{whose}could be for {' or '.join(claim.images[:3])}, so it is left out; rename one of them"
            problems.append(Problem(claim.label_file, cause, claim.entry.line))
            files.unread.update(claim.images)
            continue
        if not claim.images:
            problems.append(Problem(claim.label_file, f"{whose}is an orphan: its image is not here", claim.entry.line))
        about[claim.images[0] if claim.images else _absent_name(claim)].append(claim)

    present = set(images)
    read = [
        image
        for file in sorted(present | about.keys())
        for image in _image(root, file, file in present, about.get(file, []), file in files.unread, problems)
    ]
    names = merge_classes(files.classes, sorted({box.label for image in read for box in image.boxes}))
    formats = tuple(dict.fromkeys(claim.format for claim in claims))
    return LabelSet(root, tuple(read), names, formats, tuple(sorted(problems, key=lambda p: (p.file, p.line or 0))))


def as_labels(labels: LabelSet | StrPath) -> LabelSet:
    """For a job that has nothing to do without labels."""
    labels = labels if isinstance(labels, LabelSet) else read_labels(labels)
    if not any(image.label_file for image in labels.images):
        first = "".join(f": {problem}" for problem in labels.problems[:1])
        raise FileError(labels.root, f"no label could be read{first}")
    return labels


def require_format(format: str) -> None:
    if format not in FORMATS:
        raise RetailkitError(f"{format!r} is not a label format; allowed: {', '.join(FORMATS)}")


def _image(
    root: Path, file: str, present: bool, claims: list[LabelEntry], unread: bool, problems: list[Problem]
) -> Iterator[LabelledImage]:
    size_wh = None
    if present:
        try:
            size_wh = image_size(f"{root}/{file}")
        except FileError as error:
            problems.append(error.problem(file))
    if not claims:
        if size_wh and not unread:
            problems.append(
                Problem(file, "is an orphan: it has no labels (a label file with no boxes marks background)")
            )
        yield LabelledImage(file, size_wh, found=size_wh is not None, sound=False)
        return
    chosen, *rest = (fit(claim, file, size_wh, problems) for claim in claims)
    for claim, other in zip(claims[1:], rest, strict=True):
        how = disagreement(chosen.boxes, other.boxes)
        if claim.format == claims[0].format:
            cause = f"labels {file} a second time{f' ({how})' if how else ''}; that in {chosen.label_file} is used"
            problems.append(Problem(claim.label_file, cause, claim.entry.line))
        elif how and (other.size_wh or not claim.entry.relative):
            cause = f"disagrees on {file} with {chosen.label_file}, which is used: {how}; --from chooses a format"
            problems.append(Problem(claim.label_file, cause, claim.entry.line))
        elif other.verified:
            chosen = replace(chosen, verified=True)
    yield chosen


def _absent_name(claim: LabelEntry) -> str:
    """What the image of an orphan would be called. A name from inside a file never leads out of the folder."""
    named = claim.entry.image_name.replace("\\", "/")
    if claim.format in ("voc", "yolo") or not base_name(named):
        suffix = posixpath.splitext(named)[1]
        return posixpath.splitext(claim.label_file)[0] + (suffix if suffix.lower() in IMAGE_SUFFIXES else ".jpg")
    parts = named.split("/") if stays_inside(named) and ":" not in named else [base_name(named)]
    return posixpath.join(posixpath.dirname(claim.label_file), *(folder_name(part)[-120:] for part in parts))
