"""`classes.txt`: one class name per line, in id order."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from retailkit.data.manifest import LEDGER, MANIFEST
from retailkit.errors import FileError
from retailkit.files import read_text
from retailkit.store.paths import clean_name, name_key

CLASSES = "classes.txt"
_HEADER = re.compile(r"((class|product)[ _]?)?names?|class(es)?|labels?|products|categor(y|ies)", re.IGNORECASE)


def merge_classes(*lists: Iterable[str]) -> tuple[str, ...]:
    """Names in order of first appearance, so that later lists add ids and renumber nothing."""
    names: dict[str, str] = {}
    for listed in lists:
        for name in listed:
            names.setdefault(name_key(name), name)
    return tuple(names.values())


def read_classes(path: Path) -> tuple[str, ...]:
    lines: dict[str, int] = {}
    names: list[str] = []
    typed = not any(path.with_name(ours).exists() for ours in (MANIFEST, LEDGER)) and path.name == CLASSES
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if name := clean_name(line):
            if (first := lines.setdefault(name_key(name), number)) != number:
                raise FileError(path, f"{name!r} is already on line {first}; list each class once", number)
            if typed and (cause := _table_row(name, len(names), path.parent)):
                raise FileError(path, f"{name!r} {cause}; keep only the names, one a line", number)
            names.append(name)
    return tuple(names)


def _table_row(name: str, place: int, folder: Path) -> str | None:
    """Why a line seems to be left over from a spreadsheet. Taken for a class, it would shift the later ids."""
    cells = [cell.strip(' "') for cell in re.split("[,;]", name)]
    if os.path.isdir(folder / name):
        return None
    if place < 3 and any(_HEADER.fullmatch(cell) for cell in cells):
        return "looks like a header"
    if len(cells) > 1 and (not cells[-1] or (cells[0].isdecimal() and os.path.isdir(folder / cells[1]))):
        return "looks like a row of a table"
    return None


def class_list(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode("utf-8", "replace")
