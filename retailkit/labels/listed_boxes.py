"""Writes the boxes that datasets' manifests list as label files, beside copies of their images."""

import os
from collections.abc import Sequence
from pathlib import Path

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset
from retailkit.data.writer import require_separate
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import image_size
from retailkit.labels.boxes import Box, LabelFormat, LabelledImage, LabelSet
from retailkit.labels.convert import write_labels
from retailkit.store.writer import open_output


def write_listed_boxes(folders: Sequence[Path], out: Path, to: LabelFormat) -> tuple[Problem, ...]:
    """For scenes and matches, whose `box` lies in the image itself. Images with no box are left out."""
    datasets = [Dataset.open(folder.absolute()) for folder in folders]
    root = Path(os.path.commonpath([dataset.root for dataset in datasets]))
    images = []
    for dataset in datasets:
        require_separate(dataset.root, out)
        if out.resolve().is_relative_to(dataset.root.resolve()):
            raise FileError(out, f"would be taken for a product of {dataset.root}; choose a folder beside it")
        for sample in dataset:
            if sample.label and sample.fields.get("box"):
                file, box = (
                    dataset.path(sample).relative_to(root).as_posix(),
                    Box(sample.label, tuple(sample.fields["box"])),
                )
                images.append(LabelledImage(file, image_size(root / file), (box,), label_file=file))
    classes = merge_classes(*(dataset.classes for dataset in datasets))
    with open_output(out, "listed boxes", root) as output:
        return write_labels(LabelSet(root, tuple(images), classes), output, to, True, None).problems
