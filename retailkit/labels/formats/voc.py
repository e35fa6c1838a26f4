"""Pascal VOC: an XML file per image, with corners in pixels. As in labelImg, nothing is shifted by 1."""

import re
from pathlib import PurePosixPath
from xml.etree import ElementTree

from retailkit.errors import FileError
from retailkit.files import decode_text
from retailkit.labels.boxes import Box, Entry, LabelledImage, class_name, is_yes, number, pixel_box, stated_size
from retailkit.labels.formats.yolo import ENCODING_REMEDY

_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""")
_OBJECT_OR_COMMENT = re.compile(r"<!--.*?-->|<object[\s>/]", re.DOTALL)
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def parse(data: bytes, file: str, encoding: str | None) -> Entry | None:
    """None for XML of another kind."""
    declared = _DECLARED.match(data)
    text = decode_text(data, file, encoding or _known(declared[1].decode() if declared else None), ENCODING_REMEDY)
    if (at := text.find("<!ENTITY")) >= 0:
        raise FileError(file, "declares XML entities, which are refused; remove them", text.count("\n", 0, at) + 1)
    body = text.lstrip()
    try:
        root = ElementTree.fromstring(body)
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(body))
        raise FileError(
            file, f"is not valid XML ({str(error).split(':')[0]}); mend it or save it again", line
        ) from None
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    if root.tag != "annotation":
        return None
    size = root.find("size")
    entry = Entry(
        (root.findtext("filename") or root.findtext("path") or "").strip(),
        None if size is None else stated_size(size.findtext("width"), size.findtext("height")),
        is_yes(root.get("verified")),
    )
    starts = (match.start() for match in _OBJECT_OR_COMMENT.finditer(text) if match[0][1] != "!")
    for element in root.iter("object"):
        line = text.count("\n", 0, next(starts, 0)) + 1
        try:
            entry.boxes.append((_box(element), line))
        except ValueError as error:
            entry.faults.append((str(error), line))
    return entry


def write(image: LabelledImage) -> bytes:
    """Corners are rounded, because labelImg would cut their fractions off."""
    path, (width, height) = PurePosixPath(image.file), image.size_wh or (0, 0)
    parts = [
        '<annotation verified="yes">\n' if image.verified else "<annotation>\n",
        f"\t<folder>{_text(path.parent.name)}</folder>\n\t<filename>{_text(path.name)}</filename>\n"
        "\t<source>\n\t\t<database>Unknown</database>\n\t</source>\n"
        f"\t<size>\n\t\t<width>{width}</width>\n\t\t<height>{height}</height>\n\t\t<depth>3</depth>\n\t</size>\n"
        "\t<segmented>0</segmented>\n",
    ]
    for box in image.boxes:
        left, top, right, bottom = pixel_box(box.corners, image.size_wh)
        truncated = min(left, top) <= 1 or right == width or bottom == height
        parts.append(
            f"\t<object>\n\t\t<name>{_text(box.label)}</name>\n\t\t<pose>Unspecified</pose>\n"
            f"\t\t<truncated>{truncated:d}</truncated>\n\t\t<difficult>{box.difficult:d}</difficult>\n"
            f"\t\t<bndbox>\n\t\t\t<xmin>{left}</xmin>\n\t\t\t<ymin>{top}</ymin>\n"
            f"\t\t\t<xmax>{right}</xmax>\n\t\t\t<ymax>{bottom}</ymax>\n\t\t</bndbox>\n\t</object>\n"
        )
    return "".join([*parts, "</annotation>\n"]).encode()


def _box(element: ElementTree.Element) -> Box:
    frame = element.find("bndbox")
    if frame is None:
        raise ValueError("the object has no bndbox")
    left, top, right, bottom = (number(frame.findtext(key), key) for key in ("xmin", "ymin", "xmax", "ymax"))
    name = class_name((element.findtext("name") or "").replace("\t", "  "))  # labelImg saves two spaces as a tab
    return Box(name, (left, top, right, bottom), None, is_yes(element.findtext("difficult")))


def _known(encoding: str | None) -> str | None:
    try:
        return encoding if encoding and "a".encode(encoding) else None
    except LookupError:
        return None


def _text(text: str) -> str:
    return _NOT_XML.sub("?", text).translate(_ESCAPES)
