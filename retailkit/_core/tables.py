"""Reads tables, from CSV or XLSX, as rows of text."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from retailkit._core.files import read_bytes
from retailkit._core.types import StrPath
from retailkit.errors import FileError

DELIMITERS = ",;\t|"
_LONGEST_CELL = 2**30  # a shop's product descriptions pass the csv module's own limit


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def csv_rows(text: str, path: StrPath, delimiter: str | None = None, *, quoted: bool = True) -> Iterator[Row]:
    """The rows that are not empty. The default `delimiter` is the one that is commonest in the first lines."""
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter or max(DELIMITERS, key=text[:1000].count),
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, f"is not valid CSV ({error}); check its quotes", line) from error


def xlsx_rows(path: StrPath, sheet: str | None) -> list[Row]:
    """The rows that are not empty, of the sheet named or else of the one at which the workbook opens."""
    import openpyxl

    data = read_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            if sheet is not None and sheet not in book.sheetnames:
                raise FileError(path, f"has no sheet {sheet!r}, only {', '.join(book.sheetnames)}")
            chosen: Any = book[sheet] if sheet else book.active
            chosen.reset_dimensions()  # some programs state them wrongly
            rows = [Row(line, list(map(_as_shown, cells))) for line, cells in enumerate(chosen.iter_rows(), 1)]
    except FileError:
        raise
    except Exception as error:  # openpyxl raises many kinds on damaged data
        raise FileError(path, f"cannot be read as a workbook ({error}); save it again as XLSX or CSV") from error
    return [row for row in rows if any(row.cells)]


def _as_shown(cell: Any) -> str:
    """A whole number has all its digits, and the leading zeros that a format such as 0000000000000 gives it."""
    if isinstance(cell.value, int | float) and cell.value % 1 == 0:
        return f"{cell.value:.0f}".zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if cell.value is None else str(cell.value).strip()


def column_key(heading: str) -> str:
    """Equal for `Product name`, `product_name` and `PRODUCT-NAME`."""
    return re.sub(r"[\W_]", "", heading).lower()


def find_column(header: Sequence[str], keys: Iterable[str]) -> int | None:
    """The place of the first of `keys` that the header has."""
    found = list(map(column_key, header))
    return next((found.index(key) for key in keys if key in found), None)


def as_text_cell(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula. `from_text_cell` undoes it."""
    return re.sub(r"^(?='*[-=+@])", "'", text)


def from_text_cell(cell: str) -> str:
    return re.sub(r"^'(?='*[-=+@])", "", cell)
