"""`classes.txt`: one class name per line, in id order."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from retailkit.data.text import read_text
from retailkit.errors import FileError

CLASSES = "classes.txt"


def clean_name(name: str) -> str:
    """A name as a line of a class list can hold it."""
    return re.sub(r"[\x00-\x1f]", " ", name).strip()


def name_key(name: str) -> str:
    """Equal for names that differ only in how their accents are encoded, as macOS folders and typed text do."""
    return unicodedata.normalize("NFC", clean_name(name))


def merge_classes(*lists: Iterable[str]) -> tuple[str, ...]:
    """Names in order of first appearance, so that later lists add ids and renumber nothing."""
    names: dict[str, str] = {}
    for listed in lists:
        for name in listed:
            names.setdefault(name_key(name), name)
    return tuple(names.values())


def read_classes(path: Path) -> tuple[str, ...]:
    lines: dict[str, int] = {}
    names = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if name := clean_name(line):
            if (first := lines.setdefault(name_key(name), number)) != number:
                raise FileError(path, f"{name!r} is already on line {first}; list each class once", number)
            names.append(name)
    return tuple(names)


def class_list(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode("utf-8", "replace")
