"""A table with a row for each box, whose corners are in pixels: with a header, or as SKU-110K and RetinaNet have it."""

from retailkit._core.tables import Row, csv_rows, find_column
from retailkit.errors import FileError
from retailkit.imaging.images import IMAGE_SUFFIXES
from retailkit.labels.boxes import PRODUCT, Box
from retailkit.labels.formats.base import Format, LabelEntry, LabelFile, class_name, number, stated_size

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LINES_SEARCHED = 20  # for the table's start, below any title
_HEADINGS = {
    "image": ("filename", "image", "imagename", "imagepath", "file", "path"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
    "class": ("class", "label", "classname", "category", "name"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
}
"""In the order of a table with no header."""


def parse(source: LabelFile) -> list[LabelEntry] | None:
    try:
        rows = list(csv_rows(source.text, source.name))
    except FileError:
        if any(suffix.encode() in source.data[:2000].lower() for suffix in IMAGE_SUFFIXES):
            raise
        return None  # a table of something else
    start = next((at for at, row in enumerate(rows[:_LINES_SEARCHED]) if _is_header(row) or _is_box(row)), None)
    if start is None:
        return None
    rows = rows[start:]
    if _is_box(rows[0]):
        columns: dict[str, int | None] = {key: place for place, key in enumerate(_HEADINGS)}
    else:
        header, *rows = rows
        columns = {key: find_column(header.cells, names) for key, names in _HEADINGS.items()}
        if None in (columns[key] for key in ("image", *_CORNERS)):
            cause = f"does not give its boxes by their corners; give it the columns {', '.join(_CORNERS)}"
            raise FileError(source.name, cause, header.line)
    entries: dict[str, LabelEntry] = {}
    for row in rows:
        cells = {key: row.cell(place) for key, place in columns.items()}
        size_wh = stated_size(cells["width"], cells["height"])
        entry = entries.setdefault(cells["image"], LabelEntry(cells["image"], size_wh, line=row.line))
        if any(cells[key] for key in _CORNERS):  # a row with none marks background
            entry.add(_box, cells, columns["class"] is not None, line=row.line)
    return list(entries.values())


def _box(cells: dict[str, str], has_classes: bool) -> Box:
    left, top, right, bottom = (number(cells[key], key) for key in _CORNERS)
    return Box(class_name(cells["class"]) if has_classes else PRODUCT, (left, top, right, bottom))


def _is_header(row: Row) -> bool:
    lefts = *_HEADINGS["xmin"], "x", "bboxx", "cx"
    return None not in (find_column(row.cells, _HEADINGS["image"]), find_column(row.cells, lefts))


def _is_box(row: Row) -> bool:
    """One spoilt corner does not hide the table, and is then named with its line."""
    numbers = sum(not cell.strip("-0123456789.,") for cell in row.cells[1:5])
    has_width = len(row.cells) in (6, 8) or (len(row.cells) in (7, 9) and not row.cells[-1])
    return has_width and row.cells[0].lower().endswith(IMAGE_SUFFIXES) and numbers >= 3


FORMAT = Format("CSV", ".csv", parse, single_file="annotations.csv", names_images=True)
