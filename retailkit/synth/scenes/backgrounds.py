"""What lies behind a held product: a photo or a generated shop, and rows of packs or piles of goods."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.data.dataset import DatasetLike
from retailkit.data.manifest import made_by
from retailkit.data.opening import open_part, path_of
from retailkit.errors import FileError, RetailkitError, first_few
from retailkit.imaging.images import decode_image, shrink
from retailkit.synth.layers import alpha_over, scaled_colour
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.steps import Params, random_item, uniform

_PHOTO_PX = 1024  # a scene shows at least half of a photo, so it needs no more
_CACHE_BYTES = 128 * 2**20  # for each process, which holds about 50 such photos
_SHELF_PX = 176  # what is generated is out of focus, so it is drawn small
_OTHER_COLOURS = (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)  # orders of the channels


class Backgrounds:
    """Known by content, so that renaming one changes no image. Those that cannot be read are listed in `problems`.

    Of the whole frames that capture saved, only the first of each take counts. `hashes` are those to draw from: a
    frame in which capture found a product is not, but can still be read for a replay.
    """

    def __init__(self, folder: DatasetLike) -> None:
        self.folder = path_of(folder)
        self._paths: dict[str, Path] = {}
        dataset = open_part(folder, "train")
        self.is_selection = dataset.is_selection
        is_captured = made_by(self.folder)[0] == "capture frames"
        if is_captured:
            dataset = dataset.filter(lambda sample: sample.fields.get("frame") == 0)
        problems, empty = [], set()
        for sample in dataset:
            path = dataset.path(sample)
            try:
                dataset.read(sample)
            except FileError as error:
                problems.append(error.problem(str(path)))
                continue
            self._paths.setdefault(str(sample.hash), path.absolute())
            if not (is_captured and sample.fields.get("boxes")):
                empty.add(str(sample.hash))
        if not self._paths:
            causes = first_few([str(problem) for problem in problems])
            raise FileError(self.folder, f"holds no background that can be read; see {causes}")
        self.problems, self.hashes = tuple(problems), sorted(empty)
        self.hash = content_hash("".join(self.hashes).encode())

    @cached(LRUCache(_CACHE_BYTES, lambda photo: photo.nbytes), lock=Lock())
    def read(self, digest: str) -> Image:
        if digest not in self._paths:
            raise FileError(self.folder, f"has no background with the hash {digest}; was one changed or removed?")
        path = self._paths[digest]
        return shrink(decode_image(read_unchanged(path, digest), path), _PHOTO_PX)


def as_backgrounds(given: DatasetLike | Backgrounds | None) -> Backgrounds | None:
    return given if given is None or isinstance(given, Backgrounds) else Backgrounds(given)


def draw_photo(photos: Backgrounds | None, rng: np.random.Generator) -> Params:
    """The hash of a scene's `background`, or None for a generated one, and the `window` that shows of it."""
    return {
        "background": random_item(rng, photos.hashes) if photos and photos.hashes else None,
        "window": [uniform(rng, span) for span in ((0.5, 1), (0, 1), (0, 1))],
    }


def background_photo(photos: Backgrounds | None, params: Params, size_px: int) -> Image | None:
    """The square that `draw_photo` chose, if it chose one."""
    if params["background"] is None:
        return None
    if photos is None:
        raise RetailkitError("this scene is set on a photo; give the `backgrounds` that it was made with")
    return photo_window(photos.read(params["background"]), params["window"], size_px)


def photo_window(photo: Image, window: list[float], size_px: int) -> Image:
    """The `window` is a square's side, left and top, each as a fraction of the most that it can be."""
    height, width = photo.shape[:2]
    side = max(1, round(window[0] * min(height, width)))
    left, top = round(window[1] * (width - side)), round(window[2] * (height - side))
    how = cv2.INTER_AREA if side > size_px else cv2.INTER_LINEAR
    return cv2.resize(photo[top : top + side, left : left + side], (size_px, size_px), interpolation=how)


def generated_background(size_px: int, rng: np.random.Generator) -> Image:
    """As RGBA, a shop out of focus: dim light, panels and labels of every size, and the bars of racks."""
    side = min(size_px, _SHELF_PX)
    tones = rng.random((4, 4, 1)) ** 1.5 * 200 + rng.random((4, 4, 3)) * 30
    image = cv2.resize(tones.astype(np.uint8), (side, side))
    for x, y, size, stretch, grey, colourful, *colour in rng.random((40, 9)).tolist():
        reach, vivid = side * (0.015 + 0.25 * size**3), colourful**3
        fill = [255 * (grey * (1 - vivid) + vivid * channel) for channel in colour]
        across, down = reach * (0.3 + stretch), reach * (1.3 - stretch)
        first, second = ((round(x * side + sign * across), round(y * side + sign * down)) for sign in (-1, 1))
        cv2.rectangle(image, first, second, fill, -1)
    for x, y, width, height, gap, grey, upright in rng.random((3, 7)).tolist():
        bars = image[int(y * side) :, int(x * side) :][: int(height * side / 2), : int(width * side)]
        (bars[:, :: 3 + int(8 * gap)] if upright < 0.6 else bars[:: 3 + int(8 * gap)])[:] = round(230 * grey)
    return _seen_askew(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), rng)


def shelf_rows(packs: Sequence[Pack], height: float, size_px: int, rng: np.random.Generator) -> Image:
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


def pile(pack: Pack, span: float, size_px: int, rng: np.random.Generator, most: int) -> Image:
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


def _with_shadow(pixels: Image) -> Image:
    """Darker towards its outline, as a round thing is, and with a shadow round it."""
    sigma = 0.08 * max(pixels.shape[:2])
    pixels = np.pad(pixels, [(round(2.5 * sigma),) * 2] * 2 + [(0, 0)])
    near = cv2.GaussianBlur(pixels[..., 3] / np.float32(255), (0, 0), sigma)
    colour, alpha = pixels[..., :3] * (0.3 + 0.7 * near)[..., None], np.maximum(pixels[..., 3], 255 * 1.6 * near)
    return np.dstack([colour, alpha.clip(0, 255)]).astype(np.uint8)


def _seen_askew(layer: Image, rng: np.random.Generator) -> Image:
    side = len(layer)
    angle, *shifts = rng.random(9).tolist()
    corners = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
    seen = (corners + (np.reshape(shifts, (4, 2)) - 0.5) @ (0.5, 0.5j)) * np.exp(1.1j * (angle - 0.5))
    here, there = ((np.stack([p.real, p.imag], 1).astype(np.float32) + 1) * side / 2 for p in (corners, seen))
    matrix = cv2.getPerspectiveTransform(here, there)
    return cv2.warpPerspective(layer, matrix, (side, side), borderMode=cv2.BORDER_REFLECT)
