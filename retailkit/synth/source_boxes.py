"""The boxes that a source's label files and manifest give for its products."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from retailkit._core.paths import name_key
from retailkit.data.dataset import Dataset
from retailkit.data.sample import Sample
from retailkit.errors import FileError, first_few
from retailkit.imaging.images import image_size
from retailkit.labels.boxes import Corners, LabelledImage
from retailkit.labels.reading import read_labels


class SourceBoxes(NamedTuple):
    """`boxes` are by file, as fractions of the photo's sides, so that they hold at any size."""

    boxes: dict[str, Corners]
    notes: list[str]


def read_source_boxes(dataset: Dataset) -> SourceBoxes:
    """A label file comes before the manifest. A photo with neither has no entry."""
    labelled: dict[str, LabelledImage] = {}
    faults = []
    with suppress(FileError):  # it holds no labels
        labels = read_labels(dataset.root)
        labelled = {image.file: image for image in labels.images}
        faults = [str(problem) for problem in labels.problems if problem.file not in labelled]
    boxes = {}
    for sample in dataset:
        with suppress(FileError):  # the photo is reported when it is read
            box = _labelled_box(labelled.get(sample.file), sample.label) or _listed_box(dataset, sample)
            if box:
                boxes[sample.file] = box
    return SourceBoxes(boxes, [f"some boxes in label files were not used: {first_few(faults)}"] if faults else [])


def _labelled_box(image: LabelledImage | None, label: str | None) -> Corners | None:
    """The largest box with the photo's own label, or else the largest of all."""
    if image is None or not image.boxes or not image.size_wh:
        return None
    own = [box for box in image.boxes if name_key(box.label) == name_key(label or "")]
    corners = max((box.corners for box in own or image.boxes), key=lambda c: (c[2] - c[0]) * (c[3] - c[1]))
    return _as_fractions(corners, (0, 0, *image.size_wh))


def _listed_box(dataset: Dataset, sample: Sample) -> Corners | None:
    """`match` and `synth` give a box in the image itself. A crop's box is in the frame that it was cut from."""
    fields = sample.fields
    is_in_image = sample.box and ("labelled_by" in fields or "params" in fields)
    box = _corners(sample.box or fields.get("frame_box"))
    if box is None:
        return None
    crop = None if is_in_image else _corners(fields.get("crop"))
    if crop:
        return _as_fractions(box, crop)
    size_wh = image_size(dataset.path(sample))
    is_the_image = not is_in_image and (box[2] - box[0], box[3] - box[1]) == size_wh
    return _as_fractions(box, box if is_the_image else (0, 0, *size_wh))


def _corners(value: object) -> Corners | None:
    """A manifest may have been written by hand."""
    match value:
        case [int() | float() as x0, int() | float() as y0, int() | float() as x1, int() | float() as y1]:
            return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None
    return None


def _as_fractions(box: Corners, picture: Corners) -> Corners | None:
    """None for a box outside the picture."""
    origin, size = np.array(picture[:2]), np.subtract(picture[2:], picture[:2])
    left, top, right, bottom = ((np.reshape(box, (2, 2)) - origin) / size).clip(0, 1).round(4).ravel().tolist()
    return (left, top, right, bottom) if left < right and top < bottom else None
