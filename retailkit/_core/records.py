"""Record files: JSON or JSON Lines that begin with the name and version of their format. See docs/formats.md."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from retailkit._core.files import read_bytes
from retailkit._core.writing import write_atomic
from retailkit.errors import FileError

T = TypeVar("T")

compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False).encode


class RecordFormat(NamedTuple):
    """A stored format, written as "retailkit-<name>". `remedy` ends the message for a file that cannot be read."""

    name: str
    remedy: str
    version: int = 1

    def stamped(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": f"retailkit-{self.name}", "version": self.version, **values}

    def parse(self, text: bytes | str, path: Path, line: int | None = None) -> dict[str, Any]:
        """Check the format and version of a JSON object, and return its other keys."""
        try:
            record = json.loads(text)
        except ValueError:
            record = None
        if not isinstance(record, dict) or record.pop("format", None) != f"retailkit-{self.name}":
            damaged = "damaged header" if line else "is damaged"
            raise FileError(path, f"{damaged}, or not a retailkit {self.name} file; {self.remedy}", line)
        require_version(path, record.pop("version", None), self.version)
        return record

    def read(self, path: Path, *required_keys: str) -> dict[str, Any]:
        record = self.parse(read_bytes(path), path)
        for key in required_keys:
            if key not in record:
                raise FileError(path, f"lacks {key!r}; {self.remedy}")
        return record

    def encode(self, values: Mapping[str, Any]) -> bytes:
        return json.dumps(self.stamped(values), indent=1).encode() + b"\n"

    def write(self, path: Path, values: Mapping[str, Any]) -> None:
        write_atomic(path, self.encode(values))

    def read_header(self, path: Path) -> dict[str, Any]:
        with path.open("rb") as stream:
            return self.parse(stream.readline(), path, 1)

    def read_lines(self, path: Path, parse: Callable[[bytes], T], *, appended: bool = True) -> Iterator[T]:
        """Parse each line after the header. `parse` raises ValueError or TypeError for a damaged line.

        A file that is `appended` to may end in a line that a kill cut off, which is skipped.
        """
        with path.open("rb") as stream:
            self.parse(stream.readline(), path, 1)
            for number, line in enumerate(stream, 2):
                try:
                    if line.strip():
                        yield parse(line)
                except (ValueError, TypeError) as error:
                    cut_off = not line.endswith(b"\n") and isinstance(error, json.JSONDecodeError | UnicodeDecodeError)
                    if not (appended and cut_off):
                        remedy = "correct or delete that line" if appended else self.remedy
                        raise FileError(path, f"damaged line ({error}); {remedy}", number) from error

    def write_lines(self, path: Path, header: Mapping[str, Any], lines: Iterable[bytes]) -> None:
        write_atomic(path, itertools.chain([json_line(self.stamped(header))], lines))


def json_line(value: Mapping[str, Any]) -> bytes:
    # Backslash escapes keep file names that are not valid Unicode, and are JSON's own spelling for them.
    return (compact_json(value) + "\n").encode("utf-8", "backslashreplace")


def require_version(path: Path, found: object, known: int) -> None:
    if type(found) is not int or found < 1:
        raise FileError(path, f"version must be a whole number from 1, not {found!r}")
    if found > known:
        raise FileError(path, f"has format version {found}, and this retailkit reads up to {known}; upgrade retailkit")
