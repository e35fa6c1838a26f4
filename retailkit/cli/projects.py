"""The commands that start, fill, show and rebuild a project."""

from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.options import AllowImportOption, WorkersOption, argument, option, out_option
from retailkit.cli.terminal import Command, as_command, say, table
from retailkit.errors import count


@as_command
def demo(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "A new or empty folder.")] = Path("retailkit-demo"),
    no_training: Annotated[bool, typer.Option("--no-training", help="Do not train a classifier.")] = False,
    inputs_only: Annotated[
        bool, typer.Option("--inputs-only", help="Only write the tutorial's product table, packshots and videos.")
    ] = False,
) -> None:
    """Run every stage on drawn products; needs no download."""
    from retailkit.pipeline import run_demo

    result = run_demo(folder, train=not no_training, inputs_only=inputs_only, say=say)
    if inputs_only:
        command.finish(result, [f"Wrote a product table, packshots and videos to {folder}."])
    command.finish(result, [f"The demo project is in {folder}. See {result.report}"], result.problems)


@as_command
def init(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "The project's folder. Existing files are kept.")] = Path(),
) -> None:
    """Start a project, in which commands need no paths."""
    from retailkit.data import Project

    root = Project.create(folder).root
    summary = [
        f"The project is in {root.resolve()}. There, `retailkit status` always names the next command.",
        f"Next: put clean photos in {root / 'source'}/<product>/, and list your cameras in retailkit.toml",
    ]
    command.finish({"folder": root}, summary)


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


@as_command
def status(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "A project, or a folder in one.")] = Path(),
) -> None:
    """Show what is there, what is outdated, and the next command."""
    from retailkit.pipeline import project_status

    result = project_status(folder)
    rows = []
    for part in result.parts:
        rows += [[part.name, part.holds], *([["", f"OUTDATED: {part.outdated}"]] if part.outdated else [])]
    lines = [table(["Part", "Holds"], rows, left=2), *(f"Note: {note}" for note in result.notes)]
    where = "" if result.folder.resolve() == Path.cwd().resolve() else f", in {result.folder}"
    command.finish(result, [*lines, *([f"Next{where}: {result.next}"] if result.next else [])], result.problems)


@as_command
def build(
    command: Command,
    folder: Annotated[Path, argument("[DIR]", "A project, or any folder with outputs.")] = Path(),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be made, and why.")] = False,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Also train outdated runs again, into new folders.")
    ] = False,
    allow_imports: AllowImportOption = None,
    workers: WorkersOption = None,
) -> None:
    """Make outdated outputs again, with their recorded settings."""
    from retailkit.pipeline import build_project

    result = build_project(
        folder,
        dry_run=dry_run,
        retrain=retrain,
        allow_imports=allow_imports or (),
        workers=workers,
        progress=command.progress,
    )
    lines = [f"Note: {note}" for note in result.notes]
    lines += [f"{step.action.capitalize()} {step.name}: {step.reason}" for step in result.steps]
    lines += [f"The run is in {step.output}" for step in result.steps if step.action == "retrained"]
    command.finish(
        result, lines if result.steps or result.problems else [*lines, "Everything is up to date."], result.problems
    )
