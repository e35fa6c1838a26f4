"""Builds bays of shelves, stocks them, and paints them.

The unit of length is a usual row's height. The shelves' front is the plane z = 0, and the source's own product stands
at the origin, near which the camera looks.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from retailkit._core.types import Array
from retailkit.synth.scenes import fittings
from retailkit.synth.scenes.canvas import Canvas, Placement, turning, upright
from retailkit.synth.scenes.crumpling import draw_crumple
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.steps import Params, random_int, random_item, uniform

_DEPTH = 1.3  # of a shelf
_WIDEST = 1.25  # pack; a wider one is made smaller
_DEEPEST_FILE = 3  # packs, one behind the other, that show from above; from the front, two do


@dataclass(frozen=True)
class _Row:
    """The space above one board."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True)
class _Run:
    """One product's facings, side by side. `size` is a pack's width, height and depth, and `step` a facing's width."""

    pack: Pack
    size: tuple[float, float, float]
    step: float
    stacked: int
    is_round: bool
    lean_deg: float


class Shelving:
    """`packs` begin with the source's own, and `params` are as the shelf step drew them."""

    def __init__(self, canvas: Canvas, packs: Sequence[Pack], params: Params, rng: np.random.Generator) -> None:
        self._canvas, self._packs, self._params, self._rng = canvas, packs, params, rng
        self._unit_px, self._eye = canvas.camera.unit_px, canvas.camera.position
        self._view = canvas.camera.field_of_view(_DEPTH)
        self._colour = fittings.material(rng)
        self._rail_colour = self._colour if rng.random() < 0.6 else fittings.material(rng)
        self._wall_colour = self._colour if rng.random() < 0.7 else fittings.material(rng)
        self._rail = uniform(rng, (0.07, 0.17))  # its height
        self._fence = uniform(rng, (0.06, 0.15)), uniform(rng, (0.008, 0.025)), random_item(rng, (0, 0.05, 0.07, 0.2))
        self._wires_px = self._unit_px * random_item(rng, (0, 0, 0.04, 0.07))
        self._gloom = uniform(rng, (0.1, 0.6) if params["fridge"] else (0.4, 1.6))  # how fast light fades with depth

    def paint(self) -> None:
        """Boards divide the space, so painting the bays and rows that are furthest from the camera first is enough
        to hide what should be hidden."""
        rng, (left, top, right, bottom) = self._rng, self._view
        width = uniform(rng, (2.5, 6))
        start = -uniform(rng, (0.7, width - 0.7))
        # The shelving may end in the picture, and the shop then shows beside it, above it or below it.
        first, last = (0 if rng.random() < 0.15 else math.floor((edge - start) / width) for edge in (left, right))
        top, floor = (edge * uniform(rng, (0.55, 1)) if rng.random() < 0.3 else edge for edge in (top, bottom))
        edges = [start + width * number for number in range(first, last + 2)]
        bays = [self._rows(max(a, left), min(b, right), top, floor) for a, b in itertools.pairwise(edges)]
        top, base = min(rows[0].top for rows in bays), max(rows[-1].bottom for rows in bays) + self._rail
        self._paint_floor(base, bays)
        for rows in sorted(bays, key=lambda rows: -abs((rows[0].left + rows[0].right) / 2 - self._eye[0])):
            for row in sorted(rows, key=lambda row: -max(row.top - self._eye[1], self._eye[1] - row.bottom)):
                self._paint_row(row)
        for row in itertools.chain(*bays):
            self._paint_front(row)
        half = uniform(rng, (0.05, 0.1) if self._params["fridge"] else (0.02, 0.05))
        for x in edges if self._params["fridge"] or rng.random() < 0.7 else ():
            size_px = 2 * half * self._unit_px, (base - top) * self._unit_px
            self._canvas.paint(fittings.post(self._colour, size_px), upright((x - half, top, x + half, base)))
        self._paint_signs()

    def _rows(self, left: float, right: float, top: float, bottom: float) -> list[_Row]:
        """From the top down. Every bay has a board at y = 0."""
        boards = [0.0]
        while len(boards) < 2 or boards[0] > top:
            boards.insert(0, boards[0] - uniform(self._rng, (0.8, 1.2)))
        while boards[-1] < bottom:
            boards.append(boards[-1] + uniform(self._rng, (0.8, 1.2)))
        return [_Row(left, above + self._rail, right, below) for above, below in itertools.pairwise(boards)]

    def _paint_floor(self, base: float, bays: list[list[_Row]]) -> None:
        left, _, right, bottom = self._view
        y = base + 0.3
        if y < bottom + 1:
            tile_px = self._unit_px * uniform(self._rng, (0.5, 1.5))
            tiles = fittings.sheet(fittings.material(self._rng), ((right - left) * self._unit_px, 3 * self._unit_px))
            corners = np.array([(left, y, 1), (right, y, 1), (right, y, -2), (left, y, -2)])
            self._canvas.paint(fittings.ruled(tiles, tile_px, tile_px, 0.6), corners)
        for *_, row in bays:
            plinth = fittings.sheet(self._colour, (256, 64), (0.4, 0.8, 0.7))
            self._canvas.paint(plinth, upright((row.left, row.bottom, row.right, y), 0.08))

    def _paint_row(self, row: _Row) -> None:
        rng, width_px = self._rng, (row.right - row.left) * self._unit_px
        dim = math.exp(-self._gloom * _DEPTH)
        if not self._params["open_back"]:
            wall = fittings.sheet(self._wall_colour, (width_px, self._unit_px), (0.5 * dim, dim))
            wall = fittings.ruled(wall, 0, 3 * self._wires_px, 0.6)
            self._canvas.paint(wall, upright((row.left, row.top - self._rail, row.right, row.bottom), _DEPTH))
        # The underside of the board above shows from below, and this row's own board from above.
        for y, gain, shows in (row.top, 0.5, self._eye[1] > row.top), (row.bottom, 1, self._eye[1] < row.bottom):
            if shows:
                board = fittings.sheet(self._colour * gain, (width_px, self._unit_px / 2), (dim, dim**0.6, 1))
                corners = [(row.left, y, _DEPTH), (row.right, y, _DEPTH), (row.right, y, 0), (row.left, y, 0)]
                self._canvas.paint(fittings.ruled(board, self._wires_px, 0, 0.35), np.array(corners))
        is_own = row.bottom == 0 and row.left < 0 < row.right
        stock = list(self._stock(row, is_own))
        # Neighbours at about one depth hide each other's sides, so the one nearer the camera's axis comes later.
        stock.sort(key=lambda each: (-each.middle[2] - 0.2 * abs(each.middle[0] - self._eye[0]), -each.middle[1]))
        shadow = uniform(rng, (0.4, 0.9))
        for placement in stock:
            self._canvas.place(placement, 0 if placement.is_behind else shadow)

    def _paint_front(self, row: _Row) -> None:
        width_px = (row.right - row.left) * self._unit_px
        if self._params["fence"]:
            height_px, bar_px, gap_px = (length * self._unit_px for length in self._fence)
            fence = fittings.fence(self._colour + 25, (width_px, height_px), bar_px, gap_px)
            self._canvas.paint(fence, upright((row.left, row.bottom - self._fence[0], row.right, row.bottom + 0.01)))
        rail = fittings.rail(self._rail_colour, (width_px, self._rail * self._unit_px), self._rng)
        self._canvas.paint(rail, upright((row.left, row.bottom, row.right, row.bottom + self._rail)))

    def _paint_signs(self) -> None:
        rng, (left, top, right, bottom) = self._rng, self._view
        for _ in range(self._params["signs"]):
            x, y = uniform(rng, (left, right)), uniform(rng, (top, bottom))
            across, down = uniform(rng, (0.15, 0.45)), uniform(rng, (0.1, 0.4))
            if abs(x) > across + 0.7 or abs(y + 0.5) > down + 0.5:  # clear of the source's own product
                sign = fittings.price_tag((2 * across * self._unit_px, 2 * down * self._unit_px), rng)
                self._canvas.paint(sign, upright((x - across, y - down, x + across, y + down), -0.03))

    def _stock(self, row: _Row, is_own: bool) -> Iterator[Placement]:
        """The row is filled outwards in both directions: from the source's own product, or else from its left end."""
        rng, fill = self._rng, 1 - 0.3 * self._rng.random() ** 2  # of the row's height
        own = self._run(self._packs[0], row, fill) if is_own else None
        start = -own.step / 2 if own else row.left
        for way, end, run in (1, row.right, own), (-1, row.left, None):
            x, facings = start, random_int(rng, self._params["facings"])
            while True:
                run = run or self._run(random_item(rng, self._packs), row, fill)
                is_origin = run is own and x == start
                is_cut_off = end in (self._view[0], self._view[2])  # by the picture's edge, so the row goes on
                if way * (end - x) < (0.01 if is_cut_off else 0.8 * run.step) and not is_origin:
                    break
                if is_origin or rng.random() >= self._params["sold_out"]:
                    yield from self._file(run, x + way * run.step / 2, row, is_origin)
                x, facings = x + way * run.step, facings - 1
                if not facings:
                    x += way * 0.15 * rng.random() ** 4
                    run, facings = None, random_int(rng, self._params["facings"])

    def _run(self, pack: Pack, row: _Row, fill: float) -> _Run:
        rng, room = self._rng, row.bottom - row.top
        rows, columns = pack.pixels(self._unit_px).shape[:2]
        is_soft, aspect = pack.shape == "bag", max(columns / rows, 0.1)
        stacked = 2 if pack.shape in ("box", "loose") and rng.random() < (0.5 if aspect > 0.9 else 0.05) else 1
        height = min(room * fill * uniform(rng, (0.88, 1.08) if is_soft else (0.8, 1)) / stacked, _WIDEST / aspect)
        width = height * aspect
        is_round = pack.shape == "bottle" or (pack.shape == "box" and aspect < 0.7 and rng.random() < 0.1)
        depth = min(width, height) * uniform(rng, (0.25, 0.9)) if pack.shape == "box" and not is_round else 0
        step = width * uniform(rng, (0.62, 0.92) if is_soft else (1, 1.1))
        return _Run(pack, (width, height, depth), step, stacked, is_round, uniform(rng, (0, 18)) * is_soft)

    def _file(self, run: _Run, x: float, row: _Row, is_origin: bool) -> Iterator[Placement]:
        """One facing: the front pack, and those behind it. Where the first few are sold, it stands further back."""
        rng, untidy = self._rng, self._params["untidy"]
        width, height, depth = run.size
        is_sold = not is_origin and rng.random() < 0.03 + 0.2 * untidy
        z = uniform(rng, (0.15, 0.7)) if is_sold else 0.02 + 0.12 * untidy * rng.random() * (not is_origin)
        is_from_above = self._eye[1] < row.top - 1
        for number in range(min(random_int(rng, (1, 4)), _DEEPEST_FILE if is_from_above else 2)):
            if z + depth > _DEPTH or not (is_origin or self._canvas.camera.sees(x, row.bottom - 0.4, z, 0.6)):
                return
            for level in range(run.stacked):
                yield self._placement(run, (x, row.bottom - level * height, z), row, number > 0)
            x += width * untidy * uniform(rng, (-0.2, 0.2))
            z += 1.05 * depth or min(width, height) * (0.45 if run.pack.shape == "bag" else 1)

    def _placement(self, run: _Run, foot: tuple[float, float, float], row: _Row, is_behind: bool) -> Placement:
        rng, untidy, (x, y, z) = self._rng, self._params["untidy"], foot
        width, height, _ = run.size
        yaw, lean, roll, spin = (untidy * rng.uniform(-1, 1, 4)).tolist()
        if run.pack.shape in ("bag", "loose"):
            has_fallen = rng.random() < 0.1 * untidy
            angles = 35 * yaw, -run.lean_deg - 18 * lean, roll * (90 if has_fallen else 13)
            angles = (angles[0], -uniform(rng, (25, 60)), angles[2]) if has_fallen else angles
        else:
            angles = 0 if run.is_round else 22 * yaw, 0, roll
        turn: Array = turning(*angles)
        _, half_height, half_depth = (np.abs(turn[:, :2]) @ (width / 2, height / 2)).tolist()
        middle = x, y - half_height * (0.93 if run.pack.shape == "bag" else 1), z + half_depth
        # Light comes from the aisle, so it fades with depth, and the board above shades a pack's top.
        gain = math.exp(-self._gloom * z) * uniform(rng, (0.92, 1.15))
        top = gain * (1 - 0.25 * self._gloom * rng.random() * 2 * half_height / (row.bottom - row.top))
        light = np.array([top, top, gain, gain]) * rng.uniform(0.88, 1.12, 4)
        crumple = draw_crumple(self._params["crumple"], rng)
        spin_deg = 60 * spin if run.is_round else None
        return Placement(run.pack, middle, run.size, turn, light.tolist(), crumple, spin_deg, is_behind)
