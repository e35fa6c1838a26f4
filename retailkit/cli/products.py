"""`retailkit products`: lists a project's products, and renames, retires, restores and merges them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, table
from retailkit.errors import count, first_few

if TYPE_CHECKING:
    from retailkit.pipeline import ProductChange

_PROJECT = cli.option(
    "--project DIR", "The project. [default: this one]", cli.PATH, name="folder", default=".", show_default=False
)
_PRODUCTS = cli.argument("products", "PRODUCT...", "Names, former names or barcodes.", str, nargs=-1)


@cli.command("list", "")
@_PROJECT
def list_(terminal: Terminal, folder: Path) -> None:
    """Show each product's id, what it has, and what it lacks. This is the default."""
    result = rk.pipeline.list_products(folder)
    rows = []
    for each in result.products:
        remarks = [f"lacks {', '.join(each.lacks)}"] if each.lacks else []
        remarks += ["retired"] if each.state == "retired" else []
        remarks += [f"merged into {each.merged_into}"] if each.merged_into else []
        remarks += [f"formerly {first_few(each.formerly)}"] if each.formerly else []
        counts = ["", "", ""] if each.merged_into else [f"{n:,}" for n in (each.photos, each.crops, each.takes)]
        rows.append(["" if each.id is None else each.id, each.label, each.barcode, *counts, "; ".join(remarks)])
    heads = ["Id", "Product", "Barcode", "Photos", "Crops", "Takes", ""]
    none = "The project has no products; list them in products.csv, or run `retailkit import`."
    terminal.finish(result, table(heads, rows, left=len(heads)) if rows else none)


@cli.command("rename", 'cola "Cola 330 ml"')
@cli.argument("product", "PRODUCT", "Its name, a former name or its barcode.", str)
@cli.argument("name", "NAME", "The new name.", str)
@_PROJECT
def rename(terminal: Terminal, product: str, name: str, folder: Path) -> None:
    """Give a product another name. It keeps its id."""
    result = rk.pipeline.rename_product(product, name, folder)
    _finish(terminal, result, f"Renamed {product} to {result.products[0].name}.")


@cli.command("retire", '7310865004703 "Oat milk"')
@_PRODUCTS
@_PROJECT
def retire(terminal: Terminal, products: Sequence[str], folder: Path) -> None:
    """Leave products out of every output. Their images stay."""
    result = rk.pipeline.retire_products(products, folder)
    _finish(terminal, result, f"Retired {_names(result)}.")


@cli.command("restore", '"Oat milk"')
@_PRODUCTS
@_PROJECT
def restore(terminal: Terminal, products: Sequence[str], folder: Path) -> None:
    """Bring back products that were retired or merged."""
    result = rk.pipeline.restore_products(products, folder)
    _finish(terminal, result, f"Restored {_names(result)}.")


@cli.command("merge", '"Coke can" --into "Cola 330 ml"')
@_PRODUCTS
@cli.option("--into PRODUCT", "The product that stays.", required=True)
@_PROJECT
def merge(terminal: Terminal, products: Sequence[str], into: str, folder: Path) -> None:
    """Count the images of some products as those of another."""
    result = rk.pipeline.merge_products(products, into, folder)
    _finish(terminal, result, f"Merged {_names(result)} into {result.products[0].merged_into}.")


def _names(result: "ProductChange") -> str:
    return first_few([product.name for product in result.products])


def _finish(terminal: Terminal, result: "ProductChange", done: str) -> NoReturn:
    moved = sum(new not in (None, old) for old, new in enumerate(result.id_map))
    ids = f"{count(moved, 'class id')} changed" if moved else "no other id changed"
    summary = f"{done} The project has {count(len(result.classes), 'class')}, and {ids}."
    terminal.finish(result, summary, "Next: retailkit build")


class _ListingByDefault(cli.CommandGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_only_options = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if has_only_options else args)


group = _ListingByDefault(
    "products", [list_, rename, retire, restore, merge], help="List, rename, retire, restore and merge the products."
)
