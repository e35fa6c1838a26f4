"""Keeps a stage from reading an output that was left halfway."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from retailkit._core.provenance import PROVENANCE, Provenance
from retailkit.data.layouts import SPLIT_FILE
from retailkit.data.manifest import made_by
from retailkit.data.writer import JOURNAL
from retailkit.errors import FileError


def require_finished(root: Path, files: Iterable[str]) -> None:
    """Refuse `files` where `root`, a folder of theirs below it, or the split around it is an unfinished output."""
    leaves = map(PurePosixPath, {"", *map(posixpath.dirname, files)})
    below = sorted({root / folder for leaf in leaves for folder in (leaf, *leaf.parents)})
    splits = [folder for folder in root.resolve().parents if (folder / SPLIT_FILE).is_file()]
    for folder in *splits, *below:
        stage = _unfinished_stage(folder)
        if stage:
            cause = f"is unfinished: its `{stage}` is still running, was interrupted, or could not write a file"
            raise FileError(folder, f"{cause}; repeat that command to finish it")


def _unfinished_stage(folder: Path) -> str | None:
    with suppress(FileError):  # no record, or one that cannot be read, says nothing about the images
        record = Provenance.read(folder / f"{PROVENANCE}.json")
        if not record.finished:
            return record.stage
    if not (folder / JOURNAL).exists():
        return None
    stage = made_by(folder)[0]
    # Captured crops are a collection that only grows, and an interrupted take cannot be repeated.
    return None if stage is None or stage.startswith("capture") else stage
