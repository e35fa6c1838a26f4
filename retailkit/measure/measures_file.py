"""Keeps what was measured of each image: a few numbers in memory, and a thumbnail on disk."""

import itertools
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import numpy as np

from retailkit.imaging.images import Pixels
from retailkit.measure.duplicates import SIDE
from retailkit.store.atomic import write_atomic

ROW = np.dtype([("key", "S32"), ("hash", "S32"), ("side_px", "<i4"), ("blur", "<f4"), ("place", "<i8")])
"""`key` changes with the image's name, size or time. `place` is its thumbnail's."""
_MARK = b"retailkit-measures 2\n"  # raise the version with any change to what is measured
_THUMBNAIL_BYTES = SIDE * SIDE * 3


class MeasuresFile:
    """Opens an earlier `cache`, if there is a sound one: the mark, a count, the rows, and the thumbnails. New
    thumbnails wait in a temporary file."""

    def __init__(self, cache: Path | None) -> None:
        files = ExitStack()
        weakref.finalize(self, files.close)
        self._new: IO[bytes] = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._old: IO[bytes] = self._new
        self._start, self._earlier = 0, np.zeros(0, ROW)
        with suppress(OSError):
            old = files.enter_context(open(cache or "", "rb", buffering=0))  # noqa: SIM115
            mark, count = old.read(len(_MARK)), int.from_bytes(old.read(8))
            start = len(_MARK) + 8 + count * ROW.itemsize
            if cache and mark == _MARK and cache.stat().st_size == start + count * _THUMBNAIL_BYTES:
                self._old, self._start, self._earlier = old, start, np.fromfile(old, ROW, count)
        self._count = self._old_count = len(self._earlier)

    def rows(self, keys: Pixels) -> Pixels:
        """A row for each key. Those that the cache lacks have no hash."""
        rows = np.zeros(len(keys), ROW)
        rows["key"] = keys
        if len(earlier := self._earlier[np.argsort(self._earlier["key"])]):
            nearest = earlier[np.searchsorted(earlier["key"], keys).clip(max=len(earlier) - 1)]
            known = nearest["key"] == keys
            rows[known] = nearest[known]
        self._earlier = self._earlier[:0].copy()
        return rows

    def add(self, thumbnail: Pixels) -> int:
        """Returns its place. All are added before any is read."""
        try:
            self._new.write(thumbnail.tobytes())
        except OSError as error:
            error.filename = tempfile.gettempdir()
            raise
        self._count += 1
        return self._count - 1

    def thumbnail(self, place: int) -> Pixels:
        old = place < self._old_count
        stream = self._old if old else self._new
        stream.seek(self._start + place * _THUMBNAIL_BYTES if old else (place - self._old_count) * _THUMBNAIL_BYTES)
        return np.frombuffer(stream.read(_THUMBNAIL_BYTES), np.uint8).reshape(SIDE, SIDE, 3)

    def save(self, cache: Path, rows: Pixels) -> None:
        """Where the cache cannot be written, the next run measures again."""
        stored = rows.copy()
        stored["place"] = np.arange(len(rows))
        thumbnails = (self.thumbnail(place).tobytes() for place in map(int, rows["place"]))
        with suppress(OSError):
            write_atomic(cache, itertools.chain([_MARK, len(rows).to_bytes(8), stored.tobytes()], thumbnails))
            cache.with_suffix(".npz").unlink(missing_ok=True)  # version 1
