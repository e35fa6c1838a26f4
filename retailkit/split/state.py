"""`split.jsonl`: the subset of every image that a split has ever seen. It is what keeps test sets frozen."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from retailkit._core.records import RecordFormat, json_line
from retailkit.data.layouts import SPLIT_FILE
from retailkit.data.sample import DIFFICULTIES, Difficulty
from retailkit.data.subsets import Subset
from retailkit.errors import FileError

_FORMAT = RecordFormat("split", "restore the file, which keeps the subsets apart")

SUBSETS: tuple[Subset, ...] = ("test", "val", "train")
"""In order of protection: of two new images that leak, the one in the later subset is left out."""
GONE, REJECTED = "withdrawn, deleted or unreadable", "rejected in review"
JUNK, AMBIGUOUS = "junk", "one picture under several labels"
UNUSABLE = GONE, REJECTED, JUNK, AMBIGUOUS
"""The reasons for removal that are judged afresh in each run."""
_STORED_AS = {"subset": "side", "group_keys": "ties"}
_FIELDS = {stored: name for name, stored in _STORED_AS.items()}


@dataclass(slots=True)
class Entry:
    """An image is in the split while it is `used` and not `removed`; `removed` says why it is out.

    `used` and `subset` never go back. `cut` marks an image of a take that had to be cut by `time`. `slot` is
    the place in the test quotas that it first filled, which a later change of label or difficulty does not free.
    `unreviewed` is the difficulty to which it returns when a reviewed one is undone.
    """

    file: str
    hash: str
    label: str
    difficulty: Difficulty
    group_keys: list[str]
    time: float | None = None
    subset: Subset | None = None
    used: bool = False
    removed: str | None = None
    cut: bool = False
    slot: str | None = None
    unreviewed: Difficulty | None = None

    @property
    def placed(self) -> bool:
        return self.used and not self.removed

    @property
    def part(self) -> str:
        return f"test/{self.difficulty}" if self.subset == "test" else str(self.subset)


@dataclass
class State:
    """`classes` keep their ids. `quotas` holds each class's train, val and test counts, as last used."""

    protocol: str
    layout: str
    classes: list[str] = field(default_factory=list)
    quotas: dict[str, list[int]] = field(default_factory=dict)
    mixes: list[str] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


def read_state(folder: Path) -> State | None:
    if not (path := folder / SPLIT_FILE).exists():
        return None
    try:
        return State(**_FORMAT.read_header(path), entries=list(_FORMAT.read_lines(path, _parse_entry, appended=False)))
    except TypeError as error:
        raise FileError(path, f"damaged header ({error}); {_FORMAT.remedy}", 1) from None


def _parse_entry(line: bytes) -> Entry:
    entry = Entry(**{_FIELDS.get(key, key): _interned(key, value) for key, value in dict(json.loads(line)).items()})
    if entry.subset not in (None, *SUBSETS) or entry.difficulty not in DIFFICULTIES:
        raise ValueError("no such subset or difficulty")
    return entry


def _interned(key: str, value: Any) -> Any:
    """One copy of a text that many entries have."""
    if key == "ties":
        return list(map(sys.intern, value))
    return sys.intern(value) if isinstance(value, str) and key not in ("file", "hash") else value


def write_state(folder: Path, state: State) -> None:
    about = {key: getattr(state, key) for key in ("protocol", "layout", "classes", "quotas", "mixes")}
    ordered = sorted(state.entries, key=lambda entry: (entry.file, entry.hash))
    lines = (
        {
            _STORED_AS.get(key, key): value
            for key in Entry.__slots__
            if (value := getattr(e, key)) is not None and value is not False
        }
        for e in ordered
    )
    _FORMAT.write_lines(folder / SPLIT_FILE, about, map(json_line, lines))
