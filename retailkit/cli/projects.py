"""The commands that start, fill, show and rebuild a project."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, table
from retailkit.errors import RetailkitError, count


@cli.command("demo", "", "samples --inputs-only")
@cli.argument("folder", "[DIR]", "A new or empty folder. [default: retailkit-demo]", default="retailkit-demo")
@cli.flag("--no-training", help="Do not train a classifier.")
@cli.flag("--inputs-only", help="Only write the tutorial's product table, packshots and videos.")
def demo(terminal: Terminal, folder: Path, no_training: bool, inputs_only: bool) -> None:
    """Run every stage on drawn products; needs no download."""
    result = rk.pipeline.run_demo(folder, train=not no_training, inputs_only=inputs_only)
    if inputs_only:
        terminal.finish(result, f"Wrote a product table, packshots and videos to {folder}.")
    terminal.finish(result, f"The demo project is in {folder}. See {result.report}")


@cli.command("init", "shop")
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


@cli.command(
    "import",
    "products_export.csv --dry-run",
    "products_export.csv -o shop --download",
    "range.xlsx --images photos --column name=Artikel",
)
@cli.argument("export", "TABLE", "A shop system's export or a plain table: CSV, XLSX, an XML feed or JSON Lines.")
@cli.out_option("PROJECT", "The project to fill or make. [default: this one]")
@cli.flag("--dry-run", help="Only show each role's column, and the first products.")
@cli.repeated(
    "--column ROLE=NAME",
    "The column of a role: identity, name, variant, parent, barcode, images or category. May be repeated.",
    name="columns",
)
@cli.option("--images DIR", "Where the photos' paths start. [default: the table's folder]", cli.PATH)
@cli.flag("--download", help="Fetch the photos that are given by address.")
@cli.option("--max-mb MB", "The size limit of one download.", float, default=20)
@cli.option("--name-column NAME", "Short for --column name=NAME.")
@cli.option("--barcode-column NAME", "Short for --column barcode=NAME.")
@cli.option("--category-column NAME", "Short for --column category=NAME.")
@cli.option("--image-column NAME", "Short for --column images=NAME.")
@cli.option("--sheet NAME", "The workbook's sheet. [default: the one at which it opens]")
@cli.option("--encoding NAME", "For a CSV file that is not Unicode, e.g. cp1252.")
def import_(
    terminal: Terminal, export: Path, out: Path | None, dry_run: bool, columns: Sequence[str], **options: Any
) -> None:
    """Fill products.csv and source/ from a shop's product export."""
    project = cli.in_project(out, "") if dry_run else cli.project_path(out, "", "a project's folder with -o")
    result = rk.import_products(
        export, project, columns=_headings_by_role(columns), dry_run=dry_run, progress=terminal.progress, **options
    )
    added = count(result.added, "product")
    if dry_run:
        roles = [[role, ", ".join(headings)] for role, headings in result.columns.items()]
        first = [[row.label, row.barcode, row.category, len(row.photos)] for row in result.first_products]
        summary = [
            f"Read as a {'plain table' if result.system == 'plain' else f'table from {result.system}'}.\n",
            table(["Role", "Column"], roles, left=2) + "\n",
            table(["Product", "Barcode", "Category", "Photos"], first, left=3) + "\n",
            f"It would add {added} and update {result.updated:,}. The table gives {count(result.photos, 'photo')}.",
        ]
    else:
        done = f"Added {added} and {count(result.photos, 'photo')}, and updated {result.updated:,}."
        summary = [f"{done} The project has {count(result.products, 'product')}."]
    terminal.finish(result, *summary, most_problems=50)


def _headings_by_role(pairs: Sequence[str]) -> dict[str, list[str]]:
    headings: dict[str, list[str]] = {}
    for pair in pairs:
        role, equals, heading = pair.partition("=")
        if not equals:
            raise RetailkitError(f"--column takes ROLE=NAME, such as name=Artikel, not {pair!r}")
        headings.setdefault(role.strip(), []).append(heading.strip())
    return headings


@cli.command("status", "")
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


@cli.command("build", "--dry-run", "", "--retrain")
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
