"""Reads tables, from CSV or XLSX, as rows of text."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from retailkit._core.files import read_bytes
from retailkit._core.types import StrPath
from retailkit.errors import FileError

HEADER_LINES = 20  # within which the header must come, below any titles
_SEPARATORS = "\t;,|"  # in order of preference, since cells hold commas more often than tabs or semicolons
_SNIFFED_CHARACTERS = 1000  # of a line; the sniffer's time grows with their square

csv.field_size_limit(2**30)  # a shop's product descriptions pass the module's own limit


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def find_separator(text: str, rank: Callable[[list[str]], Any] = len) -> str:
    """That of the header: of the first lines, the one whose cells `rank` highest.

    Only single lines are sniffed, since titles, short rows and long descriptions mislead the sniffer.
    """
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    ranked = []
    for line in text.split("\n", HEADER_LINES)[:HEADER_LINES]:
        separator = ","
        with suppress(csv.Error):  # a line of one cell
            separator = sniffer.sniff(line[:_SNIFFED_CHARACTERS], _SEPARATORS).delimiter
        ranked.append((rank(next(csv.reader([line], delimiter=separator, skipinitialspace=True))), separator))
    return max(ranked, key=lambda pair: pair[0])[1]


def csv_rows(text: str, path: StrPath, separator: str | None = None, *, quoted: bool = True) -> Iterator[Row]:
    """The rows that are not empty."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator or find_separator(text),
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield Row(line, stripped)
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
