"""YOLO: a text file per image, with rows of `class cx cy w h` as fractions of its sides, and a list of class names."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from retailkit.data.classes import CLASSES
from retailkit.errors import FileError
from retailkit.files import decode_text, read_text
from retailkit.labels.boxes import Box, LabelledImage
from retailkit.labels.formats.base import ENCODING_REMEDY, Entry, Format, LabelFile, number
from retailkit.store.paths import name_key

CLASS_LISTS = (CLASSES, "classes.names", "obj.names", "data.yaml", "data.yml", "dataset.yaml")
_ROW = re.compile(rb"\W*\d[\d.]*([\s,;]+[-+\d.e]+){4}")


def parse(source: LabelFile) -> list[Entry] | None:
    """The labels are still ids, as text: `name_boxes` replaces them."""
    if not source.has_image and not _ROW.match(source.data[:200].replace(b"\0", b"")):
        return None
    entry, text = Entry(relative=True), decode_text(source.data, source.name, source.encoding, "save it as UTF-8")
    for line, row in enumerate(text.split("\n"), 1):
        cells = [cell.rstrip(",;") for cell in row.split()]
        if len(cells) == 1:
            cells = cells[0].split(";" if ";" in row else ",")
        if not cells:
            continue
        try:
            if len(cells) not in (5, 6):
                raise ValueError(f"expected class, cx, cy, w, h and perhaps a confidence, not {len(cells)} values")
            index, x, y, width, height, *rest = map(number, cells, ("the class id", "cx", "cy", "w", "h", "confidence"))
            if index < 0 or index % 1:
                raise ValueError(f"the class id {cells[0]} is not a whole number from 0")
            if rest and not 0 <= rest[0] <= 1:
                raise ValueError(f"the sixth value, {cells[5]}, is not a confidence from 0 to 1")
            if min(width, height) > 1.5:
                raise ValueError("the values look like pixels, but YOLO's are fractions of the image, from 0 to 1")
        except ValueError as error:
            entry.faults.append((str(error), line))
            continue
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        entry.boxes.append((Box(str(int(index)), corners, rest[0] if rest else None), line))
    return [entry]


def name_boxes(entry: Entry, names: Sequence[str], list_name: str) -> None:
    numbered, entry.boxes = entry.boxes, []
    for box, line in numbered:
        if int(box.label) < len(names) and (name := names[int(box.label)]):
            entry.boxes.append((Box(name, box.corners, box.confidence), line))
        elif int(box.label) < len(names):
            entry.faults.append((f"the class id {box.label} has no name in {list_name}", line))
        else:
            entry.faults.append((f"the class id {box.label} is beyond {list_name}, which names {len(names)}", line))


def read_class_list(path: Path, encoding: str | None, used_ids: Collection[int]) -> list[str]:
    """Names by id. labelImg counts a blank line as a class and people do not, so `used_ids` must settle it."""
    text = read_text(path, encoding, ENCODING_REMEDY)
    if path.suffix.lower() in (".yaml", ".yml"):
        return _names_in_yaml(text, path)
    lines = [name_key(line) for line in text.strip("\n").split("\n")]
    names = [name for name in lines if name]
    first_blank = lines.index("") if "" in lines[: len(names)] else None
    later = [index for index in used_ids if first_blank is not None and index >= first_blank]
    if first_blank is None or not later or not all(index < len(lines) and lines[index] for index in later):
        return names
    if max(later) >= len(names):
        return lines
    cause = "a blank line leaves the later ids ambiguous; delete it or, if it holds an id, put a name on it"
    raise FileError(path, cause, first_blank + 1)


def write(images: Sequence[LabelledImage], ids: Mapping[str, int]) -> bytes:
    """Five columns and single spaces, which is all that labelImg accepts."""
    [image], rows = images, []
    width, height = image.size_wh or (0, 0)
    for box in image.boxes:
        left, top, right, bottom = box.corners
        centre = f"{(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f}"
        rows.append(f"{ids[box.label]} {centre} {(right - left) / width:.6f} {(bottom - top) / height:.6f}\n")
    return "".join(rows).encode()


def _names_in_yaml(text: str, path: Path) -> list[str]:
    import yaml

    try:
        names = yaml.load(text, yaml.BaseLoader)["names"]  # builds only text, so that `no` and `007` stay names
        listed = [names[str(index)] for index in range(len(names))] if isinstance(names, dict) else names
        if isinstance(listed, list):
            return [name_key(name) for name in listed]
    except (yaml.YAMLError, KeyError, TypeError):
        pass
    raise FileError(path, "has no `names` that list the classes from id 0; mend it or give `classes`")


FORMAT = Format("YOLO", ".txt", parse, write, needs_size=True, marks=())
