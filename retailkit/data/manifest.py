"""`manifest.jsonl`: a header line, then one line per image. See docs/formats.md."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from retailkit.data.sample import Sample
from retailkit.errors import FileError
from retailkit.store.records import json_line, require_version

MANIFEST = "manifest.jsonl"
LEDGER = ".retailkit-ledger.jsonl"
FORMAT = "retailkit-manifest"
VERSION = 1


def header_line(about: Mapping[str, Any]) -> bytes:
    return json_line({"format": FORMAT, "version": VERSION, **about})


def read_header(path: Path) -> dict[str, Any]:
    """What the first line says beyond the format and its version."""
    with path.open("rb") as stream:
        try:
            header = json.loads(stream.readline())
        except ValueError:
            header = None
    if not isinstance(header, dict) or header.pop("format", None) != FORMAT:
        raise FileError(path, "is not a retailkit manifest; move it away or choose another folder", 1)
    require_version(path, header.pop("version", None), VERSION)
    return header


def read_lines(path: Path) -> Iterator[tuple[Sample, bytes]]:
    """Each image's line, parsed and raw. Of two lines for one file the later holds. A torn last line is passed over."""
    read_header(path)
    with path.open("rb") as stream:
        stream.readline()
        for number, line in enumerate(stream, 2):
            if not line.strip():
                continue
            try:
                sample = Sample.from_line(line)
            except ValueError as error:
                if not line.endswith(b"\n") and isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
                    return
                raise FileError(path, f"damaged line ({error}); mend or delete that line", number) from error
            yield sample, line.rstrip() + b"\n"
