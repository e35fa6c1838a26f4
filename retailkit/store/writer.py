"""An output folder that is no dataset, such as converted labels. A ledger shows which files in it are ours."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from retailkit.data.manifest import LEDGER, header_line, read_header
from retailkit.data.writer import require_separate
from retailkit.errors import FileError
from retailkit.store.atomic import write_atomic, write_temporary
from retailkit.store.hashing import content_hash, file_hash
from retailkit.store.lock import locked
from retailkit.store.paths import relative_path, resolves_inside, stays_inside
from retailkit.store.records import json_line


class Output:
    """Made by `open_output`. A file's hash is noted before the file is written, so a kill leaves none unaccounted."""

    def __init__(self, root: Path, earlier: dict[str, set[str]], ledger: BinaryIO) -> None:
        self.root = root
        self.written: dict[str, str] = {}
        self._earlier, self._ledger = earlier, ledger
        self._folders: set[str] = set()

    def write(self, file: str, data: bytes) -> None:
        """Raises `FileError` where the name is taken by a file that retailkit did not write, or that was edited."""
        path, digest = f"{self.root}/{file}", content_hash(data)
        folder = file.rpartition("/")[0]
        if not stays_inside(file) or (
            folder not in self._folders and not resolves_inside(self.root / folder, self.root)
        ):
            raise FileError(path, "leads outside the output folder")
        if folder not in self._folders:
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            self._folders.add(folder)
        if os.path.lexists(path):
            there = file_hash(path)
            if there not in self._earlier.get(file, ()):
                if there == digest:
                    return
                raise FileError(path, "is not as retailkit wrote it, so it was left alone; move it away for a new one")
            if there == digest:
                self.written[file] = digest
                return
        try:
            self._ledger.write(b"\n" + json_line({"file": file, "hash": digest}))
            self._ledger.flush()
        except OSError as error:
            error.filename = self._ledger.name
            raise
        os.replace(write_temporary(self.root, data), path)
        self.written[file] = digest

    def remove_outdated(self) -> None:
        for file, hashes in self._earlier.items():
            path = self.root / file
            if file not in self.written and resolves_inside(path, self.root) and file_hash(path) in hashes:
                path.unlink()


@contextmanager
def open_output(root: Path, stage: str, source: Path, *, keep_outdated: bool = False) -> Iterator[Output]:
    """Hold `root` for one source. At a good end, untouched files of ours that were not written again are removed."""
    path = root / LEDGER
    if not path.exists():
        require_separate(source, root)
    about = {"stage": stage, "source": relative_path(source, root)}
    with locked(root):
        earlier: dict[str, set[str]] = {}
        if path.exists():
            if (before := read_header(path)) != about:
                made = f"`{before.get('stage')}` from {os.path.normpath(root / str(before.get('source')))}"
                raise FileError(root, f"was made by {made}; choose another output folder")
            for line in path.read_bytes().splitlines()[1:]:
                with suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    if stays_inside(str(entry["file"])):
                        earlier.setdefault(str(entry["file"]), set()).add(str(entry["hash"]))
        else:
            write_atomic(path, header_line(about))
        with open(path, "ab") as ledger:
            output = Output(root, earlier, ledger)
            yield output
        kept = earlier if keep_outdated else {}
        if not keep_outdated:
            output.remove_outdated()
        kept |= {file: {digest} for file, digest in output.written.items()}
        lines = (json_line({"file": file, "hash": digest}) for file in sorted(kept) for digest in sorted(kept[file]))
        write_atomic(path, header_line(about) + b"".join(lines))
