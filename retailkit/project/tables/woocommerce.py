"""WooCommerce: a variable product is only the parent of its variations, which have rows of their own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from retailkit.project.tables.table import ProductRow, Table


def is_woocommerce(table: Table) -> bool:
    return table.has("type") and table.has("sku") and table.has("parent", "published")


def woocommerce_products(table: Table, unassigned: list[str]) -> Iterator[ProductRow]:
    """Where a parent has several variations, its photos could show any of them, and go to `unassigned`."""
    rows, variations = list(table), defaultdict[str, list[ProductRow]](list)
    for row in rows:
        if parent := table.cell(row, "parent"):
            variations[parent].append(row)
    products = {row.line: row for row in rows if table.cell(row, "type") != "grouped"}
    for row in rows:
        if children := variations[f"id:{table.cell(row, 'id')}"] + variations[table.cell(row, "sku")]:
            products.pop(row.line, None)
            inherited = row.photos if len(children) == 1 else ()
            unassigned += (p for p in row.photos if not inherited and not any(p in each.photos for each in children))
            for child in children:
                photos, category = child.photos + inherited, child.category or row.category
                products[child.line] = replace(child, name=child.name or row.name, category=category, photos=photos)
    yield from products.values()
