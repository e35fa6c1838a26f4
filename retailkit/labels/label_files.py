"""Tells the label files in a folder from the rest, and parses each in its format."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from retailkit.errors import FileError, Problem
from retailkit.files import decode_text, read_bytes
from retailkit.labels import json_text
from retailkit.labels.boxes import Entry, LabelFormat
from retailkit.labels.formats import coco, createml, voc, yolo
from retailkit.labels.layout import ImageIndex

_SUFFIXES = {"voc": ".xml", "yolo": ".txt", "createml": ".json", "coco": ".json"}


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

    def read(self, files: Sequence[str], format: LabelFormat | None) -> list[LabelEntry]:
        claims: list[LabelEntry] = []
        suffixes = _SUFFIXES[format] if format else tuple(_SUFFIXES.values())
        lists = {file.lower(): file for file in files if posixpath.basename(file).lower() in yolo.CLASS_LISTS}
        for file in files:
            if file.lower().endswith(suffixes) and file.lower() not in lists:
                try:
                    claims += (claim for claim in self._parse(file) if format in (None, claim.format))
                except FileError as error:
                    self.problems.append(error.problem(file))
                    self.unread.update(self._index.for_label_file(file))
        return [claim for claim in claims if claim.format != "yolo"] + self._named(claims, lists)

    def _parse(self, file: str) -> Iterator[LabelEntry]:
        data, suffix = read_bytes(f"{self._root}/{file}"), file.rpartition(".")[2].lower()
        if suffix == "xml":
            if entry := voc.parse(data, file, self._encoding):
                yield LabelEntry("voc", file, entry, self._index.for_label_file(file, entry.image_name))
            elif self._index.for_label_file(file):
                raise FileError(file, "is not Pascal VOC, whose root is <annotation>")
            return
        images = self._index.for_label_file(file)
        if suffix == "txt":
            if images or yolo.looks_like_rows(data):
                yield LabelEntry(
                    "yolo", file, yolo.parse(decode_text(data, file, self._encoding, "save it as UTF-8")), images
                )
            return
        document = json_text.load(decode_text(data, file, self._encoding, yolo.ENCODING_REMEDY), file)
        if coco.is_coco(document):
            entries, classes = coco.parse(document, file)
            self.classes += classes
            yield from (
                LabelEntry("coco", file, entry, self._index.for_name(entry.image_name, file)) for entry in entries
            )
        elif listed := createml.parse(document):
            for entry in listed:
                own = len(listed) == 1 and self._index.for_label_file(file, entry.image_name)
                yield LabelEntry("createml", file, entry, own or self._index.for_name(entry.image_name, file))
        elif images:
            raise FileError(file, "is neither CreateML nor COCO")

    def _named(self, claims: Sequence[LabelEntry], lists: dict[str, str]) -> list[LabelEntry]:
        """The YOLO claims, each named by the class list beside it or else the nearest above."""
        served: dict[str, list[LabelEntry]] = defaultdict(list)
        nearest: dict[str, str] = {}
        for claim in claims:
            if claim.format == "yolo":
                folder = posixpath.dirname(claim.label_file)
                if folder not in nearest:
                    nearest[folder] = str(self._class_list or _nearest_list(folder, lists))
                served[nearest[folder]].append(claim)
        named: list[LabelEntry] = []
        read: dict[str, list[str]] = {}
        for name, group in served.items():
            used = {int(box.label) for claim in group for box, _ in claim.entry.boxes}
            try:
                if not name and used:
                    raise FileError(name, "has no classes.txt beside or above it; add one, or give --classes FILE")
                names = (
                    yolo.read_class_list(self._class_list or self._root / name, self._encoding, used) if name else []
                )
            except FileError as error:
                self.problems.append(error.problem(name or group[0].label_file))
                self.unread.update(image for claim in group for image in claim.images)
                continue
            self.problems += _conflicts(name, names, read)
            read[name] = names
            self.classes += filter(None, names)
            for claim in group:
                yolo.name_boxes(claim.entry, names, name)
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
