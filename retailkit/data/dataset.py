"""A folder of images, seen as labelled samples."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from retailkit.data.classes import CLASSES, merge_classes, read_classes
from retailkit.data.folders import Folder, scan
from retailkit.data.lists import LIST_SUFFIXES, read_categories, read_image_list
from retailkit.data.manifest import MANIFEST, read_lines
from retailkit.data.sample import PackedFields, Sample
from retailkit.errors import FileError
from retailkit.files import StrPath
from retailkit.imaging.images import IMAGE_SUFFIXES, Pixels, read_image
from retailkit.store.paths import clean_name, folder_name, name_key


@dataclass(frozen=True)
class Dataset:
    """The images that are in a folder, sorted by `file`, with what its manifests know of them.

    A class's id is its place in `classes`: the order of `classes.txt`, then any other class folders by name.
    """

    root: Path
    samples: tuple[Sample, ...]
    classes: tuple[str, ...]

    @classmethod
    def open(cls, folder: StrPath) -> "Dataset":
        """Open `<class>/<image>` folders, a flat folder of unlabelled images, or a folder of datasets.

        A subfolder is a dataset of its own where it has a manifest or a class list, or holds only folders. A
        `classes.txt` or manifest at the top settles it the other way: every subfolder is a class, however deep.
        `folder` may also be a text file of `path label` lines.
        """
        return _open(Path(folder), packed=False)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def path(self, sample: Sample) -> Path:
        return self.root / sample.file

    def read(self, sample: Sample) -> Pixels:
        return read_image(self.path(sample))


def open_packed(folder: StrPath) -> Dataset:
    """`Dataset.open` for a job that must bear a very large one: the samples' fields are small, and slower to read."""
    return _open(Path(folder), packed=True)


def open_images(folder: StrPath, *, packed: bool = False) -> Dataset:
    """`Dataset.open` for a job that has nothing to do without images."""
    dataset = _open(Path(folder), packed)
    if not dataset.samples:
        kinds = ", ".join(IMAGE_SUFFIXES[:1] + IMAGE_SUFFIXES[4:6])
        raise FileError(folder, f"holds no images; put photos ({kinds}, …) there, in one folder per product")
    return dataset


def open_packshots(folder: StrPath) -> Dataset:
    """A catalogue: a folder per product, or files that are each named for theirs."""
    dataset = open_images(folder)
    named = [replace(s, label=s.label or folder_name(clean_name(Path(s.file).stem)) or "_") for s in dataset]
    return Dataset(dataset.root, tuple(named), merge_classes(dataset.classes, (s.label or "" for s in named)))


def manifest_fields(root: Path) -> dict[str, Mapping[str, Any]]:
    """What the manifests at any depth below a folder know of each file, where the folder need not be a dataset."""
    return {
        (folder.path.relative_to(root) / sample.file).as_posix(): sample.fields
        for folder in scan(root).walk()
        if MANIFEST in folder.others
        for sample, _ in read_lines(folder.path / MANIFEST)
    }


def _open(root: Path, packed: bool) -> Dataset:
    listed: list[str] = []
    if root.is_file() and root.suffix.lower() in LIST_SUFFIXES:
        root, found, listed = read_image_list(root)
    else:
        found = list(_dataset(scan(root), "", listed, packed))
    found.sort(key=lambda sample: sample.file)
    labels = sorted({sample.label for sample in found if sample.label is not None})
    classes = merge_classes(listed, labels)
    spelling = {name_key(name): name for name in classes}
    respell = {label: spelling[name_key(label)] for label in set(labels) - set(classes)}
    samples = (Sample(s.file, respell[s.label], s.hash, s.fields) if s.label in respell else s for s in found)
    return Dataset(root, tuple(samples), classes)


def _declares_itself(folder: Folder) -> bool:
    return MANIFEST in folder.others or CLASSES in folder.others


def _dataset(folder: Folder, prefix: str, classes: list[str], packed: bool) -> Iterator[Sample]:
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
            yield from _dataset(child, f"{prefix}{child.path.name}/", classes, packed)
            continue
        label = categories.get(child.path.name, clean_name(child.path.name) or None)
        yield from (sample(f"{child.path.name}/{file}", label) for file in child.files())


def _is_dataset(folder: Folder) -> bool:
    # labelImg leaves a classes.txt beside the images of a class folder; that does not make the folder a dataset.
    return MANIFEST in folder.others or not folder.images or (CLASSES in folder.others and bool(folder.folders))
