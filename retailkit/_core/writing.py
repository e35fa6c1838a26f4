"""Safe writes: a file is replaced whole or not at all, and a folder has one writer at a time.

The system releases a lock when its process dies, so a kill leaves no stale one.
"""

import filecmp
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from retailkit._core.hashing import content_hash
from retailkit._core.types import StrPath
from retailkit.errors import FileError, RetailkitError

LOCK = ".retailkit.lock"
TEMPORARY_PREFIX = ".retailkit-"
TEMPORARY_SUFFIX = ".tmp"


def temporary_name(folder: StrPath, tag: str = "") -> str:
    """A fresh hidden name with no image suffix, so that no loader takes a half-written file for an image."""
    return f"{os.fspath(folder)}{os.sep}{TEMPORARY_PREFIX}{tag}{os.urandom(8).hex()}{TEMPORARY_SUFFIX}"


def write_temporary(folder: StrPath, data: bytes | Iterable[bytes], tag: str = "") -> str:
    path = temporary_name(folder, tag)
    try:
        with open(path, "xb") as stream:
            stream.writelines([data] if isinstance(data, bytes) else data)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(path)
        if isinstance(error, OSError):
            error.filename = os.fspath(folder)
        raise
    return path


def remove_temporaries(folder: Path, tag: str = "") -> None:
    """Clear what a killed run left. With no tag, only the holder of the folder's lock may call this."""
    for path in folder.glob(f"{TEMPORARY_PREFIX}{tag}*{TEMPORARY_SUFFIX}*"):
        path.unlink(missing_ok=True)


def write_pending(path: Path, data: bytes | Iterable[bytes]) -> str:
    """A temporary file that is to become `path`. It takes the place of any that a killed run left."""
    return write_temporary(path.parent, data, _cleared_tag(path))


@contextmanager
def pending_file(path: Path) -> Iterator[str]:
    """For a library that writes the file itself: a temporary name with the same suffix, which then becomes `path`."""
    pending = temporary_name(path.parent, _cleared_tag(path)) + path.suffix
    try:
        yield pending
        os.replace(pending, path)
    finally:
        Path(pending).unlink(missing_ok=True)


def _cleared_tag(path: Path) -> str:
    """The mark of one file's temporaries, of which any that a killed run left are removed."""
    tag = f"{content_hash(os.fsencode(path.name))[:8]}-"
    remove_temporaries(path.parent, tag)
    return tag


def write_atomic(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write under a temporary name and rename. A file that already has these bytes is left alone. Give a large file
    in pieces."""
    if isinstance(data, bytes) and path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    temporary = write_pending(path, data)
    if not isinstance(data, bytes) and path.is_file() and filecmp.cmp(temporary, path, shallow=False):
        os.unlink(temporary)
    else:
        os.replace(temporary, path)


def write_new(path: Path, data: bytes) -> bool:
    """Write a file unless there is one, and say whether it was written."""
    if os.path.lexists(path):
        return False
    write_atomic(path, data)
    return True


def append(path: StrPath, data: bytes, *, sync: bool = False) -> None:
    """Add to the end of a file. With `sync`, the data is on the disk when this returns."""
    try:
        with open(path, "ab") as stream:
            stream.write(data)
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
    except OSError as error:
        error.filename = os.fspath(path)
        raise


@contextmanager
def holding(lock_file: Path, busy: RetailkitError, wait_s: float = 0) -> Iterator[None]:
    """Hold a lock, or raise `busy` if another process still has it after `wait_s` seconds."""
    lock = FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(timeout=wait_s)
    except Timeout:
        raise busy from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder if need be, and be its only writer."""
    if folder.exists() and not folder.is_dir():
        raise FileError(folder, "is a file; give a folder to write into")
    folder.mkdir(parents=True, exist_ok=True)
    busy = FileError(folder, "another retailkit is writing here; wait for it or choose another folder")
    with holding(folder / LOCK, busy):
        remove_temporaries(folder)
        try:
            yield
        finally:
            remove_temporaries(folder)
