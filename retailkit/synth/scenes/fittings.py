"""Textures of a shop's fittings: boards, walls, rails with price tags, fences, uprights, signs and tiles.

Each is premultiplied RGBA. Colours are arrays of red, green and blue.
"""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image
from retailkit.synth.steps import random_int, random_item, uniform

_PAPERS = (245, 245, 240), (245, 245, 240), (225, 228, 225), (250, 225, 50), (240, 110, 40), (215, 35, 35)
_WOOD = np.array([190, 140, 90])
_TAG_WH = 72, 36  # the pixels at which a price tag is drawn


def material(rng: np.random.Generator) -> Array:
    """The colour of a fitting: mostly white, grey or black metal, and sometimes wood or a brand's paint."""
    kind, grey = rng.random(2).tolist()
    if kind < 0.75:
        return 25 + 215 * grey**0.7 + rng.uniform(-7, 7, 3)
    return _WOOD * (0.45 + 0.75 * grey) if kind < 0.87 else rng.uniform(20, 230, 3)


def sheet(colour: Array, size_wh: tuple[float, float], gains: tuple[float, ...] = (1.0,)) -> Image:
    """An opaque surface whose brightness runs through the `gains` from top to bottom."""
    column = np.column_stack([np.outer(gains, colour), np.full(len(gains), 255)]).clip(0, 255).astype(np.uint8)
    width, height = (max(2, round(side)) for side in size_wh)
    return cv2.resize(column[:, None], (width, height))


def ruled(texture: Image, across_px: float, down_px: float, gain: float) -> Image:
    """With lines that far apart, as of wires, slats or the joints of tiles. 0 gives none in that direction."""
    for view, step_px in (texture.swapaxes(0, 1), across_px), (texture, down_px):
        if step_px:
            lines = view[:: max(2, round(step_px)), :, :3]
            lines[:] = np.minimum(lines * gain, 255)
    return texture


def price_tag(size_wh: tuple[float, float], rng: np.random.Generator) -> Image:
    """A price beside some small print. Made large, it is a sign."""
    tag = np.full((*_TAG_WH[::-1], 3), random_item(rng, _PAPERS), np.uint8)
    ink = (random_int(rng, (0, 90)),) * 3
    for top in 5, 11, 17:
        cv2.line(tag, (4, top), (random_int(rng, (10, 30)), top), ink)
    tag[24:32, 4:26][:, rng.random(22) < 0.5] = ink
    cv2.putText(tag, f"{uniform(rng, (0.3, 9.9)):.2f}", (30, 27), cv2.FONT_HERSHEY_SIMPLEX, 0.55, ink, 2, cv2.LINE_AA)
    width, height = (max(1, round(side)) for side in size_wh)
    return cv2.cvtColor(cv2.resize(tag, (width, height), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2RGBA)


def rail(colour: Array, size_wh: tuple[float, float], rng: np.random.Generator) -> Image:
    """The front edge of a shelf, with its price tags."""
    texture = sheet(colour, size_wh, (1.25, 0.8, *rng.uniform(0.85, 1.1, 3), 0.6))
    height, width = texture.shape[:2]
    tag_wh = height * uniform(rng, (1.6, 3)), 0.8 * height
    tags = [price_tag(tag_wh, rng) for _ in range(2)]
    left = tag_wh[0] * uniform(rng, (0, 3))
    while left < width:
        tag = tags[rng.random() < 0.25]
        area = texture[height // 8 :, round(left) :][: tag.shape[0], : tag.shape[1]]
        area[:] = tag[: area.shape[0], : area.shape[1]]
        left += tag_wh[0] * uniform(rng, (1.1, 6))
    return texture


def fence(colour: Array, size_wh: tuple[float, float], bar_px: float, gap_px: float) -> Image:
    """Posts under a bar, which keep packs from falling. With no gap it is a strip of clear plastic."""
    texture = sheet(colour, size_wh, (1.2, 0.9))
    bar = max(1, round(bar_px))
    if not gap_px:
        texture[bar:] //= 4
    else:
        texture[bar:, np.arange(texture.shape[1]) % (bar + max(2, round(gap_px))) >= bar] = 0
    return texture


def post(colour: Array, size_wh: tuple[float, float]) -> Image:
    """An upright, with the slots into which shelves are hooked."""
    texture = np.ascontiguousarray(sheet(colour, size_wh[::-1], (0.6, 1.1, 1, 0.7)).swapaxes(0, 1))
    height, width = texture.shape[:2]
    texture[np.arange(height) % (width + 2) < width / 2, width // 3 : width - width // 3, :3] //= 4
    return texture


def worktop(side_px: int, rng: np.random.Generator) -> Image:
    """As RGB, a counter's top: plain, speckled like stone, or with the grain of wood, brushed steel or a belt."""
    cells = [max(2, round(side_px / 2 * rng.random() ** 3)) for _ in range(2)]
    grain = cv2.resize(rng.uniform(-1, 1, cells).astype(np.float32), (side_px, side_px), interpolation=cv2.INTER_CUBIC)
    gains = 1 + uniform(rng, (0.01, 0.14)) * grain
    return cv2.merge([cv2.convertScaleAbs(gains, alpha=channel) for channel in material(rng).tolist()])
