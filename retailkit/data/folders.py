"""Walks a folder for images, passing over system litter and retailkit's own outputs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.types import StrPath
from retailkit.data.manifest import made_by
from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.images import IMAGE_SUFFIXES, UNDEVELOPED_SUFFIXES, looks_like_image
from retailkit.imaging.sheets import is_sheet

MAX_IMAGES = 2_000_000  # jobs keep about 2 kB an image in memory
_VARIABLE = "RETAILKIT_MAX_IMAGES"
_LITTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"})
_NEVER_PHOTOS = (".txt", ".xml", ".json", ".jsonl", ".csv", ".bak", ".orig", ".tmp", ".part", ".mjpeg", ".mjpg", "~")


@dataclass(frozen=True)
class Folder:
    """What one folder holds, by name and sorted."""

    path: Path
    images: list[str]
    others: list[str]
    folders: list["Folder"]

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders:
            yield from folder.walk()

    def prefix(self, root: Path) -> str:
        """What comes before the names in this folder, in paths that start at `root`."""
        return "".join(f"{part}/" for part in self.path.relative_to(root).parts)

    def files(self) -> Iterator[str]:
        """The images at any depth, relative to this folder."""
        for inner in self.walk():
            prefix = inner.prefix(self.path)
            yield from (prefix + name for name in inner.images)


def scan(root: Path) -> Folder:
    """The tree below `root`. Links are followed, except in circles. A dataset lying inside the folder that it was made
    from is left out, so that an output never feeds the next run."""
    if not root.is_dir():
        cause = "is a file; give the folder that holds it" if root.exists() else "no such folder; check the path"
        raise FileError(root, cause)
    return _scan(root, (root.resolve(),), [0])


def _scan(path: Path, above: tuple[Path, ...], found: list[int]) -> Folder:
    """`found` holds the count of images so far."""
    try:
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        raise FileError(path, f"cannot be listed: {error.strerror}") from error
    folder = Folder(path, [], [], [])
    for entry in entries:
        lower = entry.name.lower()
        if lower.startswith(".") or lower in _LITTER:
            continue
        if entry.is_dir():
            real = Path(entry.path).resolve()
            if not any(seen.is_relative_to(real) for seen in above) and made_by(real)[1] not in above:
                folder.folders.append(_scan(path / entry.name, (*above, real), found))
        elif not (entry.is_file() or entry.is_symlink()):  # a pipe or device would block its reader
            continue
        elif lower.endswith(IMAGE_SUFFIXES):
            if not ("sheet" in lower and is_sheet(path / entry.name)):
                folder.images.append(entry.name)
        elif not lower.endswith(_NEVER_PHOTOS) and looks_like_image(entry.path):
            folder.images.append(entry.name)
        else:
            folder.others.append(entry.name)
    _set_aside_raw_twins(folder)
    found[0] += len(folder.images)
    require_image_limit(found[0], above[0])
    return folder


def _set_aside_raw_twins(folder: Folder) -> None:
    """A camera that saves RAW+JPEG writes each photo twice, and the one that can be read is enough."""
    raw = {name for name in folder.images if name.lower().endswith(UNDEVELOPED_SUFFIXES)}
    if raw:
        developed = {os.path.splitext(name)[0] for name in folder.images if name not in raw}
        twins = {name for name in raw if os.path.splitext(name)[0] in developed}
        folder.images[:] = [name for name in folder.images if name not in twins]
        folder.others.extend(sorted(twins))


def require_image_limit(images: int, folder: StrPath, verb: str = "holds") -> None:
    given = os.environ.get(_VARIABLE) or str(MAX_IMAGES)
    if not given.isdecimal():
        raise RetailkitError(f"{_VARIABLE} must be a whole number, not {given!r}")
    if images > int(given):
        remedy = f"work on parts of it, or set {_VARIABLE} higher if there is 2 kB of memory for each"
        raise FileError(folder, f"{verb} more than {int(given):,} images; {remedy}")
