"""x"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retailkit.errors import FileError

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False, check_circular=False).encode


def json_line(value: Mapping[str, Any]) -> bytes:
    # Backslash escapes keep file names that are not valid Unicode, and are JSON's own spelling for them.
    return (_encode(value) + "\n").encode("utf-8", "backslashreplace")


def require_version(path: Path, found: object, known: int) -> None:
    if type(found) is not int or found < 1:
        raise FileError(path, f"version must be a whole number from 1, not {found!r}")
    if found > known:
        raise FileError(path, f"has format version {found}, and this retailkit reads up to {known}; upgrade retailkit")
