"""Bytes on disk: content hashes, whole-or-nothing writes, and names that stay inside their folder."""

import filecmp
import itertools
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from retailkit.errors import FileError

StrPath = str | os.PathLike[str]

TEMPORARY_PREFIX = ".retailkit-"
TEMPORARY_SUFFIX = ".tmp"
_UNPORTABLE = re.compile(r'[<>:"/\\|?*\x00-\x1f]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def content_hash(data: bytes) -> str:
    """XXH3-128 in hex, as `xxhsum -H2` prints it. It tells files apart; it is no defence against forgery."""
    return xxhash.xxh3_128_hexdigest(data)


def read_bytes(path: StrPath) -> bytes:
    try:
        with open(path, "rb", buffering=0) as stream:
            return stream.readall()
    except OSError as error:
        raise FileError(path, f"cannot be read: {error.strerror}") from error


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


def temporary_name(folder: StrPath, tag: str = "") -> str:
    """A fresh hidden name with no image suffix, so that no loader takes a half-written file for an image."""
    return f"{os.fspath(folder)}{os.sep}{TEMPORARY_PREFIX}{tag}{os.urandom(8).hex()}{TEMPORARY_SUFFIX}"


def write_temporary(folder: StrPath, data: bytes | Iterable[bytes], tag: str = "") -> str:
    path = temporary_name(folder, tag)
    try:
        with open(path, "xb") as stream:
            stream.writelines([data] if isinstance(data, bytes) else data)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(path)
        if isinstance(error, OSError):
            error.filename = os.fspath(folder)
        raise
    return path


def remove_temporaries(folder: Path, tag: str = "") -> None:
    """Clear what a killed run left. With no tag, only the holder of the folder's lock may call this."""
    for path in folder.glob(f"{TEMPORARY_PREFIX}{tag}*{TEMPORARY_SUFFIX}"):
        path.unlink(missing_ok=True)


def write_draft(path: Path, data: bytes | Iterable[bytes]) -> str:
    """A temporary file that is to become `path`. It takes the place of any that a killed run left."""
    remove_temporaries(path.parent, tag := f"{content_hash(os.fsencode(path.name))[:8]}-")
    return write_temporary(path.parent, data, tag)


def write_whole(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write under a temporary name and rename. A file that already has these bytes is left alone. Give a large file
    in pieces."""
    if isinstance(data, bytes) and path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    temporary = write_draft(path, data)
    if not isinstance(data, bytes) and path.is_file() and filecmp.cmp(temporary, path, shallow=False):
        os.unlink(temporary)
    else:
        os.replace(temporary, path)


def write_new(path: Path, data: bytes) -> bool:
    """Write a file unless there is one, and say whether it was written."""
    if os.path.lexists(path):
        return False
    write_whole(path, data)
    return True


def free_name(folder: Path, stem: str, suffix: str, may_replace: Callable[[Path], bool]) -> Path:
    """`<stem><suffix>`, or `<stem>-2<suffix>` and so on where that is taken by something that must stay."""
    paths = (folder / f"{stem}{'' if number == 1 else f'-{number}'}{suffix}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path) or may_replace(path))


def stays_inside(file: str) -> bool:
    """Whether a relative path with forward slashes cannot lead out of the folder that it is joined to."""
    if "\0" in file or (os.name == "nt" and ("\\" in file or ":" in file)):
        return False
    return {"", ".", ".."}.isdisjoint(file.split("/"))


def resolves_inside(path: Path, folder: Path) -> bool:
    """Whether a path lies in a folder once links are followed."""
    return path.resolve().is_relative_to(folder.resolve())


def folder_name(name: str) -> str:
    """A visible folder name, valid on any system, for a user's text. Unsafe characters become %XX."""

    def escape(match: re.Match[str]) -> str:
        return "".join(f"%{ord(character):02X}" for character in match[0])

    safe = re.sub(r"^\.|[. ]$", escape, _UNPORTABLE.sub(escape, name))
    return f"%{ord(safe[0]):02X}{safe[1:]}" if _WINDOWS_DEVICE.match(safe) else safe


def class_folder(label: str) -> str:
    """The label itself, unless it came from a manifest or a list and would not do as a visible folder."""
    return label if stays_inside(label) and "/" not in label and not label.startswith(".") else folder_name(label)


def relative_path(path: Path, start: Path) -> str:
    """How a stored file in `start` refers to `path`: relatively, so that both can be moved together."""
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        return path.resolve().as_posix()
