"""Tables that label the images of one folder: Roboflow's `_classes.csv`, and `train.csv` beside `train/`."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retailkit.errors import FileError
from retailkit.files import read_text
from retailkit.imaging.images import IMAGE_SUFFIXES
from retailkit.store.paths import clean_name
from retailkit.tables import Row, csv_rows, find_column

ROBOFLOW_TABLE = "_classes.csv"
_LABEL_HEADINGS = ("class", "label", "classname", "classid", "labelid", "product", "productid", "category")
_BOX_HEADINGS = ("xmin", "x1", "bboxx", "x")


class ListedImage(NamedTuple):
    line: int
    file: str
    label: str | None


def read_label_table(path: Path, notes: list[str]) -> tuple[list[ListedImage], list[str]] | None:
    """The images, and any classes in id order; or None for a table that has no columns of images and labels."""
    text = read_text(path, remedy='save it as "CSV UTF-8"')
    rows = csv_rows(text, path)
    header = first = None
    with suppress(FileError):  # a list of lines need not be valid CSV
        header, first = next(rows, None), next(rows, None)
    if not header or not first or _image_column(header) is not None or (image := _image_column(first)) is None:
        return None
    if path.name == ROBOFLOW_TABLE:
        return _one_hot(path, header, [first, *rows], notes)
    if (label := find_column(header.cells, _LABEL_HEADINGS)) is None:
        return None
    if find_column(header.cells, _BOX_HEADINGS) is not None:
        return None
    return [ListedImage(row.line, row.cell(image), clean_name(row.cell(label)) or None) for row in (first, *rows)], []


def _image_column(row: Row) -> int | None:
    return next((place for place, cell in enumerate(row.cells) if cell.lower().endswith(IMAGE_SUFFIXES)), None)


def _one_hot(path: Path, header: Row, rows: list[Row], notes: list[str]) -> tuple[list[ListedImage], list[str]]:
    names = {
        place: clean_name(name) for place, name in enumerate(header.cells) if place and name not in ("", "Unlabeled")
    }
    images = []
    for row in rows:
        marked = [name for place, name in names.items() if row.cell(place) == "1"]
        if len(marked) > 1:
            notes.append(f"{path} gives some images several classes, so those have no label")
        images.append(ListedImage(row.line, row.cells[0], marked[0] if len(marked) == 1 else None))
    return images, list(names.values())
