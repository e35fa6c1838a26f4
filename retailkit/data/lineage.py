"""Finds the review logs that speak of a folder's images, by following those images back to where they came from."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from retailkit.data.manifest import MANIFEST, made_by
from retailkit.errors import FileError
from retailkit.store.paths import sibling_path

_LOG = "-review.jsonl"
_SOURCE_COPIES = "retail71/*/train"  # the part of a split whose images are not its crops
_PASSES_IMAGES_ON = ("match", "split")


def lineage(folder: Path) -> list[Path]:
    """The dataset that holds a folder, then those from which its images came unchanged. The last is their origin."""
    chain = [_enclosing_dataset(folder.resolve())]
    while True:
        stage, source = _made_by(chain[-1])
        if stage not in _PASSES_IMAGES_ON or source is None or _enclosing_dataset(source) in chain:
            return chain
        chain.append(_enclosing_dataset(source))


def log_to_write(folder: Path) -> Path:
    """The log beside the origin of a folder's images; or where that is read-only, beside the next dataset on."""
    writable = (dataset for dataset in reversed(lineage(folder)) if dataset.exists() and _is_writable(dataset.parent))
    dataset = next(writable, folder.resolve())
    return sibling_path(folder if dataset == folder.resolve() else dataset, _LOG[1:])


def logs_to_read(folders: Sequence[Path], subfolders: Iterable[Path] = ()) -> list[Path]:
    """The logs, in or above these folders and their sources, of every dataset whose images have the same origin.

    `subfolders` are those that hold images; any of them may be a dataset with a history of its own.
    """
    related = {folder.resolve() for folder in folders}
    inner = {path for subfolder in subfolders for path in (subfolder.resolve(), *subfolder.resolve().parents)}
    waiting = [*related, *(path for path in inner - related if os.path.isfile(path / MANIFEST))]
    followed = set()
    while waiting:
        if (folder := waiting.pop()) not in followed:
            followed.add(folder)
            related.update(chain := lineage(folder))
            stage, source = _made_by(chain[-1])
            waiting += [source] if stage == "synth" and source else []
    splits = [folder for folder in related if _made_by(folder)[0] == "split"]
    related |= {copies for split in splits for copies in split.glob(_SOURCE_COPIES)}
    related |= inner | {parent for folder in related for parent in folder.parents}
    places = {folder.parent for folder in (*related, *map(Path.absolute, folders))}
    places |= {place for split in splits for place in (split, split / "test")}  # release 0.2.0 wrote logs there
    logs = {log.resolve() for place in places for log in place.glob(f"?*{_LOG}")}
    return sorted(log for log in logs if lineage(log.with_name(log.name.removesuffix(_LOG)))[-1] in related)


def _enclosing_dataset(folder: Path) -> Path:
    """A class folder belongs to its dataset, and a subset of a split to that split."""
    for above in folder, *folder.parents:
        if above.match(_SOURCE_COPIES):
            return above
        stage, source = _made_by(above)
        is_dataset = stage not in (None, "split") and os.path.isfile(above / MANIFEST)
        if is_dataset or (stage == "split" and source):
            return above
    return folder


def _made_by(folder: Path) -> tuple[str | None, Path | None]:
    with suppress(FileError):  # another program's manifest, somewhere above
        return made_by(folder)
    return None, None


def _is_writable(folder: Path) -> bool:
    """A folder that is marked read-only is respected even by root."""
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)
