"""Which images must stay on one side of a split."""

import re
from collections.abc import Iterable, Iterator

from retailkit.data.manifest import Sample

_CAPTURED = re.compile(r"(?:^|/)(\d{8}-\d{6}-[0-9a-f]{4}|f[0-9a-f]{11})_[\w-]+_\d{6,}_")


def take_of(sample: Sample) -> str | None:
    """From its manifest line or, for a crop that was copied without one, from the name that capture gave it."""
    if sample.fields.get("take") is not None:
        return str(sample.fields["take"])
    return match[1] if (match := _CAPTURED.search(sample.file)) else None


def ties(sample: Sample) -> Iterator[str]:
    """Images that share any of these belong together: their content, that of the image they were made from, their
    take."""
    yield from (digest for digest in (sample.hash, sample.fields.get("origin_hash")) if isinstance(digest, str))
    if (take := take_of(sample)) is not None:
        yield f"take {take}"


def connect(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` items, the lowest item that a chain of pairs joins it to."""
    parent = list(range(count))

    def root(item: int) -> int:
        while parent[item] != item:
            parent[item] = parent[parent[item]]
            item = parent[item]
        return item

    for first, second in pairs:
        low, high = sorted((root(first), root(second)))
        parent[high] = low
    return [root(item) for item in range(count)]
