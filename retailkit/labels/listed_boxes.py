"""Writes the boxes that datasets' manifests list as label files, beside copies of their images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset
from retailkit.data.output import OutputFolder
from retailkit.data.sample import Sample
from retailkit.data.writer import require_separate
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import image_size
from retailkit.labels.boxes import Box, LabelFormat, LabelledImage, LabelSet
from retailkit.labels.convert import ConvertResult, write_labels
from retailkit.project.inputs import WHOLE
from retailkit.project.stages import Stage

_MIN_VISIBLE = 0.1
_ESTIMATED = "gets no label file, since its box is only an estimate; put a label file beside its source photo"


def _boxes(sample: Sample) -> Iterator[Box]:
    """A scene's further products get a box unless they are nearly hidden."""
    for number, product in enumerate(sample.fields.get("products") or [{"label": sample.label, "box": sample.box}]):
        if number == 0 or product["visible"] >= _MIN_VISIBLE:
            polygons = tuple(map(tuple, product.get("polygons", ())))
            yield Box(product["label"] if number else str(sample.label), tuple(product["box"]), polygons=polygons)


def write_listed_boxes(folders: Sequence[Path], out: Path, to: LabelFormat) -> ConvertResult:
    """For synthetic images and matches, whose `box` lies in the image itself. An image whose box is missing, or
    only an estimate, is left out."""
    datasets = [Dataset.open(folder.absolute()) for folder in folders]
    root = Path(os.path.commonpath([dataset.root for dataset in datasets]))
    images, estimated = [], []
    for dataset in datasets:
        require_separate(dataset.root, out)
        if out.resolve().is_relative_to(dataset.root.resolve()):
            raise FileError(out, f"would be taken for a product of {dataset.root}; choose a folder beside it")
        for sample in dataset:
            if sample.fields.get("box_by") == "saliency":
                estimated.append(Problem(str(dataset.path(sample)), _ESTIMATED))
            elif sample.label and sample.box:
                file = dataset.path(sample).relative_to(root).as_posix()
                images.append(LabelledImage(file, image_size(root / file), tuple(_boxes(sample)), label_file=file))
    classes = merge_classes(*(dataset.classes for dataset in datasets))
    with OutputFolder(out, "listed boxes", root, handed_on=True) as output:
        result = write_labels(LabelSet(root, tuple(images), classes), output, to, True, None, for_training=True)
    STAGE.record_finished(out, {"folders": list(folders), "to": to})
    return replace(result, problems=(*result.problems, *estimated))


STAGE = Stage("listed boxes", write_listed_boxes, "folder", {"folders": WHOLE})
