"""Fingerprints: short digests by which to tell whether files have changed."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from retailkit._core.cache import Cache
from retailkit._core.hashing import file_hash
from retailkit._core.parallel import parallel_map
from retailkit._core.settings import read_toml
from retailkit._core.types import StrPath
from retailkit._core.writing import LOCK

Fingerprint = dict[str, str]
"""A digest for each aspect of an input, such as its images or its labels."""

HASHES = "hashes1"
_SETTLED_NS = 2 * 10**9  # a file may change twice within one tick of its disk's clock, so a newer one is not cached
_BATCH = 500  # files for one task of a worker


def digest(values: Iterable[object]) -> str:
    running = xxhash.xxh3_64()
    for value in values:
        running.update(ascii(value).encode())
    return running.hexdigest()


def file_status(path: str, with_change_time: bool = True) -> tuple[int, ...] | None:
    """Size and times. The change time reveals an edit that kept the other two, but a new hard link moves it too."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns if with_change_time else 0


def file_hashes(root: Path, files: Sequence[str]) -> list[str | None]:
    """The content hash of each file, or None where it cannot be read. Only files whose status changed are read."""
    settled_ns = time.time_ns() - _SETTLED_NS
    folder = os.fspath(root)
    statuses = ((file, file_status(f"{folder}/{file}")) for file in files)
    keys = [b"%a %a" % (file, status) if status and status[2] < settled_ns else b"" for file, status in statuses]
    return Cache(HASHES, root).texts(keys, lambda index: file_hash(f"{folder}/{files[index]}"))


def file_fingerprint(path: Path) -> Fingerprint:
    """Of one file, which may be absent. A recipe counts with those that it extends, and without its comments."""
    if path.suffix.lower() != ".toml":
        return {"contents": file_hash(path) or ""}
    tables: dict[Path, dict[str, Any]] = {}
    while path.is_file() and path.resolve() not in tables:
        table = tables[path.resolve()] = read_toml(path, 1)
        path = path.parent / str(table.get("extends", ""))
    return {"contents": digest(tables.values())}


def tree_digest(paths: Sequence[StrPath], skipped: Sequence[StrPath], describe: Callable[[str], object]) -> str:
    """A digest of the names of all files at or below some paths, and of what `describe` says of each."""
    files = list(_files_below(map(os.path.abspath, paths), {os.path.realpath(path) for path in skipped}))
    batches = [files[start : start + _BATCH] for start in range(0, len(files), _BATCH)]
    return digest(parallel_map(partial(_describe_batch, describe), batches))


def _describe_batch(describe: Callable[[str], object], files: Sequence[str]) -> str:
    return digest([files, list(map(describe, files))])


def _files_below(paths: Iterable[str], visited: set[str]) -> Iterator[str]:
    """Files and broken links, but no pipe, which would block; and for each folder, a name that no file has."""
    for path in paths:
        if not os.path.isdir(path):
            if os.path.isfile(path) or not os.path.exists(path):
                yield path
        elif os.path.realpath(path) not in visited:
            visited.add(os.path.realpath(path))
            yield f"{path}//?"
            with suppress(OSError), os.scandir(path) as listing:
                entries = [entry for entry in listing if entry.name != LOCK]
                yield from sorted(entry.path for entry in entries if entry.is_file())
                others = [entry.path for entry in entries if not entry.is_file() and not entry.name.startswith(".")]
                yield from _files_below(sorted(others), visited)
