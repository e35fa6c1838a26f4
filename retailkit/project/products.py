"""`products.csv`: as typed, as a spreadsheet saves it, or as a shop exports it."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.paths import folder_name, name_key
from retailkit._core.tables import as_text_cell
from retailkit.errors import FileError
from retailkit.project.tables.shopify import is_shopify, shopify_products
from retailkit.project.tables.table import ProductRow, Table, read_table, rounding_fault
from retailkit.project.tables.woocommerce import is_woocommerce, woocommerce_products

PRODUCTS_FILE = "products.csv"
HEADER = "name,barcode\n"
_SHOP_SYSTEMS = (is_shopify, shopify_products), (is_woocommerce, woocommerce_products)
_LONGEST_FOLDER_BYTES = 160


@dataclass(frozen=True)
class Product:
    """A product's id is its place in the list. A barcode is text, so it keeps its leading zeros.

    `folder` is given where the class cannot go by the name: two products share that, or it has changed.
    """

    name: str
    barcode: str = ""
    category: str = ""
    folder: str = ""

    @property
    def own_name(self) -> str:
        """A name that no other product has."""
        return self.folder or self.name

    @property
    def label(self) -> str:
        """The name of its class, and so of its folders."""
        return folder_name(self.own_name)


def barcode_key(barcode: str) -> str:
    """Scanners and spreadsheets add and drop leading zeros (UPC-A and EAN-13)."""
    return barcode.lstrip("0")


def caseless(name: str) -> str:
    return name_key(name).casefold()


def is_plain(table: Table) -> bool:
    return not any(recognises(table) for recognises, _ in _SHOP_SYSTEMS)


def product_rows(table: Table, unassigned: list[str]) -> Iterator[ProductRow]:
    """`unassigned` gets the photos that could be of several products."""
    return next((read(table, unassigned) for recognises, read in _SHOP_SYSTEMS if recognises(table)), iter(table))


def read_products(path: Path) -> tuple[Product, ...]:
    products, taken = list[Product](), set[str]()
    names, barcodes = dict[str, ProductRow](), dict[str, int]()
    for row in product_rows(read_table(path), []):
        namesake = names.setdefault(caseless(row.folder or row.name), row)
        if cause := rounding_fault(row.barcode):
            raise FileError(path, cause, row.line)
        if not row.name:
            raise FileError(path, "the product has no name; give it one", row.line)
        if namesake is not row and not (barcode_key(row.barcode) and barcode_key(namesake.barcode)):
            raise FileError(
                path, f"the same name as on line {namesake.line}; list each once, or give both a barcode", row.line
            )
        if (key := barcode_key(row.barcode)) and (first := barcodes.setdefault(key, row.line)) != row.line:
            raise FileError(path, f"the same barcode as on line {first}; list each once", row.line)
        products.append(with_free_label(Product(row.name, row.barcode, row.category, row.folder), taken))
    return tuple(products)


def with_free_label(product: Product, taken: set[str]) -> Product:
    """A later product of the same name has its barcode in its label. The label is added to `taken`."""
    while caseless(product.label) in taken:
        product = replace(product, folder=f"{product.own_name} ({product.barcode or len(taken)})")
    taken.add(caseless(product.label))
    return product


def with_short_label(product: Product) -> Product:
    """Shops' names can be longer than a folder's may be."""
    name = product.name[:_LONGEST_FOLDER_BYTES]
    while len(folder_name(name).encode()) > _LONGEST_FOLDER_BYTES:
        name = name[:-1].rstrip()
    return product if name == product.name else replace(product, folder=name.rstrip())


def products_csv(products: Sequence[Product], further: Mapping[str, Sequence[str]]) -> bytes:
    """`further` has the user's own columns, for the first products. The byte-order mark is for Excel."""
    columns: dict[str, Iterable[str]] = {
        key: [as_text_cell(getattr(product, key)) for product in products] for key in ("name", "barcode", "category")
    }
    if any(product.folder for product in products):
        columns["class folder"] = [as_text_cell(product.folder) for product in products]
    columns |= {key: [*cells, *[""] * (len(products) - len(cells))] for key, cells in further.items()}
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "replace")
