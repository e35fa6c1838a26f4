"""Spares a long job from being repeated while none of its files has changed.

A receipt holds a job's result, under a digest of its arguments and of the state of all that it read and wrote. Receipts
lie in the user's cache folder, so that outputs stay the same bytes. Losing one costs only time.
"""

import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import platformdirs
from pydantic import TypeAdapter

from retailkit.data.lists import CATEGORIES
from retailkit.errors import Problem
from retailkit.files import StrPath
from retailkit.parallel.map import parallel_map
from retailkit.store.atomic import write_atomic
from retailkit.store.hashing import content_hash, file_hash
from retailkit.store.lock import LOCK

LEAST_S = 2.0
"""Shorter jobs get no receipt."""
_KEPT, _LOT = 100, 500
_BOOT = "/proc/sys/kernel/random/boot_id"  # after a power cut, a file may be damaged and look the same


class _Result(Protocol):
    @property
    def problems(self) -> tuple[Problem, ...]: ...


R = TypeVar("R", bound=_Result)


def unless_done(
    job: Callable[[], R],
    kind: type[R],
    arguments: object,
    reads: Sequence[StrPath],
    writes: Sequence[StrPath] = (),
    *,
    again: Callable[[R], R] = lambda result: result,
    by_content: bool = False,
) -> R:
    """The job's result, or `again` of the one from when it last ran with no problems.

    `reads[0]` is its dataset. The `repr` of `arguments` holds all else that decides the result. With `by_content`, the
    bytes of what it reads are compared, and not their sizes and times.
    """
    dataset = Path(reads[0]).absolute()
    if not dataset.is_dir():  # the images of a list may lie anywhere
        return job()
    receipt = _folder() / content_hash(ascii((kind.__name__, dataset, [Path(p).absolute() for p in writes])).encode())
    code = sorted(path.stat().st_mtime_ns for path in Path(__file__).parents[1].rglob("*.py"))
    call = ascii((arguments, reads, writes, os.getcwd(), code, file_hash(_BOOT)))
    reads = [*reads, dataset.parent / CATEGORIES]

    def stamp() -> bytes:
        states = _state(reads, writes, file_hash if by_content else _times_of), _state(writes, (), _times_of)
        return content_hash(f"{call} {states}".encode()).encode()

    with suppress(OSError, ValueError, zlib.error):
        written_stamp, _, stored = receipt.read_bytes().partition(b"\n")
        if written_stamp == stamp():
            return TypeAdapter(kind).validate_json(zlib.decompress(stored))
    # The job itself may link to what it reads, which is no change to that.
    unchanged = partial(_state, reads, writes, partial(_times_of, with_links=False))
    before, started = unchanged(), time.monotonic()
    result = job()
    if not result.problems and time.monotonic() - started >= LEAST_S:
        with suppress(OSError, ValueError):
            data = stamp() + b"\n" + zlib.compress(TypeAdapter(kind).dump_json(again(result)), 1)
            if unchanged() == before:
                receipt.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                write_atomic(receipt, data)
                forget_receipts(keep=_KEPT)
    return result


def forget_receipts(keep: int = 0) -> None:
    """Remove all but the newest few."""
    with suppress(OSError):
        for path in sorted(_folder().glob("[0-9a-f]" * 32), key=os.path.getmtime, reverse=True)[keep:]:
            path.unlink()


def _folder() -> Path:
    return Path(os.environ.get("RETAILKIT_CACHE") or platformdirs.user_cache_path("retailkit")) / "receipts"


def _state(paths: Sequence[StrPath], skipped: Sequence[StrPath], describe: Callable[[str], object]) -> list[str]:
    """Digests of the names and descriptions of all that lies at or below some paths."""
    files = list(_below(map(os.path.abspath, paths), {os.path.realpath(path) for path in skipped}))
    lots = [files[start : start + _LOT] for start in range(0, len(files), _LOT)]
    return list(parallel_map(partial(_digest, describe), lots))


def _digest(describe: Callable[[str], object], files: Sequence[str]) -> str:
    return content_hash(ascii((files, list(map(describe, files)))).encode())


def _times_of(path: str, with_links: bool = True) -> tuple[int, ...] | None:
    """The third number changes when a file is linked to, but also when it is edited and given its old time back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns if with_links else 0


def _below(paths: Iterable[str], visited: set[str]) -> Iterator[str]:
    """Files and broken links, but no pipe, which would block; and for each folder, a name that no file has."""
    for path in paths:
        if not os.path.isdir(path):
            yield from [path] if os.path.isfile(path) or not os.path.exists(path) else []
        elif (real := os.path.realpath(path)) not in visited:
            visited.add(real)
            yield f"{path}//?"
            with suppress(OSError), os.scandir(path) as listing:
                entries = [entry for entry in listing if entry.name != LOCK]
                yield from sorted(entry.path for entry in entries if entry.is_file())
                yield from _below(sorted(e.path for e in entries if not e.is_file() and e.name[0] != "."), visited)
