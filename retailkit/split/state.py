"""`split.jsonl`: the subset of every image that a split has ever seen. It is what keeps test sets frozen."""

import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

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
UNSELECTED = "not among the samples that were given"
UNUSABLE = GONE, REJECTED, JUNK, AMBIGUOUS, UNSELECTED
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
    def is_guarded(self) -> bool:
        """Whether nothing may leak into it: it is in the split, or only a filter keeps it out."""
        return self.used and self.removed in (None, UNSELECTED)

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


class Quota(NamedTuple):
    """`test` is for each difficulty."""

    train: int
    val: int
    test: int

    def of(self, part: str) -> int:
        return getattr(self, part.partition("/")[0])


class Requested(NamedTuple):
    train: int | None
    val: int | None
    test: int | None


DEFAULT = Quota(620, 30, 50)
FULL_CLASS = DEFAULT.train + DEFAULT.val + 3 * DEFAULT.test
PARTS = ("train", "val", *(f"test/{name}" for name in DIFFICULTIES))

_RECORD = {
    "train": "record another take",
    "val": "record a short take more",
    "test/easy": "record a take that holds the product still and turns it slowly",
    "test/medium": "record a take that moves the product briskly",
    "test/hard": "record a take that shakes the product fast, in less light",
}
_REFILL = "test sets are frozen, so no recording refills the places of crops that left; split again with `test`"


def class_quota(images: int, requested: Requested, earlier: Sequence[int] | None) -> Quota:
    """What was asked; or else the default, in proportion for a small class. Held-out sets grow only on request."""
    fraction = min(1, images / FULL_CLASS)
    val, test = earlier[1:] if earlier else (max(1, round(fraction * count)) for count in DEFAULT[1:])
    train = earlier[0] if earlier else DEFAULT.train
    return Quota(*(own if given is None else given for given, own in zip(requested, (train, val, test), strict=True)))


class Shortfall(NamedTuple):
    """A part of one class that has too few images. `requested` says whether its count was asked for."""

    part: str
    has: int
    wanted: int
    remedy: str
    requested: bool

    def __str__(self) -> str:
        return f"{self.part} has {self.has:,} of {self.wanted:,}; {self.remedy}"


def shortfalls(
    entries: Sequence[Entry], filled: Counter[str], quota: Quota, requested: Requested
) -> Iterator[Shortfall]:
    """For one class's entries. `filled` counts its test places that have ever been filled, by part."""
    usable = sum(entry.removed not in UNUSABLE for entry in entries)
    counts = Counter(entry.part for entry in entries if entry.placed)
    for part in PARTS:
        given = getattr(requested, part.partition("/")[0]) is not None
        in_proportion = part == "train" and not given and usable < FULL_CLASS and counts[part]
        if counts[part] < quota.of(part) and not in_proportion:
            is_frozen = not given and filled[part] >= quota.of(part)
            yield Shortfall(part, counts[part], quota.of(part), _REFILL if is_frozen else _RECORD[part], given)
