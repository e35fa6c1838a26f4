"""Imports a product table: the products into `products.csv`, and their photos into `source/`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.paths import free_name, shown_name
from retailkit._core.types import Progress, StrPath
from retailkit._core.writing import write_atomic
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset
from retailkit.data.output import OutputFolder
from retailkit.data.results import Result
from retailkit.errors import FileError, Problem, RetailkitError, count, first_few, hide_passwords
from retailkit.importing.merging import ProductList
from retailkit.importing.photos import Photo, PhotoImport
from retailkit.project.products import PRODUCTS_FILE, Product, caseless, is_plain, product_rows, products_csv
from retailkit.project.project import PROJECT_FILE, Project
from retailkit.project.tables.table import read_table

_ENCODING_REMEDY = 'save it as "CSV UTF-8", or name its `encoding`, such as cp1252 (Western Windows) or cp949 (Korean)'


@dataclass(frozen=True)
class ImportResult(Result):
    """The project in `folder` now has this many `products`. `added`, `updated` and `photos` count this run's work."""

    folder: Path
    products: int
    added: int
    updated: int
    photos: int


def import_products(
    table: StrPath,
    project: StrPath,
    *,
    images: StrPath | None = None,
    download: bool = False,
    max_mb: float = 20,
    name_column: str | None = None,
    barcode_column: str | None = None,
    category_column: str | None = None,
    image_column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> ImportResult:
    """Add a table's products and photos to a project, or update them. No product is removed or gets another id.

    Args:
        table: A CSV or XLSX file from Shopify, WooCommerce or Open Food Facts, or with plain headings.
        project: The project's folder. It is made if it is not there.
        images: The folder at which the photos' paths start. The default is the table's.
        download: Whether to fetch the photos that are given by their addresses.
        max_mb: The size limit of one download.
        name_column: The heading of the names, where it is not a usual one.
        barcode_column: That of the barcodes.
        category_column: That of the categories.
        image_column: That of the photos.
        sheet: The workbook's sheet. The default is the one at which it opens.
        encoding: That of a CSV file which is not Unicode.
        progress: Receives the number of items done, and their total.

    Returns:
        The counts. Each row or photo that was left out is among its problems.

    Raises:
        RetailkitError: The table or the project's `products.csv` cannot be read, or another import is running.

    Examples:
        >>> _ = import_products("range.csv", "shop")
        >>> retailkit.data.Project.open("shop").products()[0].barcode
        '0012345678905'
    """
    if not 0 < max_mb <= 1000:
        raise RetailkitError(f"`max_mb` must be above 0 and at most 1000, not {max_mb}")
    path, root = Path(table), Path(project)
    headings = {"name": name_column, "barcode": barcode_column, "category": category_column, "image": image_column}
    read = read_table(path, {key: name for key, name in headings.items() if name}, sheet, encoding, _ENCODING_REMEDY)
    if not read.rows:
        raise FileError(path, "lists no products")
    opened = (
        Project.open(root) if (root / PROJECT_FILE).exists() and (root / "source").exists() else Project.create(root)
    )
    with OutputFolder(root / "source", "import", root / PRODUCTS_FILE, keep_outdated=True) as output:
        listed = opened.products()
        before = [*listed, *_unlisted_folders(root, listed)]
        merged, unassigned, problems = ProductList(before), list[str](), list[Problem]()
        photos: dict[str, Photo] = {}
        in_table: set[str] = set()
        for row in product_rows(read, unassigned):
            try:
                label = merged.merge(row).label
            except ValueError as error:
                problems.append(Problem(path.name, f"{error}; the row is left out", row.line))
                continue
            in_table.add(label)
            photos |= {photo.file: photo for photo in (Photo(label, written, row.line) for written in row.photos)}
        notes = _save_products(root / PRODUCTS_FILE, listed, merged.products)
        fetching = PhotoImport(output, path, Path(images or path.parent), max_mb if download else None)
        fetching.run(list(photos.values()), progress)
        fetching.withdraw_others(list(photos.values()), in_table if read.photo_columns else ())

    notes += ["no column of barcodes was found; `barcode_column` names one"] * ("barcode" not in read.columns)
    notes += ["no column of photos was found; `image_column` names one"] * (not read.photo_columns)
    notes += [f"{count(fetching.waiting, 'photo')} given by address, which `download` fetches"] * bool(fetching.waiting)
    if fetching.set_aside:
        place = f"{fetching.aside.name}/, since the table no longer gives them to these products"
        notes.append(f"moved {first_few(fetching.set_aside)} to {place}")
    if unassigned:
        shown = first_few(list(map(hide_passwords, unassigned)))
        notes.append(f"photos that belong to no one variant of their product are left out: {shown}")
    if bare := [product.name for product in merged.products if not os.path.isdir(root / "source" / product.label)]:
        notes.append(f"these products have no photo yet: {first_few(bare)}")
    updated = sum(old != new for old, new in zip(before, merged.products, strict=False))
    problems = sorted([*problems, *fetching.problems], key=lambda problem: problem.line or 0)
    total = len(merged.products)
    return ImportResult(
        root, total, total - len(before), updated, fetching.written, notes=tuple(notes), problems=tuple(problems)
    )


def _unlisted_folders(root: Path, listed: Sequence[Product]) -> list[Product]:
    """Class folders that `products.csv` lacks have the ids after its own, and must keep them."""
    datasets = [Dataset.open(root / part, reviewed=False) for part in ("source", "target") if (root / part).is_dir()]
    known = {caseless(product.label) for product in listed}
    unlisted = {caseless(name): name for name in merge_classes(*(dataset.classes for dataset in datasets))}
    return [Product(shown_name(name)) for key, name in unlisted.items() if key not in known]


def _save_products(path: Path, listed: Sequence[Product], products: Sequence[Product]) -> list[str]:
    """The user's further columns stay. A file that holds anything else, or holds it otherwise, is kept as a copy."""
    if list(listed) == list(products):
        return []
    further, notes = {}, []
    if listed:
        old = read_table(path)
        places = [at for at, heading in enumerate(old.header) if heading and at not in old.columns.values()]
        further = {old.header[at]: [row.cell(at) for row in old.rows] for at in places if is_plain(old)}
        if (data := read_bytes(path)) != products_csv(listed, further):
            copy = free_name(path.parent, "products-before-import", ".csv", lambda other: other.read_bytes() == data)
            write_atomic(copy, data)
            notes.append(f"{path.name} is rewritten, and {copy.name} is the file as it was")
    write_atomic(path, products_csv(products, further))
    return notes
