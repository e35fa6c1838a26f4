"""One writer per folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from retailkit.errors import FileError
from retailkit.store.atomic import remove_temporaries

LOCK = ".retailkit.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and hold it. The system lets go when the process dies, so a kill leaves no stale lock."""
    if folder.exists() and not folder.is_dir():
        raise FileError(folder, "is a file; give a folder to write into")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FileError(folder, "another retailkit is writing here; wait for it or choose another folder") from None
    try:
        remove_temporaries(folder)
        yield
    finally:
        remove_temporaries(folder)
        lock.release()
