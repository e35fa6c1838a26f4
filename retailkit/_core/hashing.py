"""Content hashes."""

import os
from functools import partial

import xxhash

from retailkit._core.files import read_bytes
from retailkit._core.types import StrPath
from retailkit.errors import FileError


def content_hash(data: bytes) -> str:
    """XXH3-128 in hex, as `xxhsum -H2` prints it. It tells files apart; it is no defence against forgery."""
    return xxhash.xxh3_128_hexdigest(data)


def file_hash(path: StrPath) -> str | None:
    """The content hash of a file, or None where there is none to read."""
    digest = xxhash.xxh3_128()
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # `open` would double a small file's time
        try:
            for piece in iter(partial(os.read, descriptor, 2**16), b""):
                digest.update(piece)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return digest.hexdigest()


def read_unchanged(path: StrPath, digest: str | None) -> bytes:
    """Read a file that was hashed earlier in the job."""
    data = read_bytes(path)
    if content_hash(data) != digest:
        raise FileError(path, "was changed while it was in use; put it back, or run again")
    return data
