"""Reads the samples and classes of a dataset from the way that its files are laid out."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from retailkit.data.classes import CLASSES, read_classes
from retailkit.data.folders import Folder, scan
from retailkit.data.lists import LIST_SUFFIXES, read_categories, read_image_list
from retailkit.data.manifest import MANIFEST, read_lines
from retailkit.data.sample import PackedFields, Sample
from retailkit.store.paths import clean_name

SPLIT_FILE = "split.jsonl"


def read_samples(root: Path, packed: bool) -> tuple[Path, list[Sample], list[str]]:
    """The folder that paths start at, the samples in order of their files, and the classes that are listed."""
    classes: list[str] = []
    if root.is_file() and root.suffix.lower() in LIST_SUFFIXES:
        root, samples, classes = read_image_list(root)
    else:
        samples = list(_samples(scan(root), "", classes, packed))
    return root, sorted(samples, key=lambda sample: sample.file), classes


def manifest_fields(root: Path) -> dict[str, Mapping[str, Any]]:
    """What the manifests at any depth below a folder know of each file, where the folder need not be a dataset."""
    return {
        (folder.path.relative_to(root) / sample.file).as_posix(): sample.fields
        for folder in scan(root).walk()
        if MANIFEST in folder.others
        for sample, _ in read_lines(folder.path / MANIFEST)
    }


def _declares_itself(folder: Folder) -> bool:
    return MANIFEST in folder.others or CLASSES in folder.others


def _samples(folder: Folder, prefix: str, classes: list[str], packed: bool) -> Iterator[Sample]:
    if CLASSES in folder.others:
        classes.extend(read_classes(folder.path / CLASSES))
    categories = read_categories(folder.path.absolute().parent, [child.path.name for child in folder.folders])
    classes.extend(categories.values())
    lines = (line for line, _ in read_lines(folder.path / MANIFEST)) if MANIFEST in folder.others else ()
    known = {
        (file := prefix + s.file): Sample(file, s.label, s.hash, PackedFields(s.fields) if packed else s.fields)
        for s in lines
    }

    def sample(file: str, label: str | None) -> Sample:
        return known.get(prefix + file) or Sample(prefix + file, label)

    yield from (sample(name, None) for name in folder.images)
    for child in folder.folders:
        if not _declares_itself(folder) and _is_dataset(child):
            yield from _samples(child, f"{prefix}{child.path.name}/", classes, packed)
            continue
        label = categories.get(child.path.name, clean_name(child.path.name) or None)
        yield from (sample(f"{child.path.name}/{file}", label) for file in child.files())


def _is_dataset(folder: Folder) -> bool:
    # labelImg leaves a classes.txt beside the images of a class folder; that does not make the folder a dataset.
    return MANIFEST in folder.others or not folder.images or (CLASSES in folder.others and bool(folder.folders))


def part_of_split(folder: Path, part: str) -> Path:
    """`folder/part` where the folder is a whole split; any other folder as it is."""
    return folder / part if (folder / SPLIT_FILE).is_file() and (folder / part).is_dir() else folder
