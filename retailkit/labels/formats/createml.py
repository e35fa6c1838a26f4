"""CreateML: a JSON list of images, whose boxes have a centre and a size in pixels."""

import json
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from retailkit.labels.boxes import Box, LabelledImage
from retailkit.labels.formats.base import Format, LabelEntry, LabelFile, class_name, is_yes, member, number, rounded
from retailkit.labels.formats.coco import is_coco
from retailkit.labels.formats.labelstudio import is_label_studio

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename")


def parse(source: LabelFile) -> list[LabelEntry] | None:
    items = source.json if isinstance(source.json, list) else [source.json]
    has_annotations = any(member(item, "annotations", "annotation") is not None for item in items)
    if not has_annotations or is_coco(source.json) or is_label_studio(items):
        return None
    return [_entry(item) for item in items]


def write(images: Sequence[LabelledImage], ids: Mapping[str, int]) -> bytes:
    [image] = images
    annotations = []
    for box in image.boxes:
        left, top, right, bottom = box.corners
        place = {"x": (left + right) / 2, "y": (top + bottom) / 2, "width": right - left, "height": bottom - top}
        annotations.append({"label": box.label, "coordinates": {key: rounded(value) for key, value in place.items()}})
    item = {"image": PurePosixPath(image.file).name, "verified": image.verified, "annotations": annotations}
    return json.dumps([item]).encode()


def _entry(item: Any) -> LabelEntry:
    entry = LabelEntry(str(member(item, *_IMAGE_KEYS) or ""), verified=is_yes(member(item, "verified")))
    annotations = member(item, "annotations", "annotation")
    if not isinstance(annotations, list):
        entry.faults.append(("`annotations` is not a list", None))
        return entry
    for annotation in annotations:
        entry.add(_box, annotation)
    return entry


def _box(annotation: Any) -> Box:
    place = member(annotation, "coordinates")
    x, y, width, height = (number(member(place, key), key) for key in ("x", "y", "width", "height"))
    return Box(class_name(member(annotation, "label")), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


FORMAT = Format("CreateML", ".json", parse, write, names_images=True, marks=("verified",))
