"""One image of a dataset."""

import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from retailkit.store.paths import stays_inside
from retailkit.store.records import json_line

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
