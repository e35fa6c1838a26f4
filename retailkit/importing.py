"""Imports a shop's product table: the products into `products.csv`, and their photos into `source/`."""

import os
import posixpath
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, LocationValueError, MaxRetryError, ProtocolError, ReadTimeoutError

from retailkit import __version__
from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.paths import PROJECT_FILE, folder_name, free_name, shown_name, sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.data import Dataset, DatasetResult, Product, Project
from retailkit.data.classes import merge_classes
from retailkit.data.output import OutputFolder
from retailkit.errors import FileError, Problem, RetailkitError, count, first_few, hide_passwords
from retailkit.imaging.images import IMAGE_SUFFIXES, decode_image
from retailkit.project.product_tables import ProductRow, ProductTable
from retailkit.project.products import PRODUCTS_FILE, ProductList, caseless, save_products

__all__ = ["ImportResult", "import_products"]

_ENCODING_REMEDY = 'save it as "CSV UTF-8", or name its `encoding`, such as cp1252 (Western Windows) or cp949 (Korean)'
_AT_ONCE = 8  # downloads; about what a browser asks of one server
_TIMEOUT_S = 30  # of silence from a server
_RETRY = urllib3.Retry(
    total=None,
    connect=3,
    read=3,
    status=3,
    other=0,
    redirect=10,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=1,
    raise_on_status=False,
    respect_retry_after_header=False,  # which may ask for hours
)


@dataclass(frozen=True)
class ImportResult(DatasetResult):
    """The project in `folder` now has this many `products`. `added`, `updated` and `photos` count this run's work."""

    products: int
    added: int
    updated: int
    photos: int

    @cached_property
    def dataset(self) -> Dataset:
        """The project's `source/`."""
        return Dataset.open(self.folder / "source")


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
    named = {role: heading for role, heading in headings.items() if heading}
    read = ProductTable(path, named, sheet, encoding, _ENCODING_REMEDY)
    if not read.products:
        raise FileError(path, "lists no products")
    is_there = (root / PROJECT_FILE).exists() and (root / "source").exists()
    opened = Project.open(root) if is_there else Project.create(root)
    with OutputFolder(root / "source", "import", root / PRODUCTS_FILE, keep_outdated=True) as output:
        listed = opened.products()
        before = [*listed, *_unlisted_folders(root, listed)]
        merged = ProductList(before)
        photos = _PhotoImport(output, path, Path(images or path.parent), max_mb if download else None)
        problems = []
        for row in read.products:
            try:
                photos.add(merged.merge(row).label, row)
            except ValueError as error:
                problems.append(Problem(path.name, f"{error}; the row is left out", row.line))
        notes = save_products(root / PRODUCTS_FILE, listed, merged.products)
        photos.fetch(progress)
        if read.photo_columns:
            photos.set_others_aside()
    total = len(merged.products)
    return ImportResult(
        root,
        products=total,
        added=total - len(before),
        updated=sum(old != new for old, new in zip(before, merged.products, strict=False)),
        photos=photos.written,
        notes=(*notes, *_notes(read, photos, merged.products)),
        problems=tuple(sorted([*problems, *photos.problems], key=lambda problem: problem.line or 0)),
    )


def _unlisted_folders(root: Path, listed: Sequence[Product]) -> list[Product]:
    """Class folders that `products.csv` lacks have the ids after its own, and must keep them."""
    datasets = [Dataset.open(root / part, reviewed=False) for part in ("source", "target") if (root / part).is_dir()]
    known = {caseless(product.label) for product in listed}
    unlisted = {caseless(name): name for name in merge_classes(*(dataset.classes for dataset in datasets))}
    return [Product(shown_name(name)) for key, name in unlisted.items() if key not in known]


def _notes(table: ProductTable, photos: "_PhotoImport", products: Sequence[Product]) -> Iterator[str]:
    if "barcode" not in table.columns:
        yield "no column of barcodes was found; `barcode_column` names one"
    if not table.photo_columns:
        yield "no column of photos was found; `image_column` names one"
    if photos.waiting:
        yield f"{count(photos.waiting, 'photo')} given by address, which `download` fetches"
    if photos.set_aside:
        reason = "the table no longer gives them to these products"
        yield f"moved {first_few(photos.set_aside)} to {photos.aside.name}/, since {reason}"
    if table.unassigned:
        shown = first_few([hide_passwords(photo) for photo in table.unassigned])
        yield f"photos that belong to no one variant of their product are left out: {shown}"
    bare = [product.name for product in products if not os.path.isdir(photos.output.root / product.label)]
    if bare:
        yield f"these products have no photo yet: {first_few(bare)}"


class _Photo(NamedTuple):
    """`written` is its path or address, as on a `line` of the table. `file` is its place in `source/`."""

    file: str
    written: str
    line: int


class _PhotoImport:
    """Paths start at `folder`. With no `max_mb`, nothing is downloaded, and `waiting` counts the addresses."""

    def __init__(self, output: OutputFolder, table: Path, folder: Path, max_mb: float | None) -> None:
        self.output = output
        self.aside = sibling_path(output.root, "replaced")
        self.written = self.waiting = 0
        self.problems: list[Problem] = []
        self.set_aside: list[str] = []
        self._table = table
        self._folder = folder
        self._max_mb = max_mb
        self._labels: set[str] = set()
        self._photos: dict[str, _Photo] = {}
        self._held_as: dict[str, str] = {}  # the photos that their products have already, under other names

    def add(self, label: str, row: ProductRow) -> None:
        self._labels.add(label)
        for written in row.photos:
            file = f"{label}/{_file_name(written)}"
            self._photos[file] = _Photo(file, written, row.line)

    def fetch(self, progress: Progress | None) -> None:
        imported = {file: self.output.root / file for file in self.output.files()}
        taken_out = {file for file, path in imported.items() if path.parent.is_dir() and not os.path.lexists(path)}
        by_name = {path.name: path for path in imported.values()}
        for photo in self._photos.values():  # an address that has gone to another product is not downloaded again
            earlier = by_name.get(posixpath.basename(photo.file))
            if _is_address(photo.written) and earlier and earlier.is_file() and photo.file not in imported:
                self._store(photo, read_bytes(earlier))
        wanted = [photo for photo in self._photos.values() if self._is_wanted(photo, photo.file in taken_out)]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for start in range(0, len(wanted), _AT_ONCE):
                batch = {photo: pool.submit(self._read, photo) for photo in wanted[start : start + _AT_ONCE]}
                for photo, reading in batch.items():
                    try:
                        self._store(photo, reading.result())
                    except FileError as error:
                        cause = f"{hide_passwords(photo.written)} {error.cause}"
                        self.problems.append(Problem(self._table.name, cause, photo.line))
                if progress:
                    progress(start + len(batch), len(wanted))

    def set_others_aside(self) -> None:
        """Move away the imported photos that the table no longer gives to its products.

        A product that still waits for one of its new photos keeps the old ones, unless they went to another product.
        """
        given = {*self._photos, *self._held_as.values()}
        names = {posixpath.basename(file) for file in self._photos}
        arrived = {*self.output.files(), *self._held_as}
        waiting = {posixpath.dirname(file) for file in self._photos if file not in arrived}
        for file in self.output.files():
            label, name = posixpath.split(file)
            path = self.output.root / file
            if file in given or label not in self._labels or (label in waiting and name not in names):
                continue
            if path.is_file():
                (self.aside / label).mkdir(parents=True, exist_ok=True)
                shutil.move(path, free_name(self.aside / label, path.stem, path.suffix, lambda _: False))
                self.set_aside.append(file)
            self.output.remove(file)

    def _is_wanted(self, photo: _Photo, was_taken_out: bool) -> bool:
        """A photo that was edited or taken out stays so. A path is read again, since its file may have changed."""
        if was_taken_out or os.path.lexists(self.output.root / photo.file):
            return not _is_address(photo.written) and not self.output.was_changed(photo.file)
        if _is_address(photo.written) and self._max_mb is None:
            self.waiting += 1
            return False
        return True

    def _read(self, photo: _Photo) -> bytes:
        path = self._folder / photo.written.replace("\\", "/")
        if self._max_mb is not None and _is_address(photo.written):
            data = _download(photo.written, self._max_mb)
        elif os.path.isfile(path):
            data = read_bytes(path)
        else:
            raise FileError(path, f"is not in {self._folder}; correct the path, or give the photos' folder as `images`")
        if file_hash(self.output.root / photo.file) != content_hash(data):
            decode_image(data, photo.file)
        return data

    def _store(self, photo: _Photo, data: bytes) -> None:
        """Not where the product has this very image already, under whatever name."""
        folder = (self.output.root / photo.file).parent
        alike = (path for path in folder.glob("*") if path.is_file() and path.stat().st_size == len(data))
        same = next((path for path in alike if file_hash(path) == content_hash(data)), None)
        if same is None:
            self.output.write(photo.file, data)
            self.written += 1
        else:
            self._held_as[photo.file] = f"{folder.name}/{same.name}"


def _is_address(photo: str) -> bool:
    return photo.lower().startswith(("http://", "https://"))


def _file_name(written: str) -> str:
    """The hash tells apart namesakes, such as Open Food Facts' `front_en.jpg`."""
    path = unquote(written.partition("?")[0]) if _is_address(written) else written
    stem, suffix = posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])
    mark = content_hash(written.encode(errors="replace"))[:8]
    return f"{folder_name(stem[:40])}-{mark}{suffix.lower() if suffix.lower() in IMAGE_SUFFIXES else '.jpg'}"


def _download(address: str, max_mb: float) -> bytes:
    if "@" in address.split("/")[2]:
        raise FileError(address, "needs a login, which is not sent; download the photo yourself, and give its path")
    try:
        with _connections(address) as connections:
            return _get(connections, address, max_mb, _RETRY)
    except LocationValueError as error:
        raise FileError(address, "is not a valid address; correct it") from error
    except HTTPError as error:
        cause = error.reason if isinstance(error, MaxRetryError) else error  # which leaves out any key in the address
        raise FileError(address, f"could not be downloaded ({cause}); the same command tries again") from error


def _connections(address: str) -> urllib3.PoolManager:
    """Through the system's proxy, which urllib3 does not look up."""
    url = urllib3.util.parse_url(address)
    proxy = None if proxy_bypass(url.netloc or "") else getproxies().get(url.scheme or "")
    if not proxy:
        return urllib3.PoolManager()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    return urllib3.ProxyManager(proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login and unquote(login)))


def _get(connections: urllib3.PoolManager, address: str, max_mb: float, retry: urllib3.Retry) -> bytes:
    headers = {"User-Agent": f"retailkit/{__version__}"}
    response = connections.urlopen(
        "GET", address, headers=headers, timeout=_TIMEOUT_S, retries=retry, preload_content=False
    )
    data = bytearray()
    with response:
        if response.status >= 300:
            raise HTTPError(f"the server answered {response.status} {response.reason}")
        try:
            for chunk in response.stream(decode_content=False):
                data += chunk
                if len(data) > max_mb * 1e6:
                    raise FileError(address, f"is larger than {max_mb:g} MB; raise `max_mb` to take it")
        except (ProtocolError, ReadTimeoutError) as error:  # a streamed body is outside urllib3's own attempts
            return _get(connections, address, max_mb, retry.increment("GET", address, error=error))
    return bytes(data)
