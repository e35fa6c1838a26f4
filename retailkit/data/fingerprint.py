"""Fingerprints of datasets. A job records only the aspects that bear on its output."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from retailkit.data.classes import CLASSES
from retailkit.data.dataset import Dataset, open_reviewed
from retailkit.data.decisions import Decisions
from retailkit.data.folders import scan
from retailkit.data.lineage import logs_to_read
from retailkit.data.lists import CATEGORIES
from retailkit.data.sample import PackedFields
from retailkit.files import StrPath
from retailkit.store.fingerprint import digest, file_fingerprint, file_hashes
from retailkit.store.hashing import file_hash
from retailkit.store.provenance import Input

_ASPECTS: dict[str, Callable[[Dataset], Iterable[object]]] = {
    "images": lambda dataset: [sorted(sample.hash or "" for sample in dataset)],
    "labels": lambda dataset: [file_hash(dataset.root / CLASSES), sorted(f"{s.hash} {s.label}" for s in dataset)],
    "names": lambda dataset: (f"{sample.hash} {sample.file}" for sample in dataset),
    "fields": lambda dataset: (PackedFields.of(sample.fields).json for sample in dataset),
    "label files": lambda dataset: _label_file_hashes(dataset),
    "reviewed labels": lambda dataset: ((s.hash, s.review.label) for s in dataset if s.review.label),
    "difficulties": lambda dataset: ((s.hash, s.review.difficulty) for s in dataset if s.review.difficulty),
}
LABELLED = ("images", "labels")
WHOLE = (*LABELLED, "names", "fields")


def dataset_input(path: StrPath, aspects: Iterable[str], output: Path, opened: Dataset | None = None) -> Input:
    """A dataset as the job that writes `output` sees it. `opened` is that view, with hashes, if it is at hand."""
    dataset = open_reviewed(path, output, packed=True, hashed=True) if opened is None else opened
    functions = _ASPECTS | {"thresholds": lambda _: Decisions(dataset.root, output).thresholds()}
    return Input(Path(path), {aspect: digest(functions[aspect](dataset)) for aspect in aspects})


def _label_file_hashes(dataset: Dataset) -> Iterable[object]:
    """Of the files that are named after one of its images, as a label file is."""
    root, stems = dataset.root, {Path(sample.file).stem for sample in dataset}
    folders = scan(root).walk() if root.is_dir() else ()
    files = [inner.prefix(root) + name for inner in folders for name in inner.others if Path(name).stem in stems]
    return file_hashes(root, files)


def inferred_input(path: Path, output: Path, unchanged: bool) -> Input:
    """For an output from before 0.3, which has no record but shows whether a dataset has changed since."""
    return dataset_input(path, LABELLED, output) if unchanged else Input(path, {"images": "unknown"})


def file_input(path: StrPath) -> Input:
    """One file, or all the files in a folder that is no dataset."""
    if not (root := Path(path)).is_dir():
        return Input(root, file_fingerprint(root))
    files = [inner.prefix(root) + name for inner in scan(root).walk() for name in (*inner.images, *inner.others)]
    return Input(root, {"files": digest([files, file_hashes(root, files)])})


def dataset_paths(folder: StrPath, *outputs: Path) -> list[StrPath]:
    """The files and folders on which opening a dataset depends, beginning with its own."""
    subfolders = (Path(parent, name) for parent, names, _ in os.walk(folder) for name in names)
    return [folder, Path(folder).absolute().parent / CATEGORIES, *logs_to_read([Path(folder), *outputs], subfolders)]
