"""Reads and strips a JPEG's header. Pillow's header reader alone would cost a tenth of a decode."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import suppress

from PIL import ExifTags, Image

START = b"\xff\xd8"
END = b"\xff\xd9"
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_APP1 = 0xE1  # the marker of the segment that holds EXIF
_APP2 = 0xE2  # and of those that hold the colour profile
_EXIF = b"Exif\0\0"
_PROFILE = b"ICC_PROFILE\0"


def jpeg_frame(data: bytes) -> tuple[int, int, int]:
    """The stored (width, height, channels) of a plain JPEG, else zeros."""
    for marker, start, _ in _segments(data):
        if marker in _FRAME_MARKERS:
            height, width, channels = struct.unpack_from(">HHB", data, start + 1)
            return width, height, channels
    return 0, 0, 0


def lacks_end_marker(data: bytes) -> bool:
    """A thumbnail in the header has an end marker of its own, and some cameras append more after the image's."""
    header_ends = [end for *_, end in _segments(data)]
    return bool(header_ends) and data.rfind(END) < header_ends[-1]


def without_metadata(data: bytes) -> bytes:
    """The same picture without EXIF, XMP, comments and appended data, which may tell the place and the owner."""
    kept, end = [START], 2
    for marker, start, end in _segments(data):
        is_metadata = marker == 0xFE or (0xE1 <= marker <= 0xEF and marker != 0xEE)  # 0xEE names the colour model
        kept += [] if is_metadata else [data[start - 4 : end]]
    return b"".join([*kept, data[end:].partition(END)[0], END])


def orientation_and_profile(data: bytes) -> tuple[int, bytes]:
    orientation, pieces = None, []
    for marker, start, end in _segments(data):
        if marker == _APP1 and orientation is None and data.startswith(_EXIF, start):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):  # damaged EXIF raises many kinds
                exif = Image.Exif()
                exif.load(data[start:end])
                orientation = exif.get(ExifTags.Base.Orientation)
        elif marker == _APP2 and data.startswith(_PROFILE, start):
            pieces.append(data[start + len(_PROFILE) : end])  # its number, the count of pieces, and its part
    profile = b"".join(piece[2:] for piece in sorted(pieces))
    return int(orientation) if orientation and orientation in range(1, 9) else 1, profile


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker of each segment before the pixels, and where its contents start and end."""
    at = 2 if data.startswith(START) else len(data)
    while at + 10 <= len(data) and data[at] == 0xFF and 0xC0 <= data[at + 1] < 0xFF:
        if 0xD0 <= data[at + 1] <= 0xDA:  # markers with no length, or the start of the pixels
            return
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        yield data[at + 1], at + 4, end
        at = end
