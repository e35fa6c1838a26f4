"""Finds every pack of a whole frame with the open-vocabulary detector, which sees small packs only in tiles."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from retailkit._core.types import Array, Image
from retailkit.detect.fusion import areas, fuse, suppress

LIKELY = 0.5
"""The confidence from which a box is more likely a pack than not."""
_PACKS_PER_TILE = 5  # along each side, so that a pack spans about five of the network's patches
_MOST_PACKS_PER_VIEW = 12  # along each side; smaller packs are seen only as groups
_SMALLEST_TILE = 0.25  # of the frame's size, which bounds the time for a frame
_ZOOM = 0.8  # tiles must be smaller than this fraction of the last view to be worth a look
_OVERLAP = 0.3  # of a tile, so that every pack lies wholly in one
_EDGE = 0.01  # of a tile; a box that is closer to an inner edge has been cut off
_SUREST = 10  # boxes that give a view's usual score and size
_LEAST_USUAL_SCORE = 0.08  # so that a frame with no product does not have its best mistakes taken for packs
_EVEN_SCORE = 0.31  # of the usual score: a box with this is as likely a pack as not

Look = Callable[[Image], Array]


def find_packs(look: Look, image: Image) -> Array:
    """Rows of corners and a confidence, the surest first. `look` gives such rows, with raw scores, for any picture."""
    frame_px = view_px = math.sqrt(image.shape[0] * image.shape[1])
    views = {view_px: _relative(look(image))}
    while True:
        likely = suppress(views[view_px][views[view_px][:, 4] >= _EVEN_SCORE])
        pack_px = math.sqrt(np.median(areas(likely))) if len(likely) else frame_px
        tile_px = max(_PACKS_PER_TILE * pack_px, _SMALLEST_TILE * frame_px)
        if tile_px > _ZOOM * view_px:
            break
        view_px = tile_px
        views[view_px] = _relative(_look_in_tiles(look, image, round(tile_px)))
    sharp = [rows for side_px, rows in views.items() if side_px <= max(_MOST_PACKS_PER_VIEW * pack_px, view_px)]
    packs = fuse(sharp)
    packs[:, 4] = packs[:, 4] ** 2 / (packs[:, 4] ** 2 + _EVEN_SCORE**2)
    return packs


def _relative(rows: Array) -> Array:
    """Raw scores differ several times over between kinds of goods and scales, so they count against the usual one."""
    best = suppress(rows)[:_SUREST, 4]
    usual = np.median(best[best >= _EVEN_SCORE * best[0]]) if len(best) else 0
    return rows / [1, 1, 1, 1, max(usual, _LEAST_USUAL_SCORE)]


def _look_in_tiles(look: Look, image: Image, tile_px: int) -> Array:
    height, width = image.shape[:2]
    found = []
    for (left, right), (top, bottom) in itertools.product(_spans(width, tile_px), _spans(height, tile_px)):
        rows = look(image[top:bottom, left:right]) + [left, top, left, top, 0]
        is_inner = np.array([left > 0, top > 0, right < width, bottom < height])
        is_cut = (np.abs(rows[:, :4] - [left, top, right, bottom]) < _EDGE * tile_px) & is_inner
        found.append(rows[~is_cut.any(axis=1)])
    return np.vstack(found)


def _spans(length_px: int, tile_px: int) -> list[tuple[int, int]]:
    if _ZOOM * length_px <= tile_px:
        return [(0, length_px)]
    starts = np.linspace(0, length_px - tile_px, 1 + math.ceil((length_px - tile_px) / (tile_px * (1 - _OVERLAP))))
    return [(round(start), round(start) + tile_px) for start in starts]
