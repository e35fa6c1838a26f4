"""`products.csv`, as typed or as a spreadsheet saves it."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from retailkit.errors import FileError
from retailkit.files import read_text
from retailkit.store.paths import clean_name, name_key

HEADER = "name,barcode\n"
_COLUMNS = {"name": "name", "product": "name", "productname": "name", "barcode": "barcode", "ean": "barcode"}


@dataclass(frozen=True)
class Product:
    """A product's id is its place in the list. A barcode is text, so it keeps its leading zeros."""

    name: str
    barcode: str = ""


def read_products(path: Path) -> tuple[Product, ...]:
    text = read_text(path, remedy='save it as "CSV UTF-8"')
    if not text.strip():
        return ()
    delimiter, header_line, columns = _find_header(text, path)
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    products: list[Product] = []
    first_line: dict[tuple[str, str], int] = {}
    try:
        for row in rows:
            cells = [clean_name(cell) for cell in row]
            if rows.line_num <= header_line or not any(cells) or cells[0].startswith("```"):
                continue
            if any(cells[len(columns) :]):
                raise FileError(path, f'more cells than the header; put "quotes" round a {delimiter!r}', rows.line_num)
            named = dict(zip(columns, cells, strict=False))
            product = Product(named.get("name", ""), _barcode(named.get("barcode", ""), path, rows.line_num))
            if not product.name:
                raise FileError(path, "the product has no name; give it one", rows.line_num)
            for key in ("name", name_key(product.name).casefold()), ("barcode", product.barcode.lstrip("0")):
                if key[1] and (first := first_line.setdefault(key, rows.line_num)) != rows.line_num:
                    raise FileError(path, f"the same {key[0]} as on line {first}; list each once", rows.line_num)
            products.append(product)
    except csv.Error as error:
        raise FileError(path, f"is not valid CSV ({error}); check its quotes", rows.line_num) from error
    return tuple(products)


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line number and its columns. Title rows above it are passed over."""
    found = []
    for number, line in enumerate(text.split("\n", 20)[:20], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            columns = [_COLUMNS.get(re.sub(r"[\s_-]", "", cell).lower(), "") for cell in cells]
            if "name" in columns:
                found.append((delimiter, number, columns))
    if not found:
        raise FileError(path, f"has no header with a name column; start it with the line {HEADER.strip()}", 1)
    delimiter, number, columns = max(found, key=lambda header: len(set(header[2]) - {""}))
    for column in "name", "barcode":
        if columns.count(column) > 1:
            raise FileError(path, f"two columns could be the {column}; rename one", number)
    return delimiter, number, columns


def _barcode(cell: str, path: Path, line: int) -> str:
    if re.fullmatch(r"\d[.,]\d+E\+\d+", cell, re.IGNORECASE):
        raise FileError(
            path, f"a spreadsheet rounded the barcode to {cell}; format the column as text, retype it", line
        )
    spelt = re.fullmatch(r"""="(\d+)"|'(\d+)|(\d+)\.0""", cell)  # how spreadsheets and pandas write digits
    return spelt[spelt.lastindex or 0] if spelt else cell
