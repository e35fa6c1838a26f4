"""Brings the photos that a table names into the products' folders."""

import itertools
import operator
import os
import posixpath
import shutil
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.paths import folder_name, free_name, sibling_path
from retailkit._core.types import Progress
from retailkit.data.output import OutputFolder
from retailkit.errors import FileError, Problem, hide_passwords
from retailkit.imaging.images import IMAGE_SUFFIXES, decode_image
from retailkit.importing.downloads import download, is_address

_AT_ONCE = 8


class Photo(NamedTuple):
    """`written` is its path or address, as on a `line` of the table."""

    label: str
    written: str
    line: int

    @property
    def file(self) -> str:
        """Its place in `source/`. The hash tells apart namesakes, such as Open Food Facts' `front_en.jpg`."""
        path = unquote(self.written.partition("?")[0]) if is_address(self.written) else self.written
        stem, suffix = posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])
        mark = content_hash(self.written.encode(errors="replace"))[:8]
        suffix = suffix.lower() if suffix.lower() in IMAGE_SUFFIXES else ".jpg"
        return f"{self.label}/{folder_name(stem[:40])}-{mark}{suffix}"


@dataclass
class PhotoImport:
    """Paths start at `folder`. With no `max_mb`, nothing is downloaded, and `waiting` counts the addresses."""

    output: OutputFolder
    table: Path
    folder: Path
    max_mb: float | None
    written: int = 0
    waiting: int = 0
    problems: list[Problem] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    _taken_out: set[str] = field(default_factory=set)
    _held_as: dict[str, str] = field(default_factory=dict)

    @property
    def aside(self) -> Path:
        """The folder for photos that have left `source/`."""
        return sibling_path(self.output.root, "replaced")

    def withdraw_others(self, photos: Sequence[Photo], labels: Collection[str]) -> None:
        """Set aside the imported photos that the table no longer gives to the products `labels`.

        A product that still waits for one of its new photos keeps the old ones, unless they went to another product.
        """
        given = {photo.file for photo in photos} | set(self._held_as.values())
        names = {posixpath.basename(photo.file) for photo in photos}
        arrived = {*self.output.files(), *self._held_as}
        waiting = {photo.label for photo in photos if photo.file not in arrived}
        for file in self.output.files():
            label, name = posixpath.split(file)
            path = self.output.root / file
            if file in given or label not in labels or (label in waiting and name not in names):
                continue
            if path.is_file():
                (self.aside / label).mkdir(parents=True, exist_ok=True)
                shutil.move(path, free_name(self.aside / label, path.stem, path.suffix, lambda _: False))
                self.set_aside.append(file)
            self.output.remove(file)

    def run(self, photos: Sequence[Photo], progress: Progress | None) -> None:
        listed = ((file, self.output.root / file) for file in self.output.files())
        self._taken_out = {file for file, path in listed if path.parent.is_dir() and not os.path.lexists(path)}
        downloaded = {posixpath.basename(file): self.output.root / file for file in self.output.files()}
        for photo in photos:  # an address that has gone to another product is not downloaded again
            earlier = downloaded.get(posixpath.basename(photo.file))
            if is_address(photo.written) and earlier and earlier.is_file() and not self.output.line(photo.file):
                self._store(photo, read_bytes(earlier))
        wanted = iter([photo for photo in photos if self._is_wanted(photo)])
        done = 0
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            while batch := list(itertools.islice(wanted, _AT_ONCE)):
                for photo, fetched in [(photo, pool.submit(self._fetch, photo)) for photo in batch]:
                    try:
                        self._store(photo, fetched.result())
                    except FileError as error:
                        cause = f"{hide_passwords(photo.written)} {error.cause}"
                        self.problems.append(Problem(self.table.name, cause, photo.line))
                if progress:
                    progress(done := done + len(batch), done + operator.length_hint(wanted))

    def _is_wanted(self, photo: Photo) -> bool:
        """A photo that was edited, or taken out of its product's folder, stays so. A path is read again, since its
        file may have changed."""
        if os.path.lexists(self.output.root / photo.file) or photo.file in self._taken_out:
            return not is_address(photo.written) and not self.output.was_changed(photo.file)
        if is_address(photo.written) and self.max_mb is None:
            self.waiting += 1
            return False
        return True

    def _fetch(self, photo: Photo) -> bytes:
        if self.max_mb is not None and is_address(photo.written):
            data = download(photo.written, self.max_mb)
        elif os.path.isfile(path := self.folder / photo.written.replace("\\", "/")):
            data = read_bytes(path)
        else:
            raise FileError(path, f"is not in {self.folder}; correct the path, or give the photos' folder as `images`")
        if file_hash(self.output.root / photo.file) != content_hash(data):
            decode_image(data, photo.file)
        return data

    def _store(self, photo: Photo, data: bytes) -> None:
        """Not where the product has this very image already, under whatever name."""
        folder = self.output.root / photo.label
        alike = (path for path in folder.glob("*") if path.is_file() and path.stat().st_size == len(data))
        same = next((path for path in alike if file_hash(path) == content_hash(data)), None)
        if same is None:
            self.output.write(photo.file, data)
            self.written += 1
        else:
            self._held_as[photo.file] = f"{photo.label}/{same.name}"
