"""LabelMe: a JSON file per image, whose shapes are lists of points in pixels."""

import math
from typing import Any

from retailkit.labels.boxes import Box, Corners
from retailkit.labels.formats.base import Entry, Format, LabelFile, class_name, number, stated_size
from retailkit.labels.formats.json_text import line_of, member

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def parse(source: LabelFile) -> list[Entry] | None:
    document = source.json
    if not isinstance(shapes := member(document, "shapes"), list):
        return None
    size_wh = stated_size(member(document, "imageWidth"), member(document, "imageHeight"))
    entry = Entry(str(member(document, "imagePath") or ""), size_wh)
    for shape in shapes:
        if member(shape, "shape_type") in _WITHOUT_AREA:
            source.notes.add("points and lines are not boxes, and are ignored")
            continue
        with entry.reading(line_of(shape)):
            entry.boxes.append((Box(class_name(member(shape, "label")), _corners(shape, source)), line_of(shape)))
    return [entry]


def _corners(shape: Any, source: LabelFile) -> Corners:
    points, kind = member(shape, "points"), member(shape, "shape_type")
    if not isinstance(points, list) or not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise ValueError("`points` is not a list of [x, y]")
    values = [number(value, "a coordinate") for point in points for value in point]
    if len(points) != 2:
        return source.extent(values)
    x, y, other_x, other_y = values
    if kind == "circle":  # its centre, and a point on it
        radius = math.hypot(other_x - x, other_y - y)
        return x - radius, y - radius, x + radius, y + radius
    return min(x, other_x), min(y, other_y), max(x, other_x), max(y, other_y)


FORMAT = Format("LabelMe", ".json", parse)
