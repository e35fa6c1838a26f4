"""Publishes a dataset: audits it, and writes its images, metadata and card."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tomli_w

from retailkit.data.fingerprint import file_input
from retailkit.data.manifest import made_by
from retailkit.data.output import OutputFolder
from retailkit.data.writer import require_separate
from retailkit.errors import FileError, Problem, RetailkitError, first_few
from retailkit.files import StrPath
from retailkit.imaging import jpeg
from retailkit.imaging.images import ImageFormat, decode_image, encode_image
from retailkit.parallel.map import Progress
from retailkit.project.defaults import project_around
from retailkit.project.details import details_input
from retailkit.project.project import PROJECT_FILE
from retailkit.project.provenance import licences_input, new_record
from retailkit.publish.card import CARD, CHECKSUMS, SHEET, dataset_card, samples_sheet
from retailkit.publish.contents import Contents, gather
from retailkit.publish.history import History
from retailkit.publish.layouts import LAYOUTS, Layout, UltralyticsDetection
from retailkit.publish.metadata import Metadata
from retailkit.report.sheet import sheet_file
from retailkit.store.fingerprint import digest
from retailkit.store.hashing import read_unchanged
from retailkit.store.paths import is_writable
from retailkit.store.provenance import Provenance
from retailkit.store.records import json_line


@dataclass(frozen=True)
class PublishResult:
    """`counts` are the images of each subset, and `classes` the names in id order. A leak is among the `problems`."""

    folder: Path
    counts: dict[str, int]
    classes: tuple[str, ...]
    card: Path
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]


def publish_dataset(
    folder: StrPath,
    out: StrPath,
    to: Literal["huggingface", "ultralytics", "imagefolder"],
    *,
    include: Sequence[StrPath] = (),
    workers: int | None = None,
    progress: Progress | None = None,
) -> PublishResult:
    """Write a self-contained copy of a dataset, with a card, for another tool to load. Nothing is uploaded.

    Args:
        folder: A split, any dataset, or a project, whose split is taken. For "ultralytics", also a detection set.
        out: The folder to write. The same call finishes an interrupted one, and brings an earlier one up to date.
        to: The consumer.
        include: Synthetic levels or clean photos to add to the training set, less any that show a held-out view.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        The counts and the card. Images that leak or cannot be read are among its problems.

    Raises:
        RetailkitError: No image has a label, or `out` holds something else or is being written.

    Examples:
        >>> published = publish_dataset("photos", "dataset", "imagefolder")
        >>> published.counts, published.card.name
        ({'train': 12}, 'README.md')
    """
    if to not in LAYOUTS:
        raise RetailkitError(f"`to` is one of {', '.join(LAYOUTS)}, not {to!r}")
    source, root, included = Path(folder), Path(out), list(map(Path, include))
    source = source / "splits" if (source / PROJECT_FILE).is_file() else source
    for each in source, *included:
        _require_apart(each, root)
    contents, history = gather(source, to == "ultralytics", included), History([source, *included])
    project = project_around(source)
    licences = dict(project.settings.licences) if project else {}
    record = _record(root, {"folder": source, "to": to, "include": included}, contents)
    can_record = is_writable(record.folder)
    with OutputFolder(root, "publish", source) as output:
        if can_record:
            record.save()
        contents.audit(workers, progress)
        layout = (UltralyticsDetection if contents.has_boxes else LAYOUTS[to])(contents)
        files = _Files(output)
        _write_images(files, layout, progress)
        for file, data in layout.further_files():
            files.write(file, data)
        for name, recipe in history.recipes().items():
            files.write(f"recipes/{name}.toml", tomli_w.dumps(recipe).encode())
        if (sheet := samples_sheet(contents)) is not None:
            files.write(SHEET, sheet_file(sheet))
        files.write(CARD, dataset_card(root.resolve().name, layout, history, licences, history.commands(record)))
        files.write(
            CHECKSUMS, "".join(sorted(files.checksums, key=lambda line: line[66:])).encode(errors="surrogateescape")
        )
    if can_record:
        record.finish()
    notes = [*contents.notes, *history.outdated()]
    if unstated := [name for name in history.sources() if name not in licences]:
        notes.append(
            f"the card states no licence for {first_few(unstated)}; give one under [licences] in {PROJECT_FILE}"
        )
    counts = Counter[str](item.subset for item in contents.items)
    ordered: dict[str, int] = {subset: counts[subset] for subset in contents.subsets}
    return PublishResult(
        root, ordered, contents.classes, root / CARD, tuple(notes), (*contents.problems, *files.problems)
    )


def _record(root: Path, arguments: dict[str, Any], contents: Contents) -> Provenance:
    """It names local paths, so it is kept in the source's project, or else beside the source."""
    source = arguments["folder"]
    further = [*details_input(source, contents.classes), *licences_input(source)]
    if contents.has_boxes:
        return new_record("publish", root, arguments, unused=["folder"], further=[file_input(source), *further])
    return new_record("publish", root, arguments, further=further)


def _require_apart(source: Path, root: Path) -> None:
    """A loader takes whatever lies in the folder for a part of the dataset."""
    if root.resolve().is_relative_to(source.resolve()):
        raise FileError(root, f"lies inside {source}; choose a folder beside it")
    require_separate(source, root)
    if root.is_dir() and made_by(root)[0] is None and any(not path.name.startswith(".") for path in root.iterdir()):
        raise FileError(root, "holds other files; choose a new or empty folder")


class _Files:
    """Writes files, and keeps their checksums. One that somebody has edited, as a card often is, stays."""

    def __init__(self, output: OutputFolder) -> None:
        self._output, self.checksums, self.problems = output, list[str](), list[Problem]()

    def write(self, file: str, data: bytes) -> None:
        try:
            self._output.write(file, data)
            self.checksums.append(f"{hashlib.sha256(data).hexdigest()}  {file}\n")
        except FileError as error:
            self.problems.append(error.problem(error.file))


def _write_images(files: _Files, layout: Layout, progress: Progress | None) -> None:
    contents, lines = layout.contents, defaultdict[str, list[bytes]](list)
    metadata = Metadata(contents)
    for done, item in enumerate(contents.items, 1):
        data, suffix = _portable(
            read_unchanged(f"{contents.root}/{item.sample.file}", item.sample.hash), item.sample.file
        )
        folder = layout.subset_folder(item.subset)
        stem = layout.inner_folder(item) + digest([item.sample.hash, item.sample.label])[:20]
        for file, content in (f"{folder}/{stem}{suffix}", data), *layout.beside_image(item, stem):
            files.write(file, content)
        lines[folder].append(json_line(metadata.line(item, stem + suffix)))
        if progress:
            progress(done, len(contents.items))
    for folder, listed in lines.items():
        files.write(f"{folder}/metadata.jsonl", b"".join(listed))


def _portable(data: bytes, name: str) -> tuple[bytes, str]:
    """An image that every loader sees as retailkit does, with no metadata, and its suffix. A JPEG is encoded again
    only where it has to be rotated or converted."""
    if jpeg.jpeg_frame(data)[2] in (1, 3) and not jpeg.needs_its_metadata(data):
        return jpeg.without_metadata(data), ".jpg"
    format: ImageFormat = "png" if data.startswith(b"\x89PNG") else "jpg"
    return encode_image(decode_image(data, name), format), f".{format}"
