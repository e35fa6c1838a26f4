"""Takes a shop's product export into a project."""

from retailkit.importing.job import ImportResult, import_products

__all__ = ["ImportResult", "import_products"]
