"""Reads the samples and classes of a dataset from the way that its files are laid out."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from retailkit._core.paths import clean_name
from retailkit.data.classes import CLASSES, read_classes
from retailkit.data.folders import Folder, scan
from retailkit.data.lists import (
    LIST_SUFFIXES,
    ROBOFLOW_TABLE,
    read_categories,
    read_image_list,
    read_label_table,
    retail71_difficulty,
)
from retailkit.data.manifest import MANIFEST, read_lines
from retailkit.data.sample import DIFFICULTIES, PackedFields, Sample
from retailkit.data.subsets import subset_named
from retailkit.errors import first_few

SPLIT_FILE = "split.jsonl"
_IMAGE_FOLDERS = ("images", "jpegimages")
_PARTS = (*DIFFICULTIES, "source", "target")
_VIEW_WORD = (
    r"front|back|rear|left|right|top|bottom|side|middle|cent(er|re)|upper|lower|above|below|up|down|near|far|close"
    r"|view|angle|face|pose|shot|shoot|take|session|batch|cam(era)?|video|clip|phone|studio|shelf|hand|packshot"
    r"|old|new|day|night|morning|evening|week|(mon|tues|wednes|thurs|fri|satur|sun)day|20\d\d\D?[01]\d\D?[0-3]\d"
)
_VIEW = re.compile(rf"[\W\d_]*(({_VIEW_WORD})s?[\W\d_]*)+([\W_][a-z])?", re.IGNORECASE)
_NOT_PRODUCTS = (
    "folders such as train/ and images/ are not products, so their images have no label; if this is a detection set, "
    "`retailkit labels check` checks it and `retailkit labels crop` makes a folder for each product"
)
_SAY_WHICH = f"a {CLASSES} in a folder makes its subfolders the products"


class Listing(NamedTuple):
    """`root` is where the samples' paths start. `classes` are those that are listed, and `notes` say what had to be
    interpreted."""

    root: Path
    samples: list[Sample]
    classes: list[str]
    notes: list[str]


def read_samples(root: Path, packed: bool) -> Listing:
    """The samples are in order of their files."""
    found = Listing(root, [], [], [])
    if root.is_file() and root.suffix.lower() in LIST_SUFFIXES:
        found = Listing(*read_image_list(root, found.notes), found.notes)
    else:
        found.samples.extend(_samples(scan(root), "", found, packed))
    found.samples.sort(key=lambda sample: sample.file)
    return found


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


def holds_subsets(folder: Folder) -> bool:
    """Whether all its images are in folders such as `train/` and `images/`, which are no products unless listed."""
    names = [child.path.name for child in folder.folders if child.images or any(child.files())]
    if MANIFEST in folder.others or not names or not all(map(_is_no_product, names)):
        return False
    return CLASSES not in folder.others or set(names).isdisjoint(read_classes(folder.path / CLASSES))


def _is_no_product(name: str) -> bool:
    return name.lower() in _IMAGE_FOLDERS or subset_named(name, exactly=True) is not None


def _label_table(folder: Folder, parent: Folder | None) -> Path | None:
    if ROBOFLOW_TABLE in folder.others:
        return folder.path / ROBOFLOW_TABLE
    beside = folder.path.parent / f"{folder.path.name}.csv"
    return beside if parent and beside.name in parent.others and read_label_table(beside, []) else None


def _samples(folder: Folder, prefix: str, found: Listing, packed: bool, table: Path | None = None) -> Iterator[Sample]:
    """`table` labels the folder's images."""
    table = table or _label_table(folder, None)
    if table:
        _, listed, classes = read_image_list(table, found.notes, folder.path)
        labels = {sample.file: sample.label for sample in listed}
        found.classes.extend(classes)
        yield from (Sample(prefix + file, labels.get(file)) for file in folder.files())
        return
    if CLASSES in folder.others:
        found.classes.extend(read_classes(folder.path / CLASSES))
    categories = read_categories(folder.path.absolute().parent, [child.path.name for child in folder.folders])
    found.classes.extend(categories.values())
    known = {}
    for listed_sample, _ in read_lines(folder.path / MANIFEST) if MANIFEST in folder.others else ():
        file = prefix + listed_sample.file
        fields = PackedFields(listed_sample.fields) if packed else listed_sample.fields
        known[file] = Sample(file, listed_sample.label, listed_sample.hash, fields)
    difficulty = retail71_difficulty(folder.path) if folder.folders else None
    graded = {"difficulty": difficulty} if difficulty else {}

    def sample(file: str, label: str | None) -> Sample:
        return known.get(prefix + file) or Sample(prefix + file, label, None, dict(graded))

    yield from (sample(name, None) for name in folder.images)
    has_subsets = holds_subsets(folder)
    with_views = _products_with_views(folder, found.notes) if not _declares_itself(folder) else set()
    for child in folder.folders:
        table = None if MANIFEST in folder.others else _label_table(child, folder)
        is_class = _declares_itself(folder) or child.path in with_views or not _is_dataset(child)
        if table or has_subsets or not is_class:
            if has_subsets and child.images and not table and MANIFEST not in child.others:
                found.notes.append(_NOT_PRODUCTS)
            yield from _samples(child, f"{prefix}{child.path.name}/", found, packed, table)
            continue
        label = categories.get(child.path.name, clean_name(child.path.name) or None)
        yield from (sample(f"{child.path.name}/{file}", label) for file in child.files())


def _is_dataset(folder: Folder) -> bool:
    # labelImg leaves a classes.txt beside the images of a class folder; that does not make the folder a dataset.
    return MANIFEST in folder.others or not folder.images or (CLASSES in folder.others and bool(folder.folders))


def _products_with_views(folder: Folder, notes: list[str]) -> set[Path]:
    """The subfolders that are products although they hold only folders, as in `cola/front/` and not `webcam/cola/`.

    The inner folders are views or shoots where they are named so, or where many outer ones share a few names.
    """
    outer = {
        child.path: [inner.path.name for inner in child.folders if any(inner.files())]
        for child in folder.folders
        if _may_be_product(child) and any(inner.images and not _declares_itself(inner) for inner in child.folders)
    }
    inner_names = sorted({name for names in outer.values() for name in names})
    if any(all(map(_VIEW.fullmatch, names)) for names in outer.values()):
        return set(outer)
    are_products = len(outer) > len(inner_names)
    if outer:
        taken = first_few([path.name for path in outer] if are_products else inner_names)
        notes.append(f"the images lie two folders deep, and {taken} were taken for the products; {_SAY_WHICH}")
    return set(outer) if are_products else set()


def _may_be_product(folder: Folder) -> bool:
    """Whether a folder holds only folders, and shows no sign of being a dataset or a part of one."""
    name = folder.path.name
    is_part = name.lower() in _PARTS or _is_no_product(name) or retail71_difficulty(folder.path)
    return not (folder.images or is_part or _declares_itself(folder) or holds_subsets(folder))
