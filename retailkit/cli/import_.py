from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.options import argument, option, out_option
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import count

_PROBLEMS_LISTED = 50


@as_command
def import_(
    command: Command,
    table: Annotated[Path, argument("TABLE", "A CSV or XLSX export: Shopify, WooCommerce, Open Food Facts or plain.")],
    out: Annotated[Path | None, out_option("PROJECT", "The project to fill or make. [default: this one]")] = None,
    images: Annotated[
        Path | None, option("DIR", "Where the photos' paths start. [default: the table's folder]")
    ] = None,
    download: Annotated[bool, typer.Option("--download", help="Fetch the photos that are given by address.")] = False,
    max_mb: Annotated[float, option("MB", "The size limit of one download.")] = 20,
    name_column: Annotated[str | None, option("HEADING", "The column of names, if it has an unusual heading.")] = None,
    barcode_column: Annotated[str | None, option("HEADING", "The column of barcodes.")] = None,
    category_column: Annotated[str | None, option("HEADING", "The column of categories.")] = None,
    image_column: Annotated[str | None, option("HEADING", "The column of photos.")] = None,
    sheet: Annotated[str | None, option("NAME", "The workbook's sheet. [default: the one at which it opens]")] = None,
    encoding: Annotated[str | None, option("NAME", "For a CSV file that is not Unicode, e.g. cp1252.")] = None,
) -> None:
    """Fill products.csv and source/ from a shop's product export."""
    from retailkit.importing import import_products

    result = import_products(
        table,
        project_path(out, "", "a project's folder with -o"),
        images=images,
        download=download,
        max_mb=max_mb,
        name_column=name_column,
        barcode_column=barcode_column,
        category_column=category_column,
        image_column=image_column,
        sheet=sheet,
        encoding=encoding,
        progress=command.progress,
    )
    done = (
        f"Added {count(result.added, 'product')} and {count(result.photos, 'photo')}, and updated {result.updated:,}. "
        f"The project has {count(result.products, 'product')}."
    )
    command.finish(result, [*(f"Note: {note}" for note in result.notes), done], result.problems, _PROBLEMS_LISTED)
