"""Where a split's images go, and putting them there."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.paths import sibling_path
from retailkit.data.classes import CLASSES
from retailkit.data.folders import scan
from retailkit.data.manifest import MANIFEST
from retailkit.data.output import OutputFolder
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter, copy_all, remove_all, stage, stage_copy
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import ImageFormat
from retailkit.imaging.sharing import shareable
from retailkit.labels.boxes import LabelledImage
from retailkit.labels.formats import voc
from retailkit.labels.label_files import stem
from retailkit.labels.reading import read_labels
from retailkit.privacy.faces import Faces

_STAGE = "split"


@dataclass(frozen=True, slots=True)
class Placed:
    """An image to copy: the `sample` of the dataset at `root`, as one of the class `label`. Its name gets the `prefix`,
    and its manifest line any grade."""

    root: Path
    sample: Sample
    label: str
    prefix: str = ""
    blur_px: float | None = None
    difficulty: str | None = None
    cut: bool = False

    @property
    def original(self) -> Path:
        return self.root / self.sample.file

    def listed_as(self, file: str) -> Sample:
        graded = {"blur_px": self.blur_px, "difficulty": self.difficulty} if self.difficulty else {}
        fields = {**self.sample.fields, **graded, **({"cut": True} if self.cut else {})}
        return Sample(file, self.label, self.sample.hash, fields)


def write_part(
    folder: Path,
    images: Sequence[Placed],
    class_folders: Mapping[str, str],
    keep: set[str],
    root: Path,
    *,
    link: bool = False,
    shared: Faces | None = None,
    flat_jpegs: bool = False,
) -> Iterator[Problem]:
    """Make the dataset at `folder` hold just these images. One that leaves and whose hash is not in `keep` may be the
    last copy, so it goes to `<root>-removed`. With `flat_jpegs`, every image is a `.jpg` right in its class folder.
    A folder that is to be `shared` gets no metadata, and none of those faces."""
    if not images and not (folder / MANIFEST).exists():
        return
    wanted = dict(named(images, class_folders, flat_jpegs))
    with DatasetWriter(folder, _STAGE) as writer:
        plain = all(name == own for name, own in class_folders.items())
        writer.describe({}, class_folders.values() if plain else ())
        listed = (old for file in writer.files() for old in writer.samples([file]))
        leaving = [
            old for old in listed if old.file not in wanted or wanted[old.file].sample.hash != _hash_of_original(old)
        ]
        last_copies = [
            old for old in leaving if _hash_of_original(old) not in keep and file_hash(folder / old.file) == old.hash
        ]
        if last_copies:
            with DatasetWriter(sibling_path(root, "removed"), _STAGE) as aside:
                yield from (
                    refused := aside.commit([stage_copy(aside.root, old, folder / old.file) for old in last_copies])
                )
            leaving = [] if refused else leaving
        yield from remove_all(writer, (old.file for old in leaving))
        if shared:
            yield from _write_shareable(writer, wanted, shared)
        lines = ((image.listed_as(file), image.original) for file, image in wanted.items())
        new = (
            pair
            for pair in lines
            if writer.line(pair[0].file) != pair[0].to_line() or not (folder / pair[0].file).exists()
        )
        yield from copy_all(writer, new, link=link)


def _hash_of_original(listed: Sample) -> str | None:
    return listed.fields.get("encoded_from", listed.hash)


def _write_shareable(writer: DatasetWriter, wanted: dict[str, Placed], faces: Faces) -> Iterator[Problem]:
    """Write the images that cannot be handed on as they are, and take them out of `wanted`."""
    for file, image in list(wanted.items()):
        format: ImageFormat = "png" if file.lower().endswith(".png") else "jpg"
        try:
            original = read_bytes(image.original)
            data = shareable(original, str(image.original), faces.of(image.sample), format)
        except FileError as error:
            del wanted[file]
            yield error.problem(error.file)
            continue
        if data != original:
            del wanted[file]
            fields = {**image.listed_as(file).fields, "encoded_from": image.sample.hash}
            line = Sample(file, image.label, content_hash(data), fields).to_line()
            if writer.line(file) != line or not (writer.root / file).exists():
                yield from writer.commit([stage(writer.root, file, image.label, data, fields)])


def named(images: Sequence[Placed], class_folders: Mapping[str, str], flat_jpegs: bool) -> Iterator[tuple[str, Placed]]:
    """Files keep their names. Where two in a class share one, the later gets its hash: as a folder, or in its name."""
    taken = set()
    for image in images:
        folder, mark = class_folders[image.label], str(image.sample.hash)[:8]
        stem, suffix = posixpath.splitext(image.prefix + posixpath.basename(image.sample.file))
        while (file := f"{folder}/{stem}{'.jpg' if flat_jpegs else suffix}").lower() in taken:
            folder, stem = (folder, f"{stem}~{mark}") if flat_jpegs else (f"{folder}/{mark}", stem)
        taken.add(file.lower())
        yield file, image


def datasets_in(root: Path) -> list[Path]:
    """The datasets that a split consists of, in either layout."""
    patterns = "train", "val", "test/*", "test/*/validation", "retail71/*/*"
    return sorted(path.parent for pattern in patterns for path in root.glob(f"{pattern}/{MANIFEST}"))


_SUFFIXES = (".xml", ".json", ".txt", ".csv")
_SELF_CONTAINED = (".xml", ".json")  # these name their classes, while YOLO's ids would mean others in the split


def carry_label_files(source: Path, originals: Mapping[str, str], output: OutputFolder) -> Iterator[Problem]:
    """`originals` has each image's file in `source`, by its file in the split."""
    labelled, written = _labelled_images(source), set()
    for file, original in originals.items():
        if original in labelled:
            try:
                suffix, data = _label_file(source, replace(labelled[original], file=file))
                name = posixpath.splitext(file)[0] + suffix
                written.add(name)
                output.write(name, data)
            except FileError as error:
                yield error.problem(error.file)
    yield from remove_all(
        output, (file for file in output.files() if file.endswith(_SELF_CONTAINED) and file not in written)
    )


def _labelled_images(source: Path) -> dict[str, LabelledImage]:
    others = (name.lower() for folder in scan(source).walk() for name in folder.others)
    if any(name.endswith(_SUFFIXES) and name != CLASSES for name in others):
        with suppress(FileError):  # none of them holds labels
            return {image.file: image for image in read_labels(source).images if image.label_file}
    return {}


def _label_file(source: Path, image: LabelledImage) -> tuple[str, bytes]:
    """Its suffix and bytes: those of the image's own file where that stands alone, and else Pascal VOC."""
    label_file = str(image.label_file)
    suffix = posixpath.splitext(label_file)[1].lower()
    if suffix in _SELF_CONTAINED and stem(label_file) == stem(image.file):
        return suffix, read_bytes(source / label_file)
    if not image.sound:
        raise FileError(source / label_file, "is not carried into the split; `retailkit labels check` says why")
    return ".xml", voc.write([image], {})
