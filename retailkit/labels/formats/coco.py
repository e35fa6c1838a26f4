"""COCO: one JSON file for all images, whose boxes have a top left corner and a size in pixels."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retailkit._core.opencv import cv2
from retailkit.errors import FileError
from retailkit.labels.boxes import Box, LabelledImage
from retailkit.labels.formats.base import (
    Format,
    LabelEntry,
    LabelFile,
    class_name,
    is_yes,
    member,
    number,
    rounded,
    stated_size,
)


def is_coco(document: Any) -> bool:
    return isinstance(member(document, "images"), list) and member(document, "annotations", "categories") is not None


def parse(source: LabelFile) -> list[LabelEntry] | None:
    if not is_coco(source.json):
        return None
    categories, annotations = _by_id(source, "categories"), _listed(source, "annotations")
    names = {}
    for key in sorted(categories, key=lambda key: (len(key), key)):
        try:
            names[key] = class_name(member(categories[key], "name"))
        except ValueError as error:
            raise FileError(source.name, f"category {key}: {error}") from None
    entries = {}
    for key, item in _by_id(source, "images").items():
        size_wh = stated_size(member(item, "width"), member(item, "height"))
        entries[key] = LabelEntry(str(member(item, "file_name") or ""), size_wh, is_yes(member(item, "verified")))
    for item in annotations:
        key = str(member(item, "image_id"))
        entry = entries.setdefault(key, LabelEntry(f"(image id {key})"))
        entry.add(_box, item, names, source, name=f"annotation {member(item, 'id')}")
    used = {str(member(item, "category_id")) for item in annotations}
    source.classes += (name for key, name in names.items() if key in used or not _is_parent(key, categories))
    return list(entries.values())


def write(images: Sequence[LabelledImage], ids: Mapping[str, int]) -> bytes:
    """Ids count from 1. `difficult` and `verified` are extra keys, which other readers pass over."""
    listed: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images, 1):
        width, height = image.size_wh or (0, 0)
        verified = {"verified": True} if image.verified else {}
        listed.append({"id": image_id, "file_name": image.file, "width": width, "height": height, **verified})
        for box in image.boxes:
            keys = {"id": len(annotations) + 1, "image_id": image_id, "category_id": ids[box.label] + 1}
            annotations.append(keys | _annotation(box))
    categories = [{"id": index + 1, "name": name, "supercategory": ""} for name, index in ids.items()]
    document = {"info": {}, "licenses": [], "images": listed, "annotations": annotations, "categories": categories}
    return json.dumps(document).encode()


def _annotation(box: Box) -> dict[str, Any]:
    left, top, right, bottom = box.corners
    bbox = [rounded(value) for value in (left, top, right - left, bottom - top)]
    area = sum(cv2.contourArea(np.array(polygon, np.float32).reshape(-1, 2)) for polygon in box.polygons)
    return (
        {"iscrowd": int(box.crowd), "bbox": bbox, "area": rounded(area or (right - left) * (bottom - top))}
        | ({"segmentation": box.polygons} if box.polygons else {})
        | ({"difficult": True} if box.difficult else {})
        | ({} if box.confidence is None else {"score": round(box.confidence, 5)})
    )


def _listed(source: LabelFile, key: str) -> list[Any]:
    items = member(source.json, key) or []
    if not isinstance(items, list):
        raise FileError(source.name, f"`{key}` is not a list")
    return items


def _by_id(source: LabelFile, key: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in _listed(source, key):
        if found.setdefault(str(member(item, "id")), item) != item:
            raise FileError(source.name, f"two `{key}` have the id {member(item, 'id')}; renumber one")
    return found


def _is_parent(key: str, categories: Mapping[str, Any]) -> bool:
    """Roboflow lists the name of the whole project as a first category, which its other exports do not have."""
    parents = (member(other, "supercategory") for other in categories.values())
    return member(categories[key], "supercategory") == "none" and member(categories[key], "name") in parents


def _box(item: Any, names: Mapping[str, str], source: LabelFile) -> Box:
    place, category, score = member(item, "bbox"), str(member(item, "category_id")), member(item, "score")
    if category not in names:
        raise ValueError(f"the category id {category} is not among the categories")
    if not isinstance(place, list) or len(place) != 4:
        raise ValueError("bbox is not [x, y, width, height]")
    left, top, width, height = (number(value, "a bbox value") for value in place)
    confidence = None if score is None else number(score, "score")
    corners = source.rotated((left, top, left + width, top + height), member(member(item, "attributes"), "rotation"))
    crowd = is_yes(member(item, "iscrowd"))
    if crowd:
        source.notes.add("some boxes are marked `iscrowd`, and may each cover several products")
    return Box(names[category], corners, confidence, is_yes(member(item, "difficult")), crowd=crowd)


_MARKS = ("difficult", "verified", "crowd")
FORMAT = Format("COCO", ".json", parse, write, "annotations.json", names_images=True, needs_size=True, marks=_MARKS)
