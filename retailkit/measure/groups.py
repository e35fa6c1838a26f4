"""Which images must stay in one subset of a split."""

import re
import sys
from collections.abc import Iterator

from retailkit.data.sample import Sample

_CAPTURED = re.compile(r"(?:^|/)(\d{8}-\d{6}-[0-9a-f]{4}|f[0-9a-f]{11})_[\w-]+_\d{6,}_")
INFERRED = "#"
"""Ends the id of a take that is known only from its frames' names."""
ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp|webp))?\.rf\.[0-9a-z]{16,}", re.IGNORECASE)
"""Roboflow gives every copy of an image, augmented or not, the image's name and this."""


def take_of(sample: Sample) -> str | None:
    """From its manifest line or, for a crop that was copied without one, from the name that capture gave it."""
    return sample.take or (match[1] if (match := _CAPTURED.search(sample.file)) else None)


def is_captured(sample: Sample) -> bool:
    """Whether it is known to come straight from a camera, and so is no edited copy of another."""
    return not (take_of(sample) or INFERRED).endswith(INFERRED)


def track_of(sample: Sample) -> tuple[str, str, str] | None:
    """The take, the camera and the track's number there."""
    if sample.fields.get("track") is None:
        return None
    return str(sample.fields.get("take")), str(sample.fields.get("camera")), str(sample.fields["track"])


def group_keys(sample: Sample) -> Iterator[str]:
    """Images that share any of these belong together: their content, that of the image they were made from, their
    take."""
    yield from filter(None, (sample.hash, sample.origin_hash))
    if ".rf." in sample.file and (suffix := ROBOFLOW_SUFFIX.search(name := sample.file.rpartition("/")[2])):
        yield f"original {sample.label}/{name[: suffix.start()]}"
    if (take := take_of(sample)) is not None:
        yield sys.intern(f"take {take}")


class DisjointSets:
    """Items from 0 to `count`, each alone until it is joined to another."""

    def __init__(self, count: int) -> None:
        self._parent = list(range(count))

    def of(self, item: int) -> int:
        """The lowest item of its group."""
        while (parent := self._parent[item]) != item:
            self._parent[item] = self._parent[parent]
            item = parent
        return item

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.of(first), self.of(second)))
        self._parent[high] = low
