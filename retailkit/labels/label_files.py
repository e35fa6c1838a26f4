"""Tells the label files in a folder from the rest, and parses each in its format."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retailkit._core.files import read_bytes
from retailkit.data.classes import CLASSES
from retailkit.errors import FileError, Problem
from retailkit.labels.boxes import LabelFormat
from retailkit.labels.class_lists import YAML_SUFFIXES, ClassLists, conflict, read_class_list, repeated_names
from retailkit.labels.formats import FORMAT_NAMES, label_format, yolo
from retailkit.labels.formats.base import Entry, LabelFile
from retailkit.labels.layout import ImageIndex, place_of


class LabelEntry(NamedTuple):
    """An entry, where it was found, and the images that it could be about."""

    format: LabelFormat
    label_file: str
    entry: Entry
    images: list[str]


class LabelFiles:
    """`classes` gathers the class lists met, and `unread` the images whose label file was beyond reading.

    In the `ultralytics_places`, an image with no label file is background.
    """

    def __init__(self, root: Path, index: ImageIndex, encoding: str | None, class_list: Path | None) -> None:
        self.classes: list[str] = []
        self.problems: list[Problem] = []
        self.notes: set[str] = set()
        self.unread: set[str] = set()
        self.ultralytics_places: set[str] = set()
        self._root, self._index, self._encoding, self._class_list = root, index, encoding, class_list
        self._formats = {name: label_format(name) for name in FORMAT_NAMES}

    def read(self, files: Sequence[str], format: LabelFormat | None) -> list[LabelEntry]:
        items: list[LabelEntry] = []
        suffixes = tuple(each.suffix for name, each in self._formats.items() if format in (None, name))
        lists = ClassLists(self._root, files)
        for file in files:
            if file.lower().endswith(suffixes) and posixpath.basename(file).lower() != CLASSES:
                try:
                    items += (item for item in self._parse(file) if format in (None, item.format))
                except FileError as error:
                    self.problems.append(error.problem(file))
                    self.unread.update(self._index.for_label_file(file))
        return [item for item in items if item.format != "yolo"] + self._named(items, lists)

    def _parse(self, file: str) -> list[LabelEntry]:
        """By the first format with this suffix that knows the file."""
        namesakes = self._index.for_label_file(file)
        data = read_bytes(f"{self._root}/{file}")
        source = LabelFile(file, data, self._encoding, bool(namesakes), self.classes, self.notes)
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
                if not images and entry.other_name:
                    images = self._index.for_name(entry.other_name, file)
                found.append(LabelEntry(name, file, entry, images))
            return found
        if namesakes and not all(format.single_file for format in formats.values()):
            raise FileError(file, f"is not {' or '.join(format.title for format in formats.values())}")
        return []

    def _named(self, items: Sequence[LabelEntry], lists: ClassLists) -> list[LabelEntry]:
        """The YOLO items, each named by the class list beside it or else the nearest above."""
        by_folder, served = (defaultdict[str, list[LabelEntry]](list) for _ in range(2))
        for item in items:
            if item.format == "yolo":
                by_folder[posixpath.dirname(item.label_file)].append(item)
        in_reach: dict[str, None] = {}
        for folder, group in by_folder.items():
            in_reach |= dict.fromkeys(serving := lists.serving(folder))
            for item in group:
                served[str(self._class_list or lists.for_file(item.label_file))].append(item)
            if "labels" in folder.split("/") and any(file.lower().endswith(YAML_SUFFIXES) for file in serving):
                self.ultralytics_places.add(place_of(folder))
        named: list[LabelEntry] = []
        read: dict[str, list[str]] = {}
        for name, group in sorted(served.items(), key=lambda pair: not lists.is_as_written(pair[0])):
            try:
                names = self._names(name, {int(box.label) for item in group for box, _ in item.entry.boxes})
            except FileError as error:
                self.problems.append(error.problem(name or group[0].label_file))
                self.unread.update(image for item in group for image in item.images)
                continue
            self.problems += repeated_names(name, names)
            self.problems += conflict(name, names, read, "each folder is read with its own list")
            read[name] = names
            self.classes += filter(None, names)
            for item in group:
                yolo.name_boxes(item.entry, names, name)
            named += group
        self._compare([file for file in in_reach if file not in served], {} if self._class_list else read)
        if not served:  # beside VOC or CreateML files, a class list still gives the order
            for path in [self._class_list] if self._class_list else [self._root / file for file in lists.files]:
                try:
                    self.classes[:0] = read_class_list(path, self._encoding, ())
                except FileError:
                    if self._class_list:
                        raise
        return named

    def _names(self, class_list: str, used_ids: set[int]) -> list[str]:
        if not class_list and used_ids:
            raise FileError(class_list, "has no classes.txt beside or above it; add one, or give `classes`")
        return (
            read_class_list(self._class_list or self._root / class_list, self._encoding, used_ids) if class_list else []
        )

    def _compare(self, unused: Sequence[str], read: dict[str, list[str]]) -> None:
        """Another program may go by a list that was not used here, as ultralytics goes by its YAML."""
        for file in unused:
            with suppress(FileError):
                names = read_class_list(self._root / file, self._encoding, ())
                named = {other: list(filter(None, listed)) for other, listed in read.items()}
                self.problems += conflict(file, names, named, "correct or remove the wrong list")
                read = read or {file: names}
