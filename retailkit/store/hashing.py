"""Content hashes."""

import os

import xxhash

from retailkit.errors import FileError
from retailkit.files import StrPath, read_bytes
from retailkit.imaging.colour_profiles import rgb_profiles_ignored
from retailkit.imaging.images import decode_with_alpha

_PLAIN_JPEG_HEADER = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_JPEG_METADATA = frozenset([*range(0xE0, 0xF0), 0xFE])  # the markers APP0 to APP15, and the comment's
_START_OF_SCAN = 0xDA


def content_hash(data: bytes) -> str:
    """XXH3-128 in hex, as `xxhsum -H2` prints it. It tells files apart; it is no defence against forgery."""
    return xxhash.xxh3_128_hexdigest(data)


def file_hash(path: StrPath) -> str | None:
    """The content hash of a file, or None where there is none to read."""
    digest = xxhash.xxh3_128()
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # `open` would double a small file's time
        try:
            while piece := os.read(descriptor, 2**16):
                digest.update(piece)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return digest.hexdigest()


def pixel_hash(data: bytes) -> str:
    """A hash of an image that editing its metadata does not change. Raises `FileError` for what is no image.

    A JPEG is hashed undecoded, since decoders differ in their rounding. Its metadata is replaced by the header that
    OpenCV writes, so for a JPEG from retailkit this equals the content hash.
    """
    if not data.startswith(b"\xff\xd8"):
        with rgb_profiles_ignored():
            pixels = decode_with_alpha(data, "image")
        return content_hash(b"%a" % (pixels.shape,) + pixels.tobytes())
    segments, at = [_PLAIN_JPEG_HEADER], 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != _START_OF_SCAN:
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if data[at + 1] not in _JPEG_METADATA:
            segments.append(data[at:end])
        at = end
    return content_hash(b"".join([*segments, *data[at:].partition(b"\xff\xd9")[:2]]))


def read_unchanged(path: StrPath, digest: str | None) -> bytes:
    """Read a file that was hashed earlier in the job."""
    data = read_bytes(path)
    if content_hash(data) != digest:
        raise FileError(path, "was changed while it was in use; put it back, or run again")
    return data
