"""Boxes drawn on their images."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.errors import FileError
from retailkit.imaging.images import read_image, shrink
from retailkit.imaging.sheets import Tile, contact_sheet, write_text
from retailkit.labels.boxes import Box, LabelledImage

SHEET_IMAGES = 24
_TILE_PX = 320


def draw_boxes(image: Pixels, boxes: Sequence[Box], classes: Sequence[str], side_px: int, width_px: int = 0) -> Pixels:
    """A copy, at most `side_px` long, with one colour for each class. `width_px` is that of the frame in which the
    boxes were found, where the image is already a smaller copy."""
    drawn = shrink(image, side_px).copy()
    scale = drawn.shape[1] / (width_px or image.shape[1])
    for box in boxes:
        left, top, right, bottom = (round(value * scale) for value in box.corners)
        hue = 0.3 + 0.382 * (classes.index(box.label) if box.label in classes else 0)
        colour = [round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, 0.7, 1)]
        text = box.label[:24] + ("" if box.confidence is None else f" {box.confidence:.2f}")
        cv2.rectangle(drawn, (left, top), (right - 1, bottom - 1), colour, 2)
        cv2.rectangle(drawn, (left, top), (left + 7 * len(text) + 4, top + 13), colour, -1)
        write_text(drawn, text, (left + 2, top + 11), (0, 0, 0))
    return drawn


def boxes_sheet(root: Path, images: Sequence[LabelledImage], classes: Sequence[str]) -> Pixels | None:
    """None where no image can be read."""
    tiles = []
    for image in images:
        with suppress(FileError):
            tiles.append(Tile(draw_boxes(read_image(root / image.file), image.boxes, classes, _TILE_PX), image.file))
    return contact_sheet(tiles, 6, _TILE_PX) if tiles else None
