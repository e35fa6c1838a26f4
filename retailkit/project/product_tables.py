"""Reads product tables, plain or as shop systems export them, as rows of one shape."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.files import read_text
from retailkit._core.paths import clean_name, name_key
from retailkit._core.tables import HEADER_LINES, Row, column_key, csv_rows, find_separator, from_text_cell, xlsx_rows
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
_SHOPIFY_HANDLE = ("handle", "urlhandle")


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


class ProductTable:
    """A CSV or XLSX file. Titles above its header are passed over.

    `named` has the user's headings for the "name", "barcode", "category" or "image".

    Attributes:
        columns: The place of the "name", "barcode", "category" and "folder" that there are.
        products: A row for each product, and any further ones with more photos.
        unassigned: The photos that could show any of a listing's variants.
    """

    def __init__(
        self,
        path: Path,
        named: Mapping[str, str] = {},
        sheet: str | None = None,
        encoding: str | None = None,
        remedy: str = 'save it as "CSV UTF-8"',
    ) -> None:
        self.path = path
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise FileError(path, "is a kind of spreadsheet that is not read; save it as XLSX or CSV")
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        rows = xlsx_rows(path, sheet) if is_workbook else _text_rows(read_text(path, encoding, remedy), path, named)
        header = max(rows[:HEADER_LINES], key=lambda row: len(_find_columns(row.cells, named)), default=Row(0, []))
        found = _require_columns(header, named, path) if rows else {}
        self.photo_columns = found.pop("image", [])
        self.columns = {role: places[0] for role, places in found.items()}
        self._header = header.cells
        self._places = {column_key(heading): place for place, heading in reversed(list(enumerate(header.cells)))}
        self._rows = [row for row in rows if row.line > header.line and not row.cells[0].startswith("```")]
        for row in () if is_workbook else self._rows:
            if any(row.cells[len(header.cells) :]):
                raise FileError(path, 'more cells than the header; put "quotes" round one that holds a comma', row.line)
        self.unassigned: list[str] = []
        self._shop_system = _shop_system(self)
        plain = [self._product(row) for row in self._rows]
        self.products = list(self._shop_system(self, plain)) if self._shop_system else plain

    def has(self, *keys: str) -> bool:
        return any(key in self._places for key in keys)

    def cell(self, row: ProductRow, *keys: str) -> str:
        """The cell under the first of these headings that the table has."""
        return Row(row.line, row.cells).cell(next((self._places[key] for key in keys if key in self._places), None))

    def further_columns(self) -> dict[str, list[str]]:
        """The user's own columns of a plain table, by heading."""
        headings = {} if self._shop_system else dict(enumerate(self._header))
        places = (place for place, heading in headings.items() if heading and place not in self.columns.values())
        return {headings[place]: [row.cell(place) for row in self._rows] for place in places}

    def _product(self, row: Row) -> ProductRow:
        name, barcode, category, folder = (
            from_text_cell(clean_name(row.cell(self.columns.get(role)))) for role in _HEADINGS
        )
        barcode = re.sub(r"""^(?:="(\d+)"|'(\d+)|(\d+)\.0)$""", r"\1\2\3", barcode)  # from spreadsheets and pandas
        photos = tuple(photo for place in self.photo_columns for photo in _photos_in(row.cell(place)))
        return ProductRow(row.line, name, barcode, category, folder, photos, row.cells)


def _text_rows(text: str, path: Path, named: Mapping[str, str]) -> list[Row]:
    separator = find_separator(text, lambda cells: (len(_find_columns(cells, named)), len(cells)))
    # In Open Food Facts' tab-separated export, quotes are plain text.
    first_lines = text.split("\n", HEADER_LINES)[:HEADER_LINES]
    is_quoted = not any(_is_open_food_facts(line.split("\t")) for line in first_lines)
    return list(csv_rows(text, path, separator, quoted=is_quoted))


def _find_columns(header: Sequence[str], named: Mapping[str, str]) -> dict[str, list[int]]:
    """The places that each role could have."""
    keys = [column_key(heading) for heading in header]
    found = {"image": [place for place, key in enumerate(keys) if _PHOTO_HEADING.fullmatch(key)]}
    headings = _HEADINGS | {role: ((column_key(heading),),) for role, heading in named.items()}
    if _is_open_food_facts(header) and "barcode" not in named:
        headings["barcode"] = (("code",),)
    for role, ranks in headings.items():
        by_rank = ([place for place, key in enumerate(keys) if key in rank] for rank in ranks)
        found[role] = next(filter(None, by_rank), [])
    return {role: places for role, places in found.items() if places}


def _require_columns(header: Row, named: Mapping[str, str], path: Path) -> dict[str, list[int]]:
    found = _find_columns(header.cells, named)
    for role, heading in named.items():
        if role not in found:
            raise FileError(path, f"has no column {heading!r}, only {', '.join(header.cells)}", header.line)
    if "name" not in found:
        remedy = "call one `name`, or for an import give `name_column`"
        raise FileError(path, f"has no header with a name column; {remedy}", header.line)
    for role, places in found.items():
        if len(places) > 1 and role != "image":
            raise FileError(path, f"two columns could be the {role}; rename one", header.line)
    return found


def _photos_in(cell: str) -> list[str]:
    return list(filter(None, _BETWEEN_PHOTOS.split(cell)))


def _is_open_food_facts(header: Sequence[str]) -> bool:
    """Elsewhere, a `code` may as well be the shop's own number."""
    return {"code", "product_name"} <= set(header)


def _shop_system(table: ProductTable) -> Callable[[ProductTable, Sequence[ProductRow]], Iterator[ProductRow]] | None:
    """What makes products of the rows, for a shop system with rules of its own."""
    if table.has(*_SHOPIFY_HANDLE) and table.has("title"):
        return _shopify_products
    if table.has("type") and table.has("sku") and table.has("parent", "published"):
        return _woocommerce_products
    return None


def _shopify_products(table: ProductTable, rows: Sequence[ProductRow]) -> Iterator[ProductRow]:
    """The rows with one handle are a listing. Each has a variant, which is a product, or a further photo, or both."""

    def options(row: ProductRow) -> list[str]:
        return " ".join(table.cell(row, f"option{number}value") for number in "123").split()

    listings = defaultdict[str, list[ProductRow]](list)
    for row in rows:
        listings[name_key(table.cell(row, *_SHOPIFY_HANDLE)) or str(row.line)].append(row)
    for handle, listing in listings.items():
        first = next((row for row in listing if row.name), listing[0])
        if not first.name and options(first):
            raise FileError(table.path, f"no row with the handle {handle!r} has a title; correct either", first.line)
        photos = [photo for row in listing for photo in row.photos]
        variants = [row for row in listing if row.barcode or options(row)] or [first]
        own = [_photos_in(table.cell(row, "variantimage", "variantimageurl")) for row in variants]
        category = first.category or table.cell(first, "type")
        if len(variants) == 1:
            yield replace(variants[0], name=first.name, category=category, photos=(*photos, *own[0]))
            continue
        table.unassigned += (photo for photo in photos if not any(photo in listed for listed in own))
        for row, listed in zip(variants, own, strict=True):
            yield replace(row, name=" ".join([first.name, *options(row)]), category=category, photos=tuple(listed))


def _woocommerce_products(table: ProductTable, rows: Sequence[ProductRow]) -> Iterator[ProductRow]:
    """A variable product is only the parent of its variations, which have rows of their own."""
    variations = defaultdict[str, list[ProductRow]](list)
    for row in rows:
        if table.cell(row, "parent"):
            variations[table.cell(row, "parent")].append(row)
    products = {row.line: row for row in rows if table.cell(row, "type") != "grouped"}
    for row in rows:
        children = variations[f"id:{table.cell(row, 'id')}"] + variations[table.cell(row, "sku")]
        if len(children) > 1:
            table.unassigned += (photo for photo in row.photos if not any(photo in each.photos for each in children))
        for child in children:
            products.pop(row.line, None)
            photos = child.photos + row.photos if len(children) == 1 else child.photos
            category = child.category or row.category
            products[child.line] = replace(child, name=child.name or row.name, category=category, photos=photos)
    yield from products.values()
