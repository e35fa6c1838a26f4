"""CVAT for images: one XML file, whose images hold shapes in pixels."""

import re
from xml.etree.ElementTree import Element

from retailkit._core.paths import name_key
from retailkit.errors import FileError
from retailkit.labels.boxes import Box, Corners
from retailkit.labels.formats.base import Entry, Format, LabelFile, class_name, number, stated_size

_WITH_AREA = ("box", "polygon", "ellipse", "mask")


def parse(source: LabelFile) -> list[Entry] | None:
    root = source.xml.root
    if root.tag != "annotations":
        return None
    if root.find("track") is not None:
        raise FileError(
            source.name, 'is in the format "CVAT for video", which names no images; export "CVAT for images"'
        )
    lines = {element: line for tag in _WITH_AREA for element, line in source.xml.lines(tag).items()}
    entries = []
    for image, line in source.xml.lines("image").items():
        entry = Entry(image.get("name", ""), stated_size(image.get("width"), image.get("height")), line=line)
        for shape in image:
            if shape.tag in _WITH_AREA:
                with entry.reading(lines[shape]):
                    entry.boxes.append((Box(class_name(shape.get("label")), _corners(shape, source)), lines[shape]))
            elif shape.tag != "tag":
                source.notes.add("points and lines are not boxes, and are ignored")
        entries.append(entry)
    source.classes += filter(None, (name_key(name.text or "") for name in root.iterfind("meta//labels/label/name")))
    return entries


def _corners(shape: Element, source: LabelFile) -> Corners:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), key) for key in keys]

    if shape.tag == "polygon":
        return source.extent(re.split("[,;]", shape.get("points", "")))
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        return source.rotated((x - across, y - down, x + across, y + down), shape.get("rotation"))
    left, top, right, bottom = values("xtl", "ytl", "xbr", "ybr")
    return source.rotated((left, top, right, bottom), shape.get("rotation"))


FORMAT = Format("CVAT", ".xml", parse, single_file="annotations.xml", names_images=True)
