"""Contact sheets."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.paths import free_name, sibling_path
from retailkit._core.types import Image
from retailkit._core.writing import write_atomic
from retailkit.errors import FileError
from retailkit.imaging.images import encode_image, read_image, shrink

T = TypeVar("T")

SHEET_MARK = b"retailkit contact sheet"
"""The JPEG comment by which a sheet is known to be ours: never a sample, and safe to redraw."""
TILE_PX = 160
_GAP_PX = 6  # between tiles
_CAPTION_PX = 18  # the height of a line of text
_PAPER = 244  # a light grey, against which a white packshot still shows
_BEHIND_CUT_OUTS = (132, 142, 152)  # unlike both skin and a white background
_INK = (30, 30, 30)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_FONT_SCALE = 0.42


class Tile(NamedTuple):
    image: Image
    caption: str = ""


def contact_sheet(tiles: Sequence[Tile], columns: int = 8, tile_px: int = TILE_PX) -> Image:
    """RGB or RGBA images of any size in a captioned grid, row by row."""
    columns = max(1, min(columns, len(tiles)))
    across, down = tile_px + _GAP_PX, tile_px + _CAPTION_PX + _GAP_PX
    sheet = np.full((-(-len(tiles) // columns) * down + _GAP_PX, columns * across + _GAP_PX, 3), _PAPER, np.uint8)
    for index, (image, caption) in enumerate(tiles):
        left, top = _GAP_PX + index % columns * across, _GAP_PX + index // columns * down
        cell = sheet[top : top + tile_px, left : left + tile_px]
        if image.shape[2] == 4:
            cell[:] = _BEHIND_CUT_OUTS
            alpha = image[..., 3:] / np.float32(255)
            image = (image[..., :3] * alpha + (1 - alpha) * _BEHIND_CUT_OUTS).astype(np.uint8)
        scale = tile_px / max(image.shape[:2])
        height, width = (max(1, round(side * scale)) for side in image.shape[:2])
        y, x = (tile_px - height) // 2, (tile_px - width) // 2
        how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        cell[y : y + height, x : x + width] = cv2.resize(image, (width, height), interpolation=how)
        write_text(sheet, _shorten(caption, tile_px), (left, top + tile_px + 13), _INK)
    return sheet


def write_text(image: Image, text: str, corner: tuple[int, int], colour: tuple[int, int, int]) -> None:
    cv2.putText(image, _printable(text), corner, _FONT, _FONT_SCALE, colour, 1, cv2.LINE_AA)


def save_sheet(sheet: Image, folder: Path, name: str) -> Path:
    """Write `<name>-sheet.jpg` over our earlier one; where somebody else's file has that name, number ours."""
    folder.mkdir(parents=True, exist_ok=True)
    path = free_name(folder, f"{name}-sheet", ".jpg", is_sheet)
    write_atomic(path, sheet_file(sheet))
    return path


def sheet_file(sheet: Image) -> bytes:
    """A JPEG with the mark by which it is never taken for a sample."""
    data = encode_image(sheet)
    after_header = 4 + int.from_bytes(data[4:6])
    comment = b"\xff\xfe" + (len(SHEET_MARK) + 2).to_bytes(2) + SHEET_MARK
    return data[:after_header] + comment + data[after_header:]


def save_sheet_beside(sheet: Image, dataset: Path) -> Path:
    """Never inside the dataset, where another tool would take it for a sample."""
    place = sibling_path(dataset, "sheet")
    return save_sheet(sheet, place.parent, place.name.removesuffix("-sheet"))


def dataset_sheet(root: Path, files: Sequence[str], caption: Callable[[str], str] | None = None) -> Image | None:
    """A sheet of some of a dataset's images, by default captioned by class. None where it has none."""
    tiles = []
    for file in evenly_spaced(sorted(files), 40):
        with suppress(FileError):
            image = shrink(read_image(root / file), TILE_PX)
            tiles.append(Tile(image, caption(file) if caption else file.partition("/")[0]))
    return contact_sheet(tiles) if tiles else None


def save_dataset_sheet(root: Path, files: Sequence[str], caption: Callable[[str], str] | None = None) -> Path | None:
    sheet = dataset_sheet(root, files, caption)
    return None if sheet is None else save_sheet_beside(sheet, root)


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _shorten(text: str, width_px: int) -> str:
    """Cut from the middle: products of one brand differ at the end of their names."""
    shown, keep = _printable(text), min(len(text), 80) // 2
    while keep > 1 and cv2.getTextSize(shown, _FONT, _FONT_SCALE, 1)[0][0] > width_px:
        keep -= 1
        shown = _printable(f"{text[:keep]}..{text[-keep:]}")
    return shown


def is_sheet(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return SHEET_MARK in stream.read(128)
    except OSError:
        return False
