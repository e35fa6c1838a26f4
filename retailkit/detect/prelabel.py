"""Writes frames with a detector's boxes, for a person to correct in labelImg."""

from dataclasses import dataclass
from pathlib import Path

from retailkit._core.types import Progress, StrPath
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import DatasetLike
from retailkit.data.opening import open_input
from retailkit.data.output import OutputFolder
from retailkit.data.results import DatasetResult
from retailkit.detect.detector import Detector, as_detector
from retailkit.detect.open_vocabulary import detect_in_turn
from retailkit.errors import FileError
from retailkit.imaging.sheets import save_sheet_beside
from retailkit.labels.boxes import SHEET_IMAGES, LabelFormat, LabelledImage, LabelSet, boxes_sheet
from retailkit.labels.convert import output_names, write_labels
from retailkit.labels.formats import WRITTEN_FORMATS, label_format

ORDER = "least-certain-first.list"


@dataclass(frozen=True)
class Prelabelled:
    """`file` is relative to the output. `confidence` is that of its least sure box, or 0 where it has none."""

    file: str
    boxes: int
    confidence: float


@dataclass(frozen=True)
class PrelabelResult(DatasetResult):
    """`images` are in the order of the file `order`: least certain first."""

    images: tuple[Prelabelled, ...]
    order: Path
    sheet: Path | None


def prelabel(
    detector: Detector | StrPath,
    frames: DatasetLike,
    out: StrPath,
    *,
    to: LabelFormat = "voc",
    progress: Progress | None = None,
) -> PrelabelResult:
    """Copy frames to a folder, each with a detector's boxes as a label file. Files corrected since stay as they are.

    Args:
        detector: A detector, or what `open_detector` takes.
        frames: A folder of images, at any depth, or a dataset.
        out: The folder to write.
        to: The label format: "voc", "yolo", "createml" or "coco".
        progress: Receives the number of items done, and their total.

    Returns:
        The frames, least confident first.

    Raises:
        RetailkitError: There are no frames, the detector cannot be opened, or `out` holds something else or is being
            written.
    """
    label_format(to, WRITTEN_FORMATS)
    dataset, detector, root = open_input(frames), as_detector(detector, None), Path(out)
    detect = detect_in_turn(detector)
    images, problems = [], []
    # Nothing is removed: a frame that has left the source may have been corrected here.
    with OutputFolder(root, "detector prelabel", dataset.root, keep_outdated=True, handed_on=True) as output:
        for done, sample in enumerate(dataset, 1):
            try:
                pixels = dataset.read(sample)
            except FileError as error:
                problems.append(error.problem(sample.file))
                continue
            size_wh = pixels.shape[1], pixels.shape[0]
            boxes = tuple(detect(pixels))
            images.append(LabelledImage(sample.file, size_wh, boxes, label_file=sample.file, model_labelled=True))
            if progress:
                progress(done, len(dataset))
        classes = merge_classes(detector.classes, (box.label for image in images for box in image.boxes))
        _, written, unwritten = write_labels(LabelSet(dataset.root, tuple(images), classes), output, to)
        # A copy that is no JPEG or PNG has a new suffix.
        names = {image.file: name for image, name in zip(images, output_names(images), strict=True)}
        names |= {file: image.file for file, image in written.items()}
        images.sort(key=_least_confidence)
        listed = tuple(Prelabelled(names[image.file], len(image.boxes), _least_confidence(image)) for image in images)
        output.write(ORDER, "".join(f"{image.file}\n" for image in listed).encode("utf-8", "replace"))
    drawn = boxes_sheet(dataset.root, images[:SHEET_IMAGES], classes)
    sheet = None if drawn is None else save_sheet_beside(drawn, root)
    return PrelabelResult(root, listed, root / ORDER, sheet, problems=(*problems, *unwritten))


def _least_confidence(image: LabelledImage) -> float:
    return min((box.confidence or 0 for box in image.boxes), default=0)
