"""Locks between processes. The system releases one when its process dies, so a kill leaves no stale lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from retailkit.errors import FileError, RetailkitError
from retailkit.store.atomic import remove_temporaries

LOCK = ".retailkit.lock"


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
