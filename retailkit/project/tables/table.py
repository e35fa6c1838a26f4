"""Finds a product table's header and columns, and gives its rows one shape."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.files import read_text
from retailkit._core.paths import clean_name
from retailkit._core.tables import DELIMITERS, Row, column_key, csv_rows, find_column, from_text_cell, xlsx_rows
from retailkit.errors import FileError

_HEADINGS = {
    "name": (("name", "product", "productname"), ("title", "producttitle")),
    "barcode": (("barcode", "ean"), ("gtin", "upc", "ean13", "variantbarcode", "gtinupceanorisbn")),
    "category": (("category",), ("categories", "productcategory"), ("maincategoryen", "maincategory")),
    "folder": (("classfolder",),),
}
"""In order of preference. Two columns of one rank are ambiguous."""
_PHOTO_HEADING = re.compile(r"(product)?(image|photo|picture|packshot)s?(front)?(src|url|path|file|link)?\d*")
_BETWEEN_PHOTOS = re.compile(r"\s*[|\n]\s*|[,;]\s*(?=https?://)|(?:(?<=\.\w{3})|(?<=\.\w{4}))[,;]\s*")
_LINES_SEARCHED = 20


@dataclass(frozen=True)
class ProductRow:
    """`photos` are paths or addresses. `cells` is the whole row."""

    line: int
    name: str
    barcode: str
    category: str
    folder: str
    photos: tuple[str, ...]
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """`columns` has the place of the "name", "barcode", "category" and "folder" that there are."""

    path: Path
    header: list[str]
    columns: dict[str, int]
    photo_columns: list[int]
    rows: list[Row]

    def has(self, *keys: str) -> bool:
        return find_column(self.header, keys) is not None

    def cell(self, row: ProductRow, *keys: str) -> str:
        return Row(row.line, row.cells).cell(find_column(self.header, keys))

    def __iter__(self) -> Iterator[ProductRow]:
        for row in self.rows:
            name, barcode, category, folder = (
                from_text_cell(clean_name(row.cell(self.columns.get(key)))) for key in _HEADINGS
            )
            photos = tuple(photo for place in self.photo_columns for photo in photos_in(row.cell(place)))
            yield ProductRow(row.line, name, _barcode(barcode), category, folder, photos, row.cells)


def photos_in(cell: str) -> list[str]:
    return list(filter(None, _BETWEEN_PHOTOS.split(cell)))


def read_table(
    path: Path,
    named: Mapping[str, str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    remedy: str = 'save it as "CSV UTF-8"',
) -> Table:
    """`named` has the user's headings for the "name", "barcode", "category" or "image". Titles above the header are
    passed over."""
    named, suffix = named or {}, path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise FileError(path, "is a kind of spreadsheet that is not read; save it as XLSX or CSV")
    if suffix in (".xlsx", ".xlsm"):
        rows = xlsx_rows(path, sheet)
    else:
        rows = _rows_of_text(read_text(path, encoding, remedy), path, named)
    if not rows:
        return Table(path, [], {}, [], [])
    header = max(rows[:_LINES_SEARCHED], key=lambda row: len(_candidates(row.cells, named)))
    found = _candidates(header.cells, named)
    for key, heading in named.items():
        if key not in found:
            raise FileError(path, f"has no column {heading!r}, only {', '.join(header.cells)}", header.line)
    if "name" not in found:
        remedy = "call one `name`, or for an import give `name_column`"
        raise FileError(path, f"has no header with a name column; {remedy}", header.line)
    photo_columns = found.pop("image", [])
    for key, places in found.items():
        if len(places) > 1:
            raise FileError(path, f"two columns could be the {key}; rename one", header.line)
    body = [row for row in rows if row.line > header.line and not row.cells[0].startswith("```")]
    for row in body if suffix not in (".xlsx", ".xlsm") else ():
        if any(row.cells[len(header.cells) :]):
            raise FileError(path, 'more cells than the header; put "quotes" round one that holds a comma', row.line)
    return Table(path, header.cells, {key: places[0] for key, places in found.items()}, photo_columns, body)


def _rows_of_text(text: str, path: Path, named: Mapping[str, str]) -> list[Row]:
    """With the delimiter under which the most headings are recognised."""
    headers: list[tuple[list[str], str]] = [([], ",")]
    for line in text.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]:
        for delimiter in DELIMITERS:
            with suppress(FileError):
                headers += ((row.cells, delimiter) for row in csv_rows(line, path, delimiter))
    header, delimiter = max(headers, key=lambda pair: (len(_candidates(pair[0], named)), len(pair[0])))
    # In Open Food Facts' tab-separated export, quotes are plain text.
    return list(csv_rows(text, path, delimiter, quoted=delimiter != "\t" or not _is_open_food_facts(header)))


def _is_open_food_facts(header: Sequence[str]) -> bool:
    """Elsewhere, a `code` may as well be the shop's own number."""
    return {"code", "product_name"} <= set(header)


def _candidates(header: Sequence[str], named: Mapping[str, str]) -> dict[str, list[int]]:
    keys, found = list(map(column_key, header)), {}
    for key, ranks in _HEADINGS.items():
        ranks = (("code",), *ranks) if key == "barcode" and _is_open_food_facts(header) else ranks
        found[key] = next(filter(None, ([at for at, each in enumerate(keys) if each in rank] for rank in ranks)), [])
    found["image"] = [at for at, each in enumerate(keys) if _PHOTO_HEADING.fullmatch(each)]
    for key, heading in named.items():
        found[key] = [at for at, each in enumerate(keys) if each == column_key(heading)]
    return {key: places for key, places in found.items() if places}


def _barcode(cell: str) -> str:
    spelt = re.fullmatch(r"""="(\d+)"|'(\d+)|(\d+)\.0""", cell)  # how spreadsheets and pandas write digits
    return spelt[spelt.lastindex or 0] if spelt else cell


def rounding_fault(barcode: str) -> str | None:
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+|\d[.,]\d+E\d+", barcode, re.IGNORECASE):
        return f"a spreadsheet rounded the barcode to {barcode}; format the column as text, and retype it"
    return None
