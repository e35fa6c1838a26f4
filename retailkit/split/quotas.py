"""How many images each class should give, and what to say where it cannot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from retailkit.data.sample import DIFFICULTIES
from retailkit.split.state import Entry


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


def class_quota(images: int, requested: Requested, earlier: Sequence[int] | None) -> Quota:
    """What was asked; or else the default, in proportion for a small class. Held-out sets grow only on request."""
    fraction = min(1, images / FULL_CLASS)
    val, test = earlier[1:] if earlier else (max(1, round(fraction * count)) for count in DEFAULT[1:])
    train = earlier[0] if earlier else DEFAULT.train
    return Quota(*(own if given is None else given for given, own in zip(requested, (train, val, test), strict=True)))


def shortfalls(entries: Sequence[Entry], quota: Quota, requested: Requested) -> Iterator[tuple[str, str, bool]]:
    """For one class: the part that is short, by how much and what to do, and whether its count was asked for."""
    counts = Counter(entry.part for entry in entries if entry.placed)
    for part in PARTS:
        given = getattr(requested, part.partition("/")[0]) is not None
        in_proportion = part == "train" and not given and len(entries) < FULL_CLASS and counts[part]
        if counts[part] < quota.of(part) and not in_proportion:
            yield part, f"{part} has {counts[part]:,} of {quota.of(part):,}; {_RECORD[part]}", given
