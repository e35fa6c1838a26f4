"""Caches, as SQLite files in the user's cache folder. Losing one, or having no room for one, costs only time."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import platformdirs

from retailkit._core.hashing import content_hash
from retailkit._core.types import StrPath

T = TypeVar("T")

_MAX_FILES = 500
_MAX_BYTES = 8 * 2**30
_READ_BATCH = 500  # keys in one query, well within SQLite's limit on parameters
_WRITE_BATCH = 10_000  # values in one transaction
_WRITE_EVERY_S = 2  # the most work that a kill loses


class Cache:
    """Values of one `kind`, such as file hashes, for one folder. Raise the kind's number when its values change."""

    def __init__(self, kind: str, folder: StrPath) -> None:
        self._path = user_folder("caches") / f"{kind}-{content_hash(os.fsencode(os.path.realpath(folder)))}.sqlite"

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        query = f"SELECT key, value FROM cache WHERE key IN ({','.join('?' * len(keys))})"
        with self._forgiving():
            if self._path.exists():
                with closing(sqlite3.connect(self._path)) as database:
                    return dict(database.execute(query, keys))
        return {}

    def put(self, items: Sequence[tuple[bytes, bytes]], keep: int) -> None:
        """Add items, and drop all but the newest `keep`."""
        with self._forgiving():
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                _evict_oldest()
            with closing(sqlite3.connect(self._path)) as database, database:
                database.executescript("PRAGMA synchronous = OFF; PRAGMA page_size = 16384")
                database.execute("CREATE TABLE IF NOT EXISTS cache (key PRIMARY KEY, value)")
                database.executemany("INSERT OR REPLACE INTO cache VALUES (?, ?)", items)
                database.execute("DELETE FROM cache WHERE rowid <= (SELECT max(rowid) FROM cache) - ?", [keep])

    def map(
        self, keys: Sequence[bytes], compute: Callable[[list[int]], Iterable[bytes | T]]
    ) -> Iterator[tuple[int, bytes | T]]:
        """Yield (index, value) for each key: first from the cache, then from `compute`, given the missing indices.

        Only bytes are stored, and none under an empty key. They are stored as they come, so a killed job resumes.
        """
        missing = []
        for start in range(0, len(keys), _READ_BATCH):
            batch = keys[start : start + _READ_BATCH]
            found = self.get(batch)
            yield from ((index, found[key]) for index, key in enumerate(batch, start) if key in found)
            missing += [index for index, key in enumerate(batch, start) if key not in found]
        unsaved, saved_at = [], time.monotonic()
        for index, value in zip(missing, compute(missing), strict=True):
            if keys[index] and isinstance(value, bytes):
                unsaved.append((keys[index], value))
            due = index == missing[-1] or len(unsaved) == _WRITE_BATCH or time.monotonic() - saved_at > _WRITE_EVERY_S
            if unsaved and due:
                self.put(unsaved, keep=3 * len(keys) + 1000)
                unsaved, saved_at = [], time.monotonic()
            yield index, value

    def texts(self, keys: Sequence[bytes], compute: Callable[[int], str | None]) -> list[str | None]:
        """As `map`, in order, for short texts that are computed one at a time."""

        def encoded(missing: list[int]) -> Iterator[bytes | None]:
            return (text.encode() if text else None for text in map(compute, missing))

        texts: list[str | None] = [None] * len(keys)
        for index, value in self.map(keys, encoded):
            if value:
                texts[index] = value.decode()
        return texts

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        with suppress(OSError):
            try:
                yield
            except sqlite3.OperationalError:  # busy, read-only or out of room
                pass
            except sqlite3.DatabaseError:  # damaged
                self._path.unlink()


def clear_caches(*kinds: str) -> None:
    for path in (path for kind in kinds for path in user_folder("caches").glob(f"{kind}-*")):
        with suppress(OSError):
            path.unlink()


def user_folder(name: str) -> Path:
    """One of retailkit's folders in the user's cache folder."""
    return Path(os.environ.get("RETAILKIT_CACHE") or platformdirs.user_cache_path("retailkit")) / name


def _evict_oldest() -> None:
    total = 0
    for number, path in enumerate(sorted(user_folder("caches").glob("*.sqlite"), key=os.path.getmtime, reverse=True)):
        total += path.stat().st_size
        if number >= _MAX_FILES or total > _MAX_BYTES:
            path.unlink()
