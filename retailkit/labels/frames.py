"""The boxes of a dataset's samples: whether they make it a detection set, and following them through a review."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit._core.fingerprint import file_status
from retailkit._core.paths import folder_name
from retailkit.data.boxes import Box, boxes_to_json
from retailkit.data.classes import CLASSES
from retailkit.data.dataset import Dataset
from retailkit.data.decisions import Decisions
from retailkit.data.folders import scan
from retailkit.data.manifest import made_by
from retailkit.data.sample import Sample
from retailkit.errors import FileError
from retailkit.imaging.images import image_size
from retailkit.labels.boxes import LabelledImage, LabelSet
from retailkit.labels.formats import FORMAT_NAMES, label_format
from retailkit.labels.reading import find_labels
from retailkit.labels.reviewed import boxes_digest, with_review

_LEAST_LABELLED = 0.1  # of the images in subfolders; with fewer label files, those are still folders of products
_HELD_BOXES = 2  # a photo of one product may have a box for it, and one for a hand


def labels_of(dataset: Dataset) -> LabelSet:
    """Those of its whole folder, with review applied. A folder with no label file is not read twice."""
    suffixes = tuple(label_format(name).suffix for name in FORMAT_NAMES)
    others = (name.lower() for folder in scan(dataset.root).walk() for name in folder.others)
    may_have_boxes = any(name.endswith(suffixes) and name != CLASSES for name in others)
    if may_have_boxes or any(sample.label is None for sample in dataset):  # review can give a bare frame boxes
        with suppress(FileError):
            return find_labels(dataset.root)
    return LabelSet(dataset.root, (), ())


def detection_labels(dataset: Dataset) -> LabelSet | None:
    """None where the dataset is no detection set."""
    labels = labels_of(dataset)
    return labels if is_detection_set(dataset, labels) else None


def is_detection_set(dataset: Dataset, labels: LabelSet) -> bool:
    """Whether its images are frames. They are not where they lie in folders of products, and their label files only
    say where that product is."""
    boxes = {image.file: image.boxes for image in labels.images if image.label_file}
    labelled = [sample for sample in dataset if sample.file in boxes]
    if len(labelled) <= _LEAST_LABELLED * sum(sample.label is not None for sample in dataset):
        return False
    has_one_class = len({box.label for found in boxes.values() for box in found}) < 2

    def is_product_photo(sample: Sample) -> bool:
        names = [folder_name(box.label).casefold() for box in boxes[sample.file]]
        if sample.label is None:
            return False
        return folder_name(sample.label).casefold() in names or (has_one_class and len(names) < 2)

    return made_by(labels.root)[0] == "listed boxes" or sum(map(is_product_photo, labelled)) < len(labelled) / 2


def require_product_photos(dataset: Dataset) -> None:
    """Refuse frames of many products, whose folders would be taken for their classes."""
    labels = detection_labels(dataset)
    names = {image.file: [box.label for box in image.boxes] for image in labels.images} if labels else {}
    found = ((sample.label, names.get(sample.file, [])) for sample in dataset)
    frames = sum(len(boxes) > _HELD_BOXES and len(set(boxes)) > 1 and label not in boxes for label, boxes in found)
    if frames > len(dataset) / 2:
        remedy = "`retailkit labels crop` cuts them out, with a folder for each"
        raise FileError(dataset.root, f"holds frames of many products, where each image must show one; {remedy}")


class FrameLabels:
    """Reads the label files below `root` once, and follows the `decisions` as they are added and undone.

    With `frames = FrameLabels(dataset.root, dataset.decisions)`, a step of review is
    `dataset.decisions.add(frames.decision(sample, boxes), …)`, after which `frames.of(sample)` has those boxes.

    Attributes:
        classes: Those of the folder's class list and label files.
        problems: The faults of the label files, and the images that cannot be read.
    """

    def __init__(self, root: Path, decisions: Decisions) -> None:
        self._root, self._decisions = root, decisions
        self._read()

    def stored(self, sample: Sample) -> LabelledImage:
        """As its label file has it. Where there is none, `label_file` is None."""
        return self._stored.get(sample.file) or LabelledImage(sample.file, None, found=False, sound=False)

    def of(self, sample: Sample) -> LabelledImage:
        """With review applied."""
        stored, history = self.stored(sample), self._decisions.box_history(sample)
        if history and sample.file not in self._stored:  # the folder has no label file at all
            stored = LabelledImage(sample.file, image_size(self._root / sample.file))
        return with_review(self._root, stored, history)

    def decision(self, sample: Sample, boxes: Iterable[Box]) -> dict[str, Any]:
        """What `Decisions.add` takes to say that these are all the boxes of a frame. None at all is "no product"."""
        self._refresh([self.stored(sample).label_file])
        stored = self.stored(sample)
        replaced = {"replaces": boxes_digest(stored.boxes, stored.size_wh)} if stored.label_file else {}
        return self._decisions.about(sample) | {"boxes": boxes_to_json(boxes)} | replaced

    def refresh(self) -> bool:
        """Read the label files again if another program has changed one, and say whether it has."""
        return self._refresh(self._statuses)

    def _refresh(self, files: Iterable[str | None]) -> bool:
        has_changed = any(file_status(f"{self._root}/{file}") != self._statuses[file] for file in files if file)
        if has_changed:
            self._read()
        return has_changed

    def _read(self) -> None:
        labels = find_labels(self._root, reviewed=False)
        self.classes, self.problems = labels.classes, labels.problems
        self._stored = {image.file: image for image in labels.images}
        files = {image.label_file for image in labels.images if image.label_file}
        self._statuses = {file: file_status(f"{self._root}/{file}") for file in files}
