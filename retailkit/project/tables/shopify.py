"""Shopify: the rows with one handle are a listing. Each has a variant, a further photo, or both."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from retailkit.project.tables.table import ProductRow, Table, photos_in

_HANDLE = ("handle", "urlhandle")


def is_shopify(table: Table) -> bool:
    return table.has(*_HANDLE) and table.has("title")


def shopify_products(table: Table, unassigned: list[str]) -> Iterator[ProductRow]:
    """Each variant is a product. Where there are several, a photo of the whole listing could show any of them, and goes
    to `unassigned`."""
    listings = defaultdict[str, list[ProductRow]](list)
    for row in table:
        listings[table.cell(row, *_HANDLE) or str(row.line)].append(row)
    for rows in listings.values():
        first, photos = (
            next((row for row in rows if row.name), rows[0]),
            [photo for row in rows for photo in row.photos],
        )
        variants = [row for row in rows if row.barcode or _options(table, row)] or [first]
        own = [photos_in(table.cell(row, "variantimage", "variantimageurl")) for row in variants]
        if len(variants) > 1:
            unassigned += (photo for photo in photos if not any(photo in listed for listed in own))
        for row, listed in zip(variants, own, strict=True):
            yield replace(
                row,
                name=" ".join([first.name, *_options(table, row)]) if len(variants) > 1 else first.name,
                category=first.category or table.cell(first, "type"),
                photos=tuple(listed if len(variants) > 1 else [*photos, *listed]),
            )


def _options(table: Table, row: ProductRow) -> list[str]:
    return [value for number in "123" if (value := " ".join(table.cell(row, f"option{number}value").split()))]
