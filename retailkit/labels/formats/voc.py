"""Pascal VOC: an XML file per image, with corners in pixels. As in labelImg, nothing is shifted by 1."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from lxml import etree

from retailkit.labels.boxes import Box, LabelledImage, pixel_box
from retailkit.labels.formats.base import Format, LabelEntry, LabelFile, class_name, is_yes, number, stated_size

_BY_MODEL = "model-labelled"  # labelImg writes "Unknown" in its place when it saves
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def parse(source: LabelFile) -> list[LabelEntry] | None:
    root = source.xml
    if root.tag != "annotation":
        return None
    entry = LabelEntry(
        (root.findtext("filename") or root.findtext("path") or "").strip(),
        stated_size(root.findtext("size/width"), root.findtext("size/height")),
        is_yes(root.get("verified")),
        model_labelled=root.findtext("source/database") == _BY_MODEL,
    )
    for element in root.iter("object"):
        entry.add(_box, element, source, line=element.sourceline)
    return [entry]


def write(images: Sequence[LabelledImage], ids: Mapping[str, int]) -> bytes:
    """Corners are rounded, because labelImg would cut their fractions off."""
    [image] = images
    path = PurePosixPath(image.file)
    width, height = image.size_wh or (0, 0)
    root = etree.Element("annotation", {"verified": "yes"} if image.verified else {})
    source = {"database": _BY_MODEL if image.model_labelled else "Unknown"}
    _add(root, folder=path.parent.name, filename=path.name, source=source)
    _add(root, size={"width": width, "height": height, "depth": 3}, segmented=0)
    for box in image.boxes:
        left, top, right, bottom = pixel_box(box.corners, image.size_wh)
        truncated = min(left, top) <= 1 or right == width or bottom == height
        element = etree.SubElement(root, "object")
        _add(element, name=box.label, pose="Unspecified", truncated=int(truncated), difficult=int(box.difficult))
        _add(element, bndbox={"xmin": left, "ymin": top, "xmax": right, "ymax": bottom})
        known = {"confidence": box.confidence and round(box.confidence, 4), "origin": box.origin, "track": box.track}
        _add(element, **{tag: value for tag, value in known.items() if value is not None})
    etree.indent(root, "\t")
    return etree.tostring(root, encoding="utf-8") + b"\n"


def _add(parent: etree.Element, **children: object) -> None:
    for tag, content in children.items():
        child = etree.SubElement(parent, tag)
        if isinstance(content, dict):
            _add(child, **content)
        else:
            child.text = _NOT_XML.sub("?", str(content))


def _box(element: etree.Element, source: LabelFile) -> Box:
    frame = element.find("bndbox")
    if frame is None:
        raise ValueError("the object has no bndbox")
    left, top, right, bottom = (number(frame.findtext(key), key) for key in ("xmin", "ymin", "xmax", "ymax"))
    name = class_name((element.findtext("name") or "").replace("\t", "  "))  # labelImg saves two spaces as a tab
    rotation = element.findtext("attributes/attribute[name='rotation']/value")  # as CVAT writes it
    confidence, track = element.findtext("confidence", "").strip(), element.findtext("track", "").strip()
    return Box(
        name,
        source.rotated((left, top, right, bottom), rotation),
        number(confidence, "confidence") if confidence else None,
        is_yes(element.findtext("difficult")),
        origin=element.findtext("origin"),
        track=int(track) if track.isdecimal() else None,
    )


FORMAT = Format("Pascal VOC", ".xml", parse, write)
