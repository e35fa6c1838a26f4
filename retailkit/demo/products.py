"""Draws made-up products, so that the demo needs no download."""

import colorsys

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from retailkit._core.opencv import cv2
from retailkit._core.types import Image

# Name, hue, and the front's width and height.
PRODUCTS = (
    ("apple-juice", 0.27, (150, 270)),
    ("cocoa-bar", 0.05, (270, 130)),
    ("corn-flakes", 0.13, (200, 260)),
    ("green-tea", 0.44, (210, 190)),
    ("oat-milk", 0.58, (140, 280)),
    ("plum-jam", 0.85, (180, 220)),
)
NAMES = [name for name, *_ in PRODUCTS]


def draw_front(number: int) -> Image:
    """The printed front of a pack."""
    name, hue, (width, height) = PRODUCTS[number]
    rng = np.random.default_rng(number)
    width, height = 2 * width, 2 * height

    def colour(hue_shift: float, saturation: float, value: float) -> tuple[int, ...]:
        return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((hue + hue_shift) % 1, saturation, value))

    def write(text: str, y: float, size: float, fill: tuple[int, ...] | str) -> None:
        pen.text((width / 2, y * height), text, fill, ImageFont.load_default(size), anchor="mm")

    front = PIL.Image.new("RGB", (width, height), colour(0, 0.75, 0.8))
    pen = ImageDraw.Draw(front)
    unit = min(width, height)
    for x, y, radius in rng.uniform((0.1, 0.5, 0.05), (0.9, 0.72, 0.14), (9, 3)) * (width, height, unit):
        fill = colour(rng.uniform(-0.1, 0.1), rng.uniform(0.3, 0.9), 0.98)
        if number % 2:
            pen.regular_polygon((x, y, radius), 3 + number, rng.uniform(0, 90), fill, colour(0, 0.9, 0.4))
        else:
            pen.circle((x, y), radius, fill, colour(0, 0.9, 0.4), 3)
    pen.rounded_rectangle((0.07 * width, 0.14 * height, 0.93 * width, 0.44 * height), 0.06 * unit, "ivory")
    pen.rectangle((0, 0.82 * height, width, height), colour(0.03, 0.85, 0.35))
    write("R E T A I L K I T", 0.07, 0.075 * unit, "white")
    for word, y in zip(name.upper().split("-"), (0.225, 0.355), strict=True):
        write(word, y, min(0.22 * width, 0.14 * height), colour(0, 0.9, 0.35))
    write("made for the demo", 0.87, 0.07 * unit, "white")
    write(f"net {rng.integers(2, 9)}50 g", 0.945, 0.07 * unit, "white")
    return cv2.resize(np.asarray(front), (width // 2, height // 2), interpolation=cv2.INTER_AREA)


def photograph(front: Image, rng: np.random.Generator) -> Image:
    """A studio photo: the pack on white, slightly rotated and unevenly lit."""
    height, width = front.shape[:2]
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    seen = corners + 20 + rng.uniform(-14, 14, (4, 2))
    light = np.linspace(rng.uniform(0.8, 1.05), rng.uniform(0.8, 1.05), width)[None, :, None]
    lit = np.clip(front * light, 0, 255).astype(np.uint8)
    matrix = cv2.getPerspectiveTransform(corners, seen.astype(np.float32))
    return cv2.warpPerspective(lit, matrix, (width + 40, height + 40), borderValue=(250, 250, 250))
