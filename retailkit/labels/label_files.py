"""Tells the label files in a folder from the rest, and parses each in its format."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from retailkit.errors import FileError, Problem
from retailkit.files import read_bytes
from retailkit.labels.boxes import LabelFormat
from retailkit.labels.formats import FORMAT_NAMES, label_format, yolo
from retailkit.labels.formats.base import Entry, LabelFile
from retailkit.labels.layout import ImageIndex


class LabelEntry(NamedTuple):
    """An entry, where it was found, and the images that it could be about."""

    format: LabelFormat
    label_file: str
    entry: Entry
    images: list[str]


class LabelFiles:
    """`classes` gathers the class lists met, and `unread` the images whose label file was beyond reading."""

    def __init__(self, root: Path, index: ImageIndex, encoding: str | None, class_list: Path | None) -> None:
        self.classes: list[str] = []
        self.problems: list[Problem] = []
        self.unread: set[str] = set()
        self._root, self._index, self._encoding, self._class_list = root, index, encoding, class_list
        self._formats = {name: label_format(name) for name in FORMAT_NAMES}

    def read(self, files: Sequence[str], format: LabelFormat | None) -> list[LabelEntry]:
        items: list[LabelEntry] = []
        suffixes = tuple(each.suffix for name, each in self._formats.items() if format in (None, name))
        lists = {file.lower(): file for file in files if posixpath.basename(file).lower() in yolo.CLASS_LISTS}
        for file in files:
            if file.lower().endswith(suffixes) and file.lower() not in lists:
                try:
                    items += (item for item in self._parse(file) if format in (None, item.format))
                except FileError as error:
                    self.problems.append(error.problem(file))
                    self.unread.update(self._index.for_label_file(file))
        return [item for item in items if item.format != "yolo"] + self._named(items, lists)

    def _parse(self, file: str) -> list[LabelEntry]:
        """By the first format with this suffix that knows the file."""
        namesakes = self._index.for_label_file(file)
        source = LabelFile(file, read_bytes(f"{self._root}/{file}"), self._encoding, bool(namesakes), self.classes)
        formats = {name: format for name, format in self._formats.items() if file.lower().endswith(format.suffix)}
        for name, format in formats.items():
            if (entries := format.parse(source)) is None:
                continue
            found = []
            for entry in entries:
                images = namesakes if len(entries) == 1 and not format.single_file else []
                images = self._index.for_label_file(file, entry.image_name) if len(images) > 1 else images
                if not images and format.names_images:
                    images = self._index.for_name(entry.image_name, file)
                found.append(LabelEntry(name, file, entry, images))
            return found
        if namesakes:
            raise FileError(file, f"is not {' or '.join(format.title for format in formats.values())}")
        return []

    def _named(self, items: Sequence[LabelEntry], lists: dict[str, str]) -> list[LabelEntry]:
        """The YOLO items, each named by the class list beside it or else the nearest above."""
        served: dict[str, list[LabelEntry]] = defaultdict(list)
        nearest: dict[str, str] = {}
        for item in items:
            if item.format == "yolo":
                folder = posixpath.dirname(item.label_file)
                if folder not in nearest:
                    nearest[folder] = str(self._class_list or _nearest_list(folder, lists))
                served[nearest[folder]].append(item)
        named: list[LabelEntry] = []
        read: dict[str, list[str]] = {}
        for name, group in served.items():
            used = {int(box.label) for item in group for box, _ in item.entry.boxes}
            try:
                if not name and used:
                    raise FileError(name, "has no classes.txt beside or above it; add one, or give `classes`")
                names = (
                    yolo.read_class_list(self._class_list or self._root / name, self._encoding, used) if name else []
                )
            except FileError as error:
                self.problems.append(error.problem(name or group[0].label_file))
                self.unread.update(image for item in group for image in item.images)
                continue
            self.problems += _conflicts(name, names, read)
            read[name] = names
            self.classes += filter(None, names)
            for item in group:
                yolo.name_boxes(item.entry, names, name)
            named += group
        if not served:  # beside VOC or CreateML files, a class list still gives the order
            for path in [self._class_list] if self._class_list else [self._root / file for file in lists.values()]:
                try:
                    self.classes[:0] = yolo.read_class_list(path, self._encoding, ())
                except FileError:
                    if self._class_list:
                        raise
        return named


def _nearest_list(folder: str, lists: dict[str, str]) -> str:
    while True:
        for name in yolo.CLASS_LISTS:
            if found := lists.get(posixpath.join(folder, name).lower()):
                return found
        if not folder:
            return ""
        folder = posixpath.dirname(folder)


def _conflicts(file: str, names: list[str], others: dict[str, list[str]]) -> Iterator[Problem]:
    """A list that only goes on where another ends is no conflict: labelImg adds names as they come."""
    for index, name in enumerate(names):
        if name and name in names[:index]:
            yield Problem(file, f"{name!r} is listed twice; both ids are read as that class", index + 1)
    for other, listed in others.items():
        for index, (ours, theirs) in enumerate(zip(names, listed, strict=False)):
            if ours != theirs:
                cause = f"id {index} is {ours!r} here but {theirs!r} in {other}; each folder is read with its own list"
                yield Problem(file, cause, index + 1)
                return
