"""Caches the result of a long job, so that repeating it on untouched files only asks for their status."""

import os
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from pydantic import TypeAdapter

from retailkit.errors import Problem
from retailkit.files import StrPath
from retailkit.store.cache import Cache
from retailkit.store.fingerprint import digest, file_status, tree_digest
from retailkit.store.hashing import file_hash

RESULTS = "results1"
MIN_SECONDS = 2.0
"""The results of shorter jobs are not cached."""
_BOOT = "/proc/sys/kernel/random/boot_id"  # after a power cut, a file may be damaged and have the same status


class _Result(Protocol):
    @property
    def problems(self) -> tuple[Problem, ...]: ...


R = TypeVar("R", bound=_Result)


def cached_result(
    job: Callable[[], R],
    kind: type[R],
    arguments: object,
    reads: Sequence[StrPath],
    writes: Sequence[StrPath] = (),
    *,
    repeated: Callable[[R], R] = lambda result: result,
    by_content: bool = False,
) -> R:
    """Run the job, or return `repeated` of its last result if that had no problems and no file has changed since.

    `reads[0]` is its dataset. The `repr` of `arguments` holds all else that decides the result. With `by_content`, the
    bytes of what it reads are compared, and not their sizes and times.
    """
    if not os.path.isdir(reads[0]):  # the images of a list may lie anywhere
        return job()
    cache, key = Cache(RESULTS, reads[0]), ascii((kind.__name__, list(map(os.path.abspath, writes)))).encode()
    code = sorted(path.stat().st_mtime_ns for path in Path(__file__).parents[1].rglob("*.py"))
    call = arguments, reads, writes, os.getcwd(), code, file_hash(_BOOT)

    def stamp() -> bytes:
        inputs = tree_digest(reads, writes, file_hash if by_content else file_status)
        return digest([call, inputs, tree_digest(writes, (), file_status)]).encode()

    cached_stamp, _, cached = cache.get([key]).get(key, b"").partition(b"\n")
    if cached and cached_stamp == stamp():
        with suppress(ValueError, zlib.error):
            return TypeAdapter(kind).validate_json(zlib.decompress(cached))
    # The job itself may link to what it reads, which is no change to that.
    inputs_now = partial(tree_digest, reads, writes, partial(file_status, with_change_time=False))
    before, started = inputs_now(), time.monotonic()
    result = job()
    if not result.problems and time.monotonic() - started >= MIN_SECONDS:
        with suppress(ValueError):  # a file's name that is not valid Unicode
            value = stamp() + b"\n" + zlib.compress(TypeAdapter(kind).dump_json(repeated(result)), 1)
            if inputs_now() == before:
                cache.put([(key, value)], keep=10)
    return result
