"""Reads a folder of labels, whatever its formats and layout."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import reduce, wraps
from pathlib import Path
from typing import Any, TypeVar

from retailkit._core.paths import folder_name, stays_inside
from retailkit._core.types import StrPath
from retailkit.data.classes import case_twin_notes, merge_classes
from retailkit.data.folders import scan
from retailkit.data.unfinished import require_finished
from retailkit.errors import FileError, Problem, first_few
from retailkit.imaging.images import IMAGE_SUFFIXES, image_size
from retailkit.labels.boxes import LabelFormat, LabelledImage, LabelSet
from retailkit.labels.consistency import disagreement, fit
from retailkit.labels.formats import FORMAT_NAMES, label_format
from retailkit.labels.formats.base import Entry
from retailkit.labels.label_files import LabelEntry, LabelFiles
from retailkit.labels.layout import ImageIndex, base_name, place_of
from retailkit.project.inputs import FILES
from retailkit.project.stages import Stage

T = TypeVar("T")

LABEL_FILES = {"labels/folder": FILES, "labels/classes": FILES}
"""The inputs of a stage that takes `labels`."""


def read_labels(
    folder: StrPath, *, format: LabelFormat | None = None, encoding: str | None = None, classes: StrPath | None = None
) -> LabelSet:
    """Read every label below a folder. Of the images, only the headers are read.

    Args:
        folder: Images and their label files, at any depth.
        format: Read only this format. The default is every one.
        encoding: That of files which are not Unicode, such as cp949.
        classes: A class list to use in place of the folder's own.

    Returns:
        The images with their boxes. Each fault, and each box that was left out, is among its problems.

    Raises:
        RetailkitError: The folder is not there, or holds no labels.

    Examples:
        >>> [(box.label, box.corners) for box in read_labels("frames").images[0].boxes]
        [('cola', (10.0, 20.0, 50.0, 60.0))]
    """
    if format is not None:
        label_format(format)
    root, images, others = Path(folder), [], []
    for inner in scan(root).walk():
        prefix = inner.prefix(root)
        images += [prefix + name for name in inner.images]
        others += [prefix + name for name in inner.others]
    files = LabelFiles(root, ImageIndex(images), encoding, None if classes is None else Path(classes))
    entries = sorted(files.read(others, format), key=lambda item: FORMAT_NAMES.index(item.format))
    problems = files.problems
    if not entries and not problems:
        known = ", ".join(label_format(name).title for name in FORMAT_NAMES)
        raise FileError(root, f"holds no labels in {format or f'a known format ({known})'}; check the path")

    about: dict[str, list[LabelEntry]] = defaultdict(list)
    for item in entries:
        whose = f"{item.entry.image_name}: " if label_format(item.format).names_images else ""
        if len(item.images) > 1:
            cause = f"{whose}could be for {' or '.join(item.images[:3])}, so it is left out; rename one of them"
            problems.append(Problem(item.label_file, cause, item.entry.line))
            files.unread.update(item.images)
            continue
        if not item.images:
            problems.append(Problem(item.label_file, f"{whose}is an orphan: its image is not here", item.entry.line))
        about[item.images[0] if item.images else _absent_name(item)].append(item)

    present = set(images)
    unlabelled = sorted(present - about.keys() - files.unread)
    if background := [file for file in unlabelled if place_of(posixpath.dirname(file)) in files.ultralytics_places]:
        files.notes.add(f"images with no label file are background, as in ultralytics: {first_few(background)}")
        about |= {file: [LabelEntry("yolo", file, Entry(), [file])] for file in background}
    read = [
        image
        for file in sorted(present | about.keys())
        for image in _image(root, file, file in present, about.get(file, []), file in files.unread, problems)
    ]
    names = merge_classes(files.classes, sorted({box.label for image in read for box in image.boxes}))
    formats = tuple(dict.fromkeys(item.format for item in entries))
    problems.sort(key=lambda problem: (problem.file, problem.line or 0))
    labels = LabelSet(
        root, tuple(read), names, formats, tuple(problems), (*sorted(files.notes), *case_twin_notes(names))
    )
    labels.read_with.update(
        folder=root, format=format, encoding=encoding, classes=classes and Path(classes), renames=[]
    )
    return labels


def as_labels(labels: LabelSet | StrPath) -> LabelSet:
    """For a job that has nothing to do without labels."""
    labels = labels if isinstance(labels, LabelSet) else read_labels(labels)
    require_finished(labels.root, (image.file for image in labels.images))
    if not any(image.label_file for image in labels.images):
        first = "".join(f": {problem}" for problem in labels.problems[:1])
        raise FileError(labels.root, f"no label could be read{first}")
    return labels


def record_labels_job(labels: LabelSet, out: Path, stage: Stage, arguments: dict[str, Any]) -> None:
    """Labels that were not read from a folder as they are cannot be read again, so their job cannot be repeated."""
    stage.record_finished(out, arguments | {"labels": labels.read_with} if labels.read_with else None)


def reading_words(out: Path, arguments: Mapping[str, Any]) -> list[str | Path]:
    """The flags of a labels command for the way that its labels were read, renamed and written."""
    read_with, words = arguments["labels"], list[str | Path]()
    for flag, key in ("--from", "format"), ("--encoding", "encoding"), ("--classes", "classes"):
        words += [flag, read_with[key]] if read_with[key] else []
    names: dict[str, str] = {}
    for renames in read_with["renames"]:  # one after the other, which the command has to do at once
        renamed = {old: renames.get(new, renames.get("*", new)) for old, new in names.items()}
        names = renamed if "*" in names else renames | renamed
    words += [word for old, new in names.items() for word in ("--map", f"{old}={new}")]
    return words + ([] if arguments.get("images", True) else ["--no-images"])


def reading_again(job: Callable[..., T]) -> Callable[..., T]:
    """A labels job that takes, as its record has them, the `read_with` of its `LabelSet`."""

    @wraps(job)
    def repeat(labels: dict[str, Any], **arguments: Any) -> T:
        options = {key: value for key, value in labels.items() if key != "renames"}
        return job(reduce(LabelSet.renamed, labels["renames"], read_labels(**options)), **arguments)

    return repeat


def _image(
    root: Path, file: str, present: bool, entries: list[LabelEntry], unread: bool, problems: list[Problem]
) -> Iterator[LabelledImage]:
    size_wh = None
    if present:
        try:
            size_wh = image_size(f"{root}/{file}")
        except FileError as error:
            problems.append(error.problem(file))
    if not entries:
        if size_wh and not unread:
            problems.append(
                Problem(file, "is an orphan: it has no labels (a label file with no boxes marks background)")
            )
        yield LabelledImage(file, size_wh, found=size_wh is not None, sound=False)
        return
    chosen, *rest = (fit(item, file, size_wh, problems) for item in entries)
    for item, other in zip(entries[1:], rest, strict=True):
        how = disagreement(chosen.boxes, other.boxes)
        if item.format == entries[0].format:
            cause = f"labels {file} a second time{f' ({how})' if how else ''}; that in {chosen.label_file} is used"
            problems.append(Problem(item.label_file, cause, item.entry.line))
        elif how and (other.size_wh or not item.entry.relative):
            cause = f"disagrees on {file} with {chosen.label_file}, which is used: {how}; `format` chooses one"
            problems.append(Problem(item.label_file, cause, item.entry.line))
        elif other.verified:
            chosen = replace(chosen, verified=True)
    yield chosen


def _absent_name(item: LabelEntry) -> str:
    """What the image of an orphan would be called. A name from inside a file never leads out of the folder."""
    named = item.entry.image_name.replace("\\", "/")
    if not label_format(item.format).names_images or not base_name(named):
        suffix = posixpath.splitext(named)[1]
        return posixpath.splitext(item.label_file)[0] + (suffix if suffix.lower() in IMAGE_SUFFIXES else ".jpg")
    parts = named.split("/") if stays_inside(named) and ":" not in named else [base_name(named)]
    return posixpath.join(posixpath.dirname(item.label_file), *(folder_name(part)[-120:] for part in parts))
