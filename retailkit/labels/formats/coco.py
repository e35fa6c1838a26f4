"""COCO: one JSON file for all images, whose boxes have a top left corner and a size in pixels."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retailkit._core.opencv import cv2
from retailkit.errors import FileError
from retailkit.labels.boxes import Box, LabelledImage
from retailkit.labels.formats.base import Entry, Format, LabelFile, class_name, is_yes, number, stated_size
from retailkit.labels.formats.json_text import line_of, member, tidy


def is_coco(document: Any) -> bool:
    return isinstance(member(document, "images"), list) and member(document, "annotations", "categories") is not None


def parse(source: LabelFile) -> list[Entry] | None:
    document, file = source.json, source.name
    if not is_coco(document):
        return None
    categories, images = _by_id(document, "categories", file), _by_id(document, "images", file)
    names = {}
    for key in sorted(categories, key=lambda key: (len(key), key)):
        try:
            names[key] = class_name(member(categories[key], "name"))
        except ValueError as error:
            raise FileError(file, f"category {key}: {error}", line_of(categories[key])) from None
    entries = {
        key: Entry(
            str(member(item, "file_name") or ""),
            stated_size(member(item, "width"), member(item, "height")),
            is_yes(member(item, "verified")),
            line=line_of(item),
        )
        for key, item in images.items()
    }
    for item in _listed(document, "annotations", file):
        key = str(member(item, "image_id"))
        entry = entries.setdefault(key, Entry(f"(image id {key})", line=line_of(item)))
        try:
            entry.boxes.append((_box(item, names, source), line_of(item)))
        except ValueError as error:
            entry.faults.append((f"annotation {member(item, 'id')}: {error}", line_of(item)))
    used = {str(member(item, "category_id")) for item in _listed(document, "annotations", file)}
    source.classes += (name for key, name in names.items() if key in used or not _is_parent(key, categories))
    return list(entries.values())


def write(images: Sequence[LabelledImage], ids: Mapping[str, int]) -> bytes:
    """Ids count from 1. `difficult` and `verified` are extra keys, which other readers pass over."""
    listed: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image in images:
        width, height = image.size_wh or (0, 0)
        listed.append({"id": len(listed) + 1, "file_name": image.file, "width": width, "height": height})
        listed[-1] |= {"verified": True} if image.verified else {}
        for box in image.boxes:
            left, top, right, bottom = box.corners
            annotations.append(
                {"id": len(annotations) + 1, "image_id": len(listed), "category_id": ids[box.label] + 1}
                | {"iscrowd": int(box.crowd)}
                | {"bbox": [tidy(value) for value in (left, top, right - left, bottom - top)]}
                | {"area": tidy(sum(map(_area, box.polygons)) or (right - left) * (bottom - top))}
                | ({"segmentation": box.polygons} if box.polygons else {})
                | ({"difficult": True} if box.difficult else {})
                | ({} if box.confidence is None else {"score": round(box.confidence, 5)})
            )
    categories = [{"id": index + 1, "name": name, "supercategory": ""} for name, index in ids.items()]
    document = {"info": {}, "licenses": [], "images": listed, "annotations": annotations, "categories": categories}
    return json.dumps(document).encode()


def _area(polygon: Sequence[float]) -> float:
    return cv2.contourArea(np.array(polygon, np.float32).reshape(-1, 2))


def _listed(document: Any, key: str, file: str) -> list[Any]:
    items = member(document, key) or []
    if not isinstance(items, list):
        raise FileError(file, f"`{key}` is not a list")
    return items


def _by_id(document: Any, key: str, file: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in _listed(document, key, file):
        if found.setdefault(str(member(item, "id")), item) != item:
            raise FileError(file, f"two `{key}` have the id {member(item, 'id')}; renumber one", line_of(item))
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
    if crowd := is_yes(member(item, "iscrowd")):
        source.notes.add("some boxes are marked `iscrowd`, and may each cover several products")
    return Box(names[category], corners, confidence, is_yes(member(item, "difficult")), crowd=crowd)


FORMAT = Format(
    "COCO",
    ".json",
    parse,
    write,
    single_file="annotations.json",
    names_images=True,
    needs_size=True,
    marks=("difficult", "verified", "crowd"),
)
