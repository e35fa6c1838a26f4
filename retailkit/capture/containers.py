"""What a video's container says and OpenCV does not pass on."""

import os
import re
from collections.abc import Iterator

from retailkit.capture.sources import Source

_ENDS_BYTES = 8 * 2**20  # an MP4's description lies at its start or its end
_HDR = re.compile(rb"colrncl[cx]\0.\0([\x10\x12])", re.DOTALL)
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def colour_doubts(source: Source) -> Iterator[str]:
    """OpenCV takes HDR values for ordinary ones."""
    if source.kind == "video":
        with open(source.place, "rb") as stream:
            start = stream.read(_ENDS_BYTES)
            stream.seek(max(os.path.getsize(source.place) - _ENDS_BYTES, len(start)))
            if found := _HDR.search(start + stream.read()):
                kind = "PQ" if found[1] == b"\x10" else "HLG"
                yield f"it is HDR ({kind}), so its colours come out pale; turn HDR video off, or export it as SDR"


def may_be_cut_off(path: str) -> bool:
    """Whether fewer frames than stated can mean that some are lost. AVI and MP4 count their frames. Other containers
    give a duration, which may be that of a longer sound track; but Matroska states its size too."""
    with open(path, "rb") as stream:
        start = stream.read(256)
    if start.startswith(_MATROSKA) and len(field := start.partition(_SEGMENT)[2]) >= 8:
        width = 9 - field[0].bit_length()
        size = int.from_bytes(field[:width]) & ((1 << 7 * width) - 1)
        return os.path.getsize(path) < len(start) - len(field) + width + size
    return start.startswith(b"RIFF") or start[4:8] == b"ftyp"
