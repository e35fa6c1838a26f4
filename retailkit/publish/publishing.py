"""Publishes a dataset: audits it, and writes its images, metadata and card."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tomli_w

from retailkit._core.fingerprint import digest
from retailkit._core.hashing import read_unchanged
from retailkit._core.paths import is_writable
from retailkit._core.provenance import Provenance
from retailkit._core.records import json_line
from retailkit._core.types import Progress, StrPath
from retailkit.data.dataset import open_input
from retailkit.data.manifest import made_by
from retailkit.data.output import OutputFolder
from retailkit.data.results import DatasetResult
from retailkit.data.writer import require_separate
from retailkit.detect.faces import open_face_detector
from retailkit.errors import FileError, Problem, RetailkitError, first_few
from retailkit.imaging.images import ImageFormat
from retailkit.imaging.sharing import shareable
from retailkit.imaging.sheets import sheet_file
from retailkit.project.inputs import IMAGES, WHOLE, details_input, file_input, licences_input
from retailkit.project.project import PROJECT_FILE, Project, project_around
from retailkit.project.stages import Stage
from retailkit.publish.card import CARD, CHECKSUMS, SHEET, dataset_card, samples_sheet
from retailkit.publish.contents import Contents, Item, gather
from retailkit.publish.history import History
from retailkit.publish.layouts import LAYOUTS, Layout, Metadata, UltralyticsDetection


@dataclass(frozen=True)
class PublishResult(DatasetResult):
    """`counts` are the images of each subset, and `classes` the names in id order. A leak is among the `problems`."""

    counts: dict[str, int]
    classes: tuple[str, ...]
    card: Path


def publish_dataset(
    folder: StrPath,
    out: StrPath,
    to: Literal["huggingface", "ultralytics", "imagefolder"],
    *,
    include: Sequence[StrPath] = (),
    keep_faces: bool = False,
    packshots: StrPath | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> PublishResult:
    """Write a self-contained copy of a dataset, with a card, for another tool to load. Nothing is uploaded.

    Args:
        folder: A split, any dataset, or a project, whose split is taken. For "ultralytics", also a detection set.
        out: The folder to write. The same call finishes an interrupted one, and brings an earlier one up to date.
        to: The consumer.
        include: Synthetic levels or clean photos to add to the training set, less any that show a held-out view.
        keep_faces: Whether to leave faces as they are. If not, all are obscured but those printed on a product.
        packshots: The catalogue by which printed faces are known. The default is the project's `source/`, and any
            folder from which the images were synthesised or matched.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        The counts and the card. Images that leak or cannot be read are among its problems.

    Raises:
        RetailkitError: No image has a label, no face detector can be had, or `out` holds something else or is being
            written.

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
    detector = None if keep_faces else open_face_detector()
    catalogues = [open_input(packshots).root] if packshots else _catalogues(project, history)
    arguments: dict[str, Any] = {"folder": source, "to": to, "include": included, "keep_faces": keep_faces}
    arguments |= {"packshots": Path(packshots)} if packshots else {}
    record = _record(root, arguments, contents)
    can_record = is_writable(record.folder)
    with OutputFolder(root, "publish", source, handed_on=True) as output:
        if can_record:
            record.save()
        contents.audit(workers, progress)
        if detector:
            contents.look_for_faces(detector, catalogues, workers, progress)
        layout = (UltralyticsDetection if contents.has_boxes else LAYOUTS[to])(contents)
        files = _Files(output)
        written = _write_images(files, layout, progress)
        for file, data in layout.further_files():
            files.write(file, data)
        for name, recipe in history.recipes().items():
            files.write(f"recipes/{name}.toml", tomli_w.dumps(recipe).encode())
        if (sheet := samples_sheet(root, written, contents.classes)) is not None:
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
        root, ordered, contents.classes, root / CARD, notes=tuple(notes), problems=(*contents.problems, *files.problems)
    )


STAGE = Stage(
    "publish",
    publish_dataset,
    "published",
    inputs={"folder": (*WHOLE, "difficulties"), "include": WHOLE, "packshots": IMAGES},
    positional=("folder",),
    settings=("to", "include", "keep_faces", "packshots"),
)


def _record(root: Path, arguments: dict[str, Any], contents: Contents) -> Provenance:
    """It names local paths, so it is kept in the source's project, or else beside the source."""
    source = arguments["folder"]
    further = [*details_input(source, contents.classes), *licences_input(source)]
    if contents.has_boxes:
        return STAGE.record(root, arguments, unused=["folder"], further=[file_input(source), *further])
    return STAGE.record(root, arguments, further=further)


def _catalogues(project: Project | None, history: History) -> list[Path]:
    arguments = (record.arguments or {} for record in history.records)
    used = [given[key] for given in arguments for key in ("source", "catalogue") if isinstance(given.get(key), Path)]
    return list(dict.fromkeys([*used, *([project.root / "source"] if project else [])]))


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


def _write_images(files: _Files, layout: Layout, progress: Progress | None) -> list[tuple[str, Item]]:
    """Returns each item with its file in the output."""
    contents, lines = layout.contents, defaultdict[str, list[bytes]](list)
    metadata, written = Metadata(contents), []
    for done, item in enumerate(contents.items, 1):
        original = read_unchanged(f"{contents.root}/{item.sample.file}", item.sample.hash)
        format: ImageFormat = "png" if original.startswith(b"\x89PNG") else "jpg"
        faces = contents.faces.of(item.sample) if contents.faces else []
        folder = layout.subset_folder(item.subset)
        stem = layout.inner_folder(item) + digest([item.sample.hash, item.sample.label])[:20]
        files.write(f"{folder}/{stem}.{format}", shareable(original, item.sample.file, faces, format))
        for file, content in layout.beside_image(item, stem):
            files.write(file, content)
        lines[folder].append(json_line(metadata.line(item, f"{stem}.{format}")))
        written.append((f"{folder}/{stem}.{format}", item))
        if progress:
            progress(done, len(contents.items))
    for folder, listed in lines.items():
        files.write(f"{folder}/metadata.jsonl", b"".join(listed))
    return written
