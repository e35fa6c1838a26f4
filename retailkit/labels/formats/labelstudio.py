"""Label Studio's JSON and JSON-MIN exports: a list of tasks, whose regions are in percent of the image's sides."""

import ntpath
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from retailkit.labels.boxes import Box
from retailkit.labels.formats.base import Format, LabelEntry, LabelFile, class_name, member, number, stated_size

_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")


def is_label_studio(tasks: Sequence[Any]) -> bool:
    return any(isinstance(member(task, "data"), dict) or member(task, "annotation_id") for task in tasks)


def parse(source: LabelFile) -> list[LabelEntry] | None:
    if not isinstance(source.json, list) or not is_label_studio(source.json):
        return None
    entries = []
    for task in source.json:
        regions = _regions(task, source)
        if regions is None:
            continue
        name = _image_name(member(task, "data") or task)
        entry = LabelEntry(name, relative=True, other_name=_UPLOAD_PREFIX.sub("", ntpath.basename(name)))
        for region in regions:
            size_wh = stated_size(member(region, "original_width"), member(region, "original_height"))
            entry.size_wh = size_wh or entry.size_wh
            value = member(region, "value") or region
            if member(value, "width", "points", "rle", "radiusX") is not None:  # not a key point, a choice or a text
                entry.add(_box, value, size_wh or (1, 1), source)
        entries.append(entry)
    return entries


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _regions(task: Any, source: LabelFile) -> list[Any] | None:
    """None for a task that was skipped or has not been labelled."""
    if member(task, "annotation_id"):
        return [region for value in task.values() for region in _listed(value)]
    done = [each for each in _listed(member(task, "annotations")) if not member(each, "was_cancelled")]
    if len(done) > 1:
        source.notes.add("of several annotations of one task, the ground truth or else the last is read")
    done.sort(key=lambda annotation: bool(member(annotation, "ground_truth")))
    return _listed(member(done[-1], "result")) if done else None


def _image_name(data: Any) -> str:
    """From an upload's path, an address, or `/data/local-files/?d=<path>`."""
    values = data.values() if isinstance(data, dict) else ()
    address = str(member(data, "image") or next((value for value in values if isinstance(value, str)), ""))
    return unquote(address.rpartition("/?d=")[2].partition("?")[0])


def _box(value: Any, size_wh: tuple[int, int], source: LabelFile) -> Box:
    """As fractions. A rectangle is rotated about its top left corner, in pixels."""
    if member(value, "points", "width") is None:
        raise ValueError("a brush or an ellipse is not read; use rectangles or polygons")
    label = class_name(next(iter(_listed(member(value, "rectanglelabels", "polygonlabels", "labels"))), None))
    if member(value, "points") is not None:
        left, top, right, bottom = source.extent(part for point in _listed(value["points"]) for part in _listed(point))
        return Box(label, (left / 100, top / 100, right / 100, bottom / 100))
    across, down = size_wh
    x, width = (number(member(value, key), key) / 100 * across for key in ("x", "width"))
    y, height = (number(member(value, key), key) / 100 * down for key in ("y", "height"))
    left, top, right, bottom = source.rotated((x, y, x + width, y + height), member(value, "rotation"), complex(x, y))
    return Box(label, (left / across, top / down, right / across, bottom / down))


FORMAT = Format("Label Studio", ".json", parse, single_file="project.json", names_images=True)
