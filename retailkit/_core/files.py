"""Reads the files that users give: as bytes, or as text in any Unicode encoding and with any line ending."""

import codecs
import re
from pathlib import Path
from typing import Literal

from retailkit._core.types import StrPath
from retailkit.errors import FileError, RetailkitError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: StrPath) -> bytes:
    try:
        with open(path, "rb", buffering=0) as stream:
            return stream.readall()
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from error


def read_text(path: StrPath, encoding: str | None = None, remedy: str = "save it as UTF-8") -> str:
    """The text of a file, with `\\n` line endings. `encoding` serves where the file is not Unicode; none is guessed."""
    return decode_text(read_bytes(path), path, encoding, remedy)


def decode_text(data: bytes, path: StrPath, encoding: str | None, remedy: str) -> str:
    unicode = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8")
    for name in filter(None, (unicode, encoding)):
        try:
            text = data.decode(name)
        except LookupError:
            raise RetailkitError(f"{name!r} is not an encoding; usual ones are cp1252, cp949, cp932 and gbk") from None
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            continue
        if "\0" in text:
            raise FileError(path, "is not text, or is UTF-16 with no byte-order mark; save it as UTF-8")
        return re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "")).removesuffix("\x1a")
    raise FileError(path, f"is not {encoding or 'UTF-8'} text; {remedy}", line)


_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(folder: Literal["recipes", "assets"]) -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    installed = _PACKAGE / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder
