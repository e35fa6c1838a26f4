"""Takes a shop's product export into a project."""

from retailkit.importing.product_import import ImportResult, import_products

__all__ = ["ImportResult", "import_products"]
