"""Cuts labelled boxes out, as a dataset with one folder per class."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.parallel import map_batches
from retailkit._core.paths import folder_name, relative_path
from retailkit._core.types import Progress, StrPath
from retailkit.data.layouts import manifest_fields
from retailkit.data.results import DatasetResult
from retailkit.data.writer import DatasetWriter, Staged, remove_all, require_separate, stage
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import decode_image, encode_image
from retailkit.imaging.sheets import save_dataset_sheet
from retailkit.labels.boxes import LabelledImage, pixel_box
from retailkit.labels.convert import output_names, without_suffix
from retailkit.labels.reading import LABEL_FILES, LabelsLike, as_labels, reading_again, reading_words, record_labels_job
from retailkit.project.class_ids import number_classes
from retailkit.project.stages import Stage


@dataclass(frozen=True)
class CropResult(DatasetResult):
    """The dataset in `folder` has this many `crops`. `sheet` is None where it has none."""

    crops: int
    sheet: Path | None


class _CropTask(NamedTuple):
    """One image, with the file of each crop, and the hash and fields that each had after the last run."""

    image: LabelledImage
    files: list[str]
    carried: Mapping[str, Any]
    earlier: list[tuple[str | None, Mapping[str, Any]] | None]


def crop_labels(
    labels: LabelsLike,
    out: StrPath,
    *,
    margin: float = 0,
    workers: int | None = None,
    progress: Progress | None = None,
) -> CropResult:
    """Cut the boxes out, as a dataset.

    Args:
        labels: A folder or dataset of labelled images, or what `read_labels` made of one.
        out: Gets `<class>/<image>_<n>.jpg`.
        margin: The fraction of a box's size that is added on each side.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        The number of crops, and their contact sheet.

    Raises:
        RetailkitError: No label can be read, or `out` holds something else or is being written.
    """
    if not 0 <= margin <= 1:
        raise RetailkitError(f"the margin must be from 0 to 1, not {margin}")
    labels, root = as_labels(labels), Path(out)
    require_separate(labels.root, root)
    problems = list(labels.problems)
    carried = manifest_fields(labels.root)
    source = relative_path(labels.root, root)
    with DatasetWriter(root, STAGE.name) as writer:
        if writer.files() and writer.about.get("source") != source:
            raise FileError(root, "holds the crops of another folder; choose another output folder")
        names = list(map(folder_name, labels.classes))
        writer.describe({"source": source}, number_classes(root, labels.root, [*writer.classes, *names], names))
        earlier = {sample.file: (sample.hash, sample.fields) for sample in writer.samples()}
        tasks = []
        for image, name in zip(labels.images, output_names(labels.images), strict=True):
            files = [f"{folder_name(box.label)}/{without_suffix(name)}_{n}.jpg" for n, box in enumerate(image.boxes, 1)]
            if image.found and files:
                tasks.append(
                    _CropTask(image, files, carried.get(image.file, {}), [earlier.get(file) for file in files])
                )
        problems += remove_all(writer, sorted(earlier.keys() - {file for task in tasks for file in task.files}))
        crop = partial(_crop, labels.root.absolute(), root.absolute(), margin)
        for batch in map_batches(crop, tasks, workers=workers, progress=progress):
            problems += [item for items in batch for item in items if isinstance(item, Problem)]
            problems += writer.commit([item for items in batch for item in items if isinstance(item, Staged)])
    record_labels_job(labels, root, STAGE, {"margin": margin})
    return CropResult(root, len(writer.files()), save_dataset_sheet(root, writer.files()), problems=tuple(problems))


def _crop(source: Path, root: Path, margin: float, task: _CropTask) -> list[Staged | Problem]:
    made: list[Staged | Problem] = []
    try:
        data, pixels = read_bytes(source / task.image.file), None
        origin = {"origin": task.image.file, "origin_hash": content_hash(data)}
        for box, file, earlier in zip(task.image.boxes, task.files, task.earlier, strict=True):
            left, top, right, bottom = place = pixel_box(box.corners, task.image.size_wh, margin)
            fields = {**task.carried, **origin, "box": list(place)} | ({"difficult": True} if box.difficult else {})
            if earlier is None or earlier != (file_hash(root / file), fields):
                pixels = decode_image(data, task.image.file) if pixels is None else pixels
                crop = encode_image(pixels[top:bottom, left:right])
                made.append(stage(root, file, folder_name(box.label), crop, fields))
    except FileError as error:
        made.append(error.problem(task.image.file))
    return made


STAGE = Stage(
    "labels crop",
    reading_again(crop_labels),
    "dataset",
    LABEL_FILES,
    positional=("labels/folder",),
    settings=("margin",),
    has_class_ids=True,
    words=reading_words,
)
