"""Merges the rows of a table into a list of products, whose ids and labels stay as they are."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from retailkit.project.products import Product, barcode_key, caseless, with_free_label, with_short_label
from retailkit.project.tables.table import ProductRow, rounding_fault

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


class ProductList:
    """A barcode identifies a product. Without one, its name does."""

    def __init__(self, products: Sequence[Product]) -> None:
        self.products = list(products)
        self._labels = {caseless(product.label) for product in products}
        self._by_barcode = {key: at for at, product in enumerate(products) if (key := barcode_key(product.barcode))}
        self._by_name = defaultdict[str, set[int]](set)
        self._named_on: dict[int, ProductRow] = {}
        for index, product in enumerate(products):
            self._by_name[caseless(product.name)].add(index)

    def merge(self, row: ProductRow) -> Product:
        """Add or update a row's product. Raises ValueError for a row that cannot be used."""
        if cause := rounding_fault(row.barcode):
            raise ValueError(cause)
        if _is_total(row):
            raise ValueError("looks like a row of totals; remove it, or give the product its barcode")
        if not row.name and not barcode_key(row.barcode):
            raise ValueError("has neither a name nor a barcode; repeat its product's")
        if (index := self._find(row)) is None:
            index, product = len(self.products), Product(row.name or row.barcode, row.barcode, folder=row.folder)
            self.products.append(with_free_label(product if row.folder else with_short_label(product), self._labels))
        first = self._named_on.setdefault(index, row) if row.name else row
        if caseless(first.name) != caseless(row.name):
            raise ValueError(f"its barcode is that of {first.name!r}, on line {first.line}; correct one of them")
        self._update(index, replace(row, name=first.name))
        return self.products[index]

    def _find(self, row: ProductRow) -> int | None:
        namesakes = sorted(self._by_name[caseless(row.name)])
        if key := barcode_key(row.barcode):
            uncoded = (index for index in namesakes if not barcode_key(self.products[index].barcode))
            return self._by_barcode.get(key, next(uncoded, None))
        if len(namesakes) > 1:
            raise ValueError(f"{len(namesakes)} products are called {row.name!r}; give this row its barcode")
        return next(iter(namesakes), None)

    def _update(self, index: int, row: ProductRow) -> None:
        """An empty cell changes nothing, and a renamed product keeps its folders."""
        old = self.products[index]
        name = row.name or old.name
        barcode = max(old.barcode, row.barcode, key=len)  # the spelling that has kept its zeros
        folder = "" if name == old.own_name else old.own_name
        self.products[index] = Product(name, barcode, row.category or old.category, folder)
        self._by_name[caseless(old.name)].discard(index)
        self._by_name[caseless(name)].add(index)
        if key := barcode_key(barcode):
            self._by_barcode[key] = index


def _is_total(row: ProductRow) -> bool:
    """Some products are called Total, but they have a barcode or a photo."""
    has_barcode = row.barcode.isdecimal() and len(row.barcode) >= 8
    return not has_barcode and not row.photos and any(map(_TOTAL.fullmatch, (row.name, row.barcode, *row.cells[:1])))
