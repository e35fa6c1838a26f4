"""Spares a long job from being repeated while none of its files has changed.

A receipt holds a job's result, under a digest of its arguments and of the state of all that it read and wrote. Receipts
lie in the user's cache folder, so that outputs stay the same bytes. Losing one costs only time.
"""

import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import platformdirs
import xxhash
from pydantic import TypeAdapter

from retailkit.data.files import StrPath, content_hash, file_hash, write_whole
from retailkit.data.lists import CATEGORIES
from retailkit.data.lock import LOCK
from retailkit.errors import Problem

LEAST_S = 2.0
"""Shorter jobs get no receipt."""
_KEPT = 100
_BOOT = "/proc/sys/kernel/random/boot_id"  # after a power cut, a file may be damaged and look the same


class _Result(Protocol):
    @property
    def problems(self) -> tuple[Problem, ...]: ...


R = TypeVar("R", bound=_Result)


class _State(NamedTuple):
    """Digests. `strict` also changes when a file is linked to, or is edited and given its old time back."""

    loose: str
    strict: str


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

    def stamp(read: _State) -> bytes:
        return content_hash(f"{call} {read.strict} {_state(writes, (), False).strict}".encode()).encode()

    before = _state(reads, writes, by_content)
    with suppress(OSError, ValueError, zlib.error):
        written_stamp, _, stored = receipt.read_bytes().partition(b"\n")
        if written_stamp == stamp(before):
            return TypeAdapter(kind).validate_json(zlib.decompress(stored))
    started = time.monotonic()
    result = job()
    if result.problems or time.monotonic() - started < LEAST_S:
        return result
    after = _state(reads, writes, by_content)
    with suppress(OSError, ValueError):
        if after.loose == before.loose:
            receipt.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_whole(receipt, stamp(after) + b"\n" + zlib.compress(TypeAdapter(kind).dump_json(again(result)), 1))
            forget_receipts(keep=_KEPT)
    return result


def forget_receipts(keep: int = 0) -> None:
    """Remove all but the newest few."""
    with suppress(OSError):
        for path in sorted(_folder().glob("[0-9a-f]" * 32), key=os.path.getmtime, reverse=True)[keep:]:
            path.unlink()


def _folder() -> Path:
    return Path(os.environ.get("RETAILKIT_CACHE") or platformdirs.user_cache_path("retailkit")) / "receipts"


def _state(paths: Sequence[StrPath], skipped: Sequence[StrPath], by_content: bool) -> _State:
    loose, strict = xxhash.xxh3_128(), xxhash.xxh3_128()
    for folder, names in _listings(paths, {os.path.realpath(path) for path in skipped}):
        loose.update(ascii((folder, names)).encode())
        try:
            with _within(folder) if names else nullcontext((None, "")) as (descriptor, prefix):
                for name in names:
                    if by_content:
                        loose.update(f"{file_hash(prefix + name, descriptor)}".encode())
                    else:
                        status = os.stat(prefix + name, dir_fd=descriptor)
                        loose.update(b"%d %d " % (status.st_size, status.st_mtime_ns))
                        strict.update(b"%d " % status.st_ctime_ns)
        except OSError:  # a state that cannot be read is like no other
            loose.update(os.urandom(16))
    return _State(loose.hexdigest(), loose.hexdigest() + strict.hexdigest())


def _listings(paths: Iterable[StrPath], visited: set[str]) -> Iterator[tuple[str, list[str]]]:
    """Each folder at or below these paths, with its files; and each path that is a file, with its folder."""
    for path in paths:
        if not os.path.isdir(path):
            yield str(Path(path).parent), [Path(path).name] * os.path.isfile(path)
        elif (real := os.path.realpath(path)) not in visited:
            visited.add(real)
            with suppress(OSError), os.scandir(path) as listing:
                entries = [entry for entry in listing if entry.name != LOCK]
                files, others = sorted(e.name for e in entries if e.is_file()), [e for e in entries if not e.is_file()]
                yield os.fspath(path), files
                yield from _listings(sorted(e.path for e in others if not e.name.startswith(".")), visited)


@contextmanager
def _within(folder: str) -> Iterator[tuple[int | None, str]]:
    """How to name a folder's files: by its descriptor, which spares the system the path to it, or else by a prefix."""
    if os.stat not in os.supports_dir_fd:
        yield None, folder + os.sep
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor, ""
    finally:
        os.close(descriptor)
