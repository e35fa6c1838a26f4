"""`manifest.jsonl`: a header line, then one line per image. See docs/formats.md."""

import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from retailkit.data.files import stays_inside
from retailkit.data.settings import require_version
from retailkit.errors import FileError

MANIFEST = "manifest.jsonl"
LEDGER = ".retailkit-ledger.jsonl"
FORMAT = "retailkit-manifest"
VERSION = 1

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False).encode
_pack = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


@dataclass(frozen=True, slots=True)
class Sample:
    """One image of a dataset.

    `file` is relative to the dataset, with forward slashes. `label` is None for an unlabelled image, and `hash` for one
    that no manifest lists. `fields` holds the rest of its manifest line, such as `take` or `params`.
    """

    file: str
    label: str | None = None
    hash: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)

    def to_line(self) -> bytes:
        return json_line({"file": self.file, "label": self.label, "hash": self.hash, **self.fields})

    @classmethod
    def from_line(cls, line: bytes | str) -> "Sample":
        """Raises ValueError for a line that is not an image's, or whose path leads outside the dataset."""
        fields = json.loads(line)
        if not isinstance(fields, dict) or not isinstance(fields.get("file"), str):
            raise ValueError('expected an object with a "file"')
        file, label, digest = fields.pop("file"), fields.pop("label", None), fields.pop("hash", None)
        if not stays_inside(file):
            raise ValueError(f"{file!r} leads outside the dataset")
        if not isinstance(label, str | None) or not isinstance(digest, str | None):
            raise ValueError('"label" and "hash" must be text or null')
        return cls(file, label and sys.intern(label), digest, fields)


class PackedFields(Mapping[str, Any]):
    """A sample's fields, kept as JSON in a fifth of a dict's memory."""

    __slots__ = ("_json",)

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._json = _pack(fields).encode("utf-8", "backslashreplace")

    def __getitem__(self, key: str) -> Any:
        return _unpacked(self._json)[key]

    def get(self, key: str, default: Any = None) -> Any:
        return _unpacked(self._json).get(key, default) if key.encode() in self._json else default

    def __iter__(self) -> Iterator[str]:
        return iter(_unpacked(self._json))

    def __len__(self) -> int:
        return len(_unpacked(self._json))


@lru_cache(4)
def _unpacked(packed: bytes) -> dict[str, Any]:
    return json.loads(packed.decode())


def json_line(value: Mapping[str, Any]) -> bytes:
    # Backslash escapes keep file names that are not valid Unicode, and are JSON's own spelling for them.
    return (_encode(value) + "\n").encode("utf-8", "backslashreplace")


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
