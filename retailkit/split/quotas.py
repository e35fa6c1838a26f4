"""How many images each class should give, and what to say where it cannot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retailkit.data.sample import DIFFICULTIES
from retailkit.split.state import UNUSABLE, Entry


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
