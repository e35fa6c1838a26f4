"""CVAT for images: one XML file, whose images hold shapes in pixels."""

import re

from lxml import etree

from retailkit._core.paths import name_key
from retailkit.errors import FileError
from retailkit.labels.boxes import Box
from retailkit.labels.formats.base import NO_AREA_NOTE, Format, LabelEntry, LabelFile, class_name, number, stated_size

_WITH_AREA = ("box", "polygon", "ellipse", "mask")


def parse(source: LabelFile) -> list[LabelEntry] | None:
    root = source.xml
    if root.tag != "annotations":
        return None
    if root.find("track") is not None:
        raise FileError(source.name, 'is "CVAT for video", which names no images; export "CVAT for images"')
    entries = []
    for image in root.iter("image"):
        entry = LabelEntry(
            image.get("name", ""), stated_size(image.get("width"), image.get("height")), line=image.sourceline
        )
        for shape in image:
            if shape.tag in _WITH_AREA:
                entry.add(_box, shape, source, line=shape.sourceline)
            elif shape.tag != "tag":
                source.notes.add(NO_AREA_NOTE)
        entries.append(entry)
    source.classes += filter(None, (name_key(name.text or "") for name in root.iterfind("meta//labels/label/name")))
    return entries


def _box(shape: etree.Element, source: LabelFile) -> Box:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), key) for key in keys]

    label = class_name(shape.get("label"))
    if shape.tag == "polygon":
        return Box(label, source.extent(re.split("[,;]", shape.get("points", ""))))
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return Box(label, (left, top, left + width, top + height))
    if shape.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        return Box(label, source.rotated((x - across, y - down, x + across, y + down), shape.get("rotation")))
    left, top, right, bottom = values("xtl", "ytl", "xbr", "ybr")
    return Box(label, source.rotated((left, top, right, bottom), shape.get("rotation")))


FORMAT = Format("CVAT", ".xml", parse, single_file="annotations.xml", names_images=True)
