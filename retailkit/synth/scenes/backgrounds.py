"""What lies behind a held product: a photo or a generated shop, and rows of packs or piles of goods."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels, StrPath
from retailkit.data.dataset import open_input
from retailkit.data.manifest import made_by
from retailkit.errors import FileError, first_few
from retailkit.imaging.images import decode_image, shrink
from retailkit.synth.layers import alpha_over, scaled_colour
from retailkit.synth.scenes.packs import Pack

_KEPT_PX, _KEPT = 1024, 48


class Backgrounds:
    """Known by content, so that renaming one changes no image. Those that cannot be read are listed in `problems`.

    Of the whole frames that capture saved, only the first of each take counts. `hashes` are those to draw from: a
    frame in which capture found a product is not, but can still be read for a replay.
    """

    def __init__(self, folder: StrPath) -> None:
        self.folder = Path(folder)
        self._paths: dict[str, Path] = {}
        self._kept: dict[str, Pixels] = {}
        problems, dataset = [], open_input(folder)
        is_captured, empty = made_by(self.folder)[0] == "capture frames", set()
        if is_captured:
            dataset = dataset.filter(lambda sample: sample.fields.get("frame") == 0)
        for sample in dataset:
            path = dataset.path(sample)
            try:
                decode_image(data := read_bytes(path), path)
                self._paths.setdefault(content_hash(data), path.absolute())
                if not (is_captured and sample.fields.get("boxes")):
                    empty.add(content_hash(data))
            except FileError as error:
                problems.append(error.problem(str(path)))
        if not self._paths:
            raise FileError(folder, f"holds no background that can be read; see {first_few(list(map(str, problems)))}")
        self.problems, self.hashes = tuple(problems), sorted(empty)
        self.hash = content_hash("".join(self.hashes).encode())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}

    def read(self, digest: str) -> Pixels:
        if digest not in self._kept:
            if digest not in self._paths or content_hash(data := read_bytes(self._paths[digest])) != digest:
                raise FileError(self.folder, f"has no background with the hash {digest}; was one changed or removed?")
            if len(self._kept) == _KEPT:
                self._kept.popitem()
            self._kept[digest] = shrink(decode_image(data, self._paths[digest]), _KEPT_PX)
        return self._kept[digest]


def as_backgrounds(given: StrPath | Backgrounds | None) -> Backgrounds | None:
    return given if given is None or isinstance(given, Backgrounds) else Backgrounds(given)


def photo_window(photo: Pixels, window: list[float], size_px: int) -> Pixels:
    side = max(1, round(window[0] * min(photo.shape[:2])))
    left, top = (
        round(fraction * (length - side)) for fraction, length in zip(window[1:], photo.shape[1::-1], strict=True)
    )
    how = cv2.INTER_AREA if side > size_px else cv2.INTER_LINEAR
    return cv2.resize(photo[top : top + side, left : left + side], (size_px, size_px), interpolation=how)


_SHELF_PX = 176
_OTHER_COLOURS = (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)


def generated_background(size_px: int, rng: np.random.Generator) -> Pixels:
    """As RGBA, a shop out of focus: dim light, panels and labels of every size, and the bars of racks."""
    side = min(size_px, _SHELF_PX)
    tones = rng.random((4, 4, 1)) ** 1.5 * 200 + rng.random((4, 4, 3)) * 30
    image = cv2.resize(tones.astype(np.uint8), (side, side))
    for x, y, size, stretch, grey, colourful, *colour in rng.random((40, 9)).tolist():
        reach, vivid = side * (0.015 + 0.25 * size**3), colourful**3
        fill = [255 * (grey * (1 - vivid) + vivid * channel) for channel in colour]
        corners = [
            (round(x * side + s * reach * (0.3 + stretch)), round(y * side + s * reach * (1.3 - stretch)))
            for s in (-1, 1)
        ]
        cv2.rectangle(image, corners[0], corners[1], fill, -1)
    for x, y, width, height, gap, grey, upright in rng.random((3, 7)).tolist():
        bars = image[int(y * side) :, int(x * side) :][: int(height * side / 2), : int(width * side)]
        (bars[:, :: 3 + int(8 * gap)] if upright < 0.6 else bars[:: 3 + int(8 * gap)])[:] = round(230 * grey)
    return _seen_askew(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), rng)


def shelf_rows(packs: Sequence[Pack], height: float, size_px: int, rng: np.random.Generator) -> Pixels:
    """A premultiplied layer of packs in rows, each about `height` of the picture. Half get other colours, and so stand
    for products that are not in the catalogue."""
    side = min(size_px, _SHELF_PX)
    layer, y = np.zeros((side, side, 4), np.uint8), -round(rng.random() * height * side)
    while y < side:
        row_px, x = max(6, round(height * side * (0.6 + 0.4 * rng.random()))), -round(rng.random() * side / 6)
        while x < side:
            which, facings, gain, foreign, order, empty = rng.random(6).tolist()
            pixels = packs[int(which * len(packs))].pixels(row_px)
            pixels = cv2.resize(pixels, (max(2, round(row_px * min(pixels.shape[1] / len(pixels), 1.2))), row_px))
            if foreign < 0.5:
                pixels = np.ascontiguousarray(pixels[:, ::-1, [*_OTHER_COLOURS[int(order * 5)], 3]])
            row = np.tile(scaled_colour(pixels, (0.35 + 0.55 * gain,) * 3), (1, 1 + int(4 * facings), 1))
            area = layer[max(y, 0) : max(y + row_px, 0), max(x, 0) : max(x + row.shape[1], 0)]
            if empty > 0.25:
                area[:] = row[max(-y, 0) :, max(-x, 0) :][: area.shape[0], : area.shape[1]]
            x += row.shape[1]
        edge_px, y = max(2, row_px // 7), y + row_px
        layer[max(y, 0) : max(y + edge_px, 0)] = (*[round(40 + 190 * rng.random())] * 3, 255)
        y += edge_px + round(row_px * 0.5 * rng.random())
    return _seen_askew(layer, rng)


def pile(pack: Pack, span: float, size_px: int, rng: np.random.Generator, most: int) -> Pixels:
    """A premultiplied layer of at `most` this many of one loose product, heaped up. The lower ones lie in shadow."""
    side = min(size_px, _SHELF_PX)
    layer, pixels = np.zeros((side, side, 4), np.uint8), pack.pixels(span * side)
    scale_to_span, pixels = span * side / max(pixels.shape[:2]), _with_shadow(pixels)
    for depth in np.linspace(0.45, 0.95, min(most, round(5 / span**2))).tolist():
        x, y, angle, size = rng.random(4).tolist()
        middle, scale = np.divide(pixels.shape[1::-1], 2), scale_to_span * (0.8 + 0.3 * size)
        reach = round(span * side) + 1
        left, top = max(round(x * side) - reach, 0), max(round(y * side) - reach, 0)
        area = layer[top : top + 2 * reach, left : left + 2 * reach]
        matrix = cv2.getRotationMatrix2D(tuple(middle), 360 * angle, scale)
        matrix[:, 2] += (x * side - left, y * side - top) - middle
        area[:] = alpha_over(area, cv2.warpAffine(scaled_colour(pixels, (depth,) * 3), matrix, area.shape[1::-1]))
    return layer


def _with_shadow(pixels: Pixels) -> Pixels:
    """Darker towards its outline, as a round thing is, and with a shadow round it."""
    sigma = 0.08 * max(pixels.shape[:2])
    pixels = np.pad(pixels, [(round(2.5 * sigma),) * 2] * 2 + [(0, 0)])
    near = cv2.GaussianBlur(pixels[..., 3] / np.float32(255), (0, 0), sigma)
    colour, alpha = pixels[..., :3] * (0.3 + 0.7 * near)[..., None], np.maximum(pixels[..., 3], 255 * 1.6 * near)
    return np.dstack([colour, alpha.clip(0, 255)]).astype(np.uint8)


def _seen_askew(layer: Pixels, rng: np.random.Generator) -> Pixels:
    side, (angle, *shifts) = len(layer), rng.random(9).tolist()
    corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    seen = (corners + (np.reshape(shifts, (4, 2)) - 0.5) @ (0.5, 0.5j)) * np.exp(1.1j * (angle - 0.5))
    here, there = ((np.stack([p.real, p.imag], 1).astype(np.float32) + 1) * side / 2 for p in (corners, seen))
    matrix = cv2.getPerspectiveTransform(here, there)
    return cv2.warpPerspective(layer, matrix, (side, side), borderMode=cv2.BORDER_REFLECT)
