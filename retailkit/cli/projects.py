"""The commands that start, fill, show and rebuild a project."""

from pathlib import Path
from typing import Any

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, table
from retailkit.errors import count


@cli.command("demo")
@cli.argument("folder", "[DIR]", "A new or empty folder. [default: retailkit-demo]", default="retailkit-demo")
@cli.flag("--no-training", help="Do not train a classifier.")
@cli.flag("--inputs-only", help="Only write the tutorial's product table, packshots and videos.")
def demo(terminal: Terminal, folder: Path, no_training: bool, inputs_only: bool) -> None:
    """Run every stage on drawn products; needs no download."""
    result = rk.pipeline.run_demo(folder, train=not no_training, inputs_only=inputs_only)
    if inputs_only:
        terminal.finish(result, f"Wrote a product table, packshots and videos to {folder}.")
    terminal.finish(result, f"The demo project is in {folder}. See {result.report}")


@cli.command("init")
@cli.argument("folder", "[DIR]", "The project's folder. Existing files are kept. [default: here]", default=".")
def init(terminal: Terminal, folder: Path) -> None:
    """Start a project, in which commands need no paths."""
    root = rk.Project.create(folder).root
    terminal.finish(
        rk.Result(),
        f"The project is in {root.resolve()}. There, `retailkit status` always names the next command.",
        f"Next: put clean photos in {root / 'source'}/<product>/, and list your cameras in retailkit.toml",
        fields={"folder": root},
    )


@cli.command("import")
@cli.argument("table", "TABLE", "A CSV or XLSX export: Shopify, WooCommerce, Open Food Facts or plain.")
@cli.out_option("PROJECT", "The project to fill or make. [default: this one]")
@cli.option("--images DIR", "Where the photos' paths start. [default: the table's folder]", cli.PATH)
@cli.flag("--download", help="Fetch the photos that are given by address.")
@cli.option("--max-mb MB", "The size limit of one download.", float, default=20)
@cli.option("--name-column HEADING", "The column of names, if it has an unusual heading.")
@cli.option("--barcode-column HEADING", "The column of barcodes.")
@cli.option("--category-column HEADING", "The column of categories.")
@cli.option("--image-column HEADING", "The column of photos.")
@cli.option("--sheet NAME", "The workbook's sheet. [default: the one at which it opens]")
@cli.option("--encoding NAME", "For a CSV file that is not Unicode, e.g. cp1252.")
def import_(terminal: Terminal, table: Path, out: Path | None, **options: Any) -> None:
    """Fill products.csv and source/ from a shop's product export."""
    project = cli.project_path(out, "", "a project's folder with -o")
    result = rk.import_products(table, project, progress=terminal.progress, **options)
    added = f"Added {count(result.added, 'product')} and {count(result.photos, 'photo')}"
    done = f"{added}, and updated {result.updated:,}. The project has {count(result.products, 'product')}."
    terminal.finish(result, done, most_problems=50)


@cli.command("status")
@cli.argument("folder", "[DIR]", "A project, or a folder in one. [default: here]", default=".")
def status(terminal: Terminal, folder: Path) -> None:
    """Show what is there, what is outdated, and the next command."""
    result = rk.project_status(folder)
    rows = []
    for part in result.parts:
        rows.append([part.name, part.holds])
        if part.outdated:
            rows.append(["", f"OUTDATED: {part.outdated}"])
    where = "" if result.folder.resolve() == Path.cwd().resolve() else f", in {result.folder}"
    next_step = f"Next{where}: {result.next}" if result.next else None
    terminal.finish(result, table(["Part", "Holds"], rows, left=2), next_step)


@cli.command("build")
@cli.argument("folder", "[DIR]", "A project, or any folder with outputs. [default: here]", default=".")
@cli.flag("--dry-run", help="Only show what would be made, and why.")
@cli.flag("--retrain", help="Also train outdated runs again, into new folders.")
@cli.ALLOW_IMPORT
@cli.WORKERS
def build(terminal: Terminal, folder: Path, **options: Any) -> None:
    """Make outdated outputs again, with their recorded settings."""
    result = rk.build_project(folder, progress=terminal.progress, **options)
    lines = [f"{step.action.capitalize()} {step.name}: {step.reason}" for step in result.steps]
    lines += [f"The run is in {step.output}" for step in result.steps if step.action == "retrained"]
    terminal.finish(result, *lines, None if result.steps or result.problems else "Everything is up to date.")
