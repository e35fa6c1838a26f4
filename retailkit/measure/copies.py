"""Edited copies: one picture mirrored, rotated, cropped a little, letterboxed or made grey.

Each image is a small square from its middle, without any plain border. The magnitudes of its polar harmonics do not
change when it is rotated or mirrored, so a k-d tree over those proposes pairs. Their phases give the rotation, and a
pair is confirmed where the two squares agree in detail once they are aligned.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache

import numpy as np

from retailkit._core.opencv import cv2, single_threaded
from retailkit._core.types import Pixels
from retailkit.measure.measurements import SQUARE_PX

_RADIUS = 0.37 * SQUARE_PX
_RINGS, _ORDERS, _TURNS = 6, 8, 72
_VARIANTS = (
    *((zoom, 0j) for zoom in (1, 0.9, 0.8, 1.11, 1.25)),
    *((zoom, 0.045 * SQUARE_PX * way) for zoom in (0.9, 1.11) for way in (1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j)),
)
"""Each square is in the tree with its disc at these sizes and offsets."""
_NEIGHBOURS, _TRIED, _CHECKS, _TREES, _KD_TREE = 8, 3, 96, 2, 1
_NEAR, _PROMISING = 0.5, 0.7
_UNEXPLAINED, _UNEXPLAINED_STRICTLY = 0.16, 0.1
_TREE_IMAGES, _CHUNK = 80_000, 1024
_GREY_LEVELS = 2


class CopySearch:
    """Searches among squares, which `square_of` gives by number. Pairs that are `unlikely` must agree more closely."""

    def __init__(self, square_of: Callable[[int], Pixels], unlikely: Callable[[int, int], bool]) -> None:
        self._square, self._unlikely = square_of, unlikely
        self._unexplained = lru_cache(300_000)(self._compare)

    def pairs(
        self, queries: Sequence[int], among: Sequence[int], skip: Callable[[int, int], bool]
    ) -> Iterator[tuple[int, int]]:
        """As for `DuplicateSearch`."""
        with single_threaded():
            for start in range(0, len(among) if queries else 0, _TREE_IMAGES):
                for query, other, *alignment in self._nearest(queries, among[start : start + _TREE_IMAGES]):
                    limit = _UNEXPLAINED_STRICTLY if self._unlikely(query, other) else _UNEXPLAINED
                    if not skip(query, other) and self._unexplained(query, other, *alignment) < limit:
                        yield query, other

    def _nearest(self, queries: Sequence[int], among: Sequence[int]) -> Iterator[list[int]]:
        cv2.setRNGSeed(0)
        chunks = (among[start : start + _CHUNK] for start in range(0, len(among), _CHUNK))
        points = np.concatenate([self._invariants(chunk, len(_VARIANTS)) for chunk in chunks])
        index = cv2.flann.Index(points, {"algorithm": _KD_TREE, "trees": _TREES})
        for start in range(0, len(queries), _CHUNK):
            chunk, most = queries[start : start + _CHUNK], min(3 * _NEIGHBOURS, len(points))
            found, distances = index.knnSearch(self._invariants(chunk, 1), most, params={"checks": _CHECKS})
            proposed = list[tuple[int, int, int]]()
            for query, rows, near in zip(chunk, found, distances < _NEAR**2, strict=True):
                best: dict[int, int] = {}
                for place, variant in (divmod(row, len(_VARIANTS)) for row in rows[near].tolist()):
                    if among[place] != query and len(best) < _TRIED:
                        best.setdefault(among[place], variant)
                proposed += ((query, other, variant) for other, variant in best.items())
            yield from self._promising(np.array(proposed)) if proposed else ()

    def _promising(self, proposed: Pixels) -> list[list[int]]:
        """Those rows of (query, other, variant) whose harmonics agree in phase, each with its best rotation. The
        rotations from `_TURNS` on are mirrored."""
        own = _harmonics(self._greys(proposed[:, 0].tolist()), slice(1))[:, 0]
        theirs, greys = np.empty_like(own), self._greys(proposed[:, 1].tolist())
        for variant in np.unique(proposed[:, 2]):
            rows = proposed[:, 2] == variant
            theirs[rows] = _harmonics(greys[rows], slice(variant, variant + 1))[:, 0]
        products = np.stack([(own.conj() * theirs).sum(axis=1), (own * theirs).sum(axis=1)], axis=1)
        fits = (products.reshape(-1, _ORDERS) @ _rotations()).real.reshape(len(proposed), -1)
        lengths = np.linalg.norm(own, axis=(1, 2)) * np.linalg.norm(theirs, axis=(1, 2)) + 1e-6
        return np.column_stack([proposed, fits.argmax(axis=1)])[fits.max(axis=1) >= _PROMISING * lengths].tolist()

    def _greys(self, places: Sequence[int]) -> Pixels:
        return _grey(np.vstack([self._square(place) for place in places])).reshape(len(places), -1)

    def _invariants(self, places: Sequence[int], variants: int) -> Pixels:
        harmonics = _harmonics(self._greys(places), slice(variants))
        values = np.abs(harmonics)
        values[..., 0] = harmonics[..., 0].real
        values = values.reshape(len(places) * variants, -1)
        return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-3)

    def _compare(self, query: int, other: int, variant: int, rotation: int) -> float:
        """The fraction of the detail that differs between two squares at their best alignment."""
        mirrored, step = divmod(rotation, _TURNS)
        (zoom, offset), middle = _VARIANTS[variant], (SQUARE_PX - 1) / 2 * (1 + 1j)
        across = zoom * np.exp(2j * np.pi * step / _TURNS)
        down = across * (-1j if mirrored else 1j)
        origin = middle + offset - middle.real * (across + down)
        guess = np.array([[part.real, part.imag] for part in (across, down, origin)], np.float32).T.copy()
        return _residual(self._square(query), self._square(other), guess)


def _residual(first: Pixels, second: Pixels, guess: Pixels) -> float:
    try:
        stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3
        disc = _disc().view(np.uint8)
        inside = cv2.warpAffine(disc, guess, disc.shape, flags=cv2.INTER_NEAREST)
        matrix = cv2.findTransformECC(_grey(first), _grey(second), guess, cv2.MOTION_AFFINE, stop, inside, 3)[1]
    except cv2.error:  # it did not converge
        return 1
    largest, smallest = np.linalg.svd(matrix[:, :2], compute_uv=False)
    if smallest < 0.8 * largest:
        return 1
    is_grey = min(np.ptp(square, axis=2).mean() for square in (first, second)) < _GREY_LEVELS
    one, other = (_grey(square) if is_grey else square.astype(np.float32) for square in (first, second))
    how = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(other, matrix, disc.shape, flags=how, borderMode=cv2.BORDER_REPLICATE)
    a, b = (
        (cv2.GaussianBlur(x, (0, 0), 0.8) - cv2.GaussianBlur(x, (0, 0), 2))[_disc()].ravel() for x in (one, aligned)
    )
    return 1 - max(float(a @ b), 0) ** 2 / (float(a @ a) * float(b @ b) + len(a) ** 2)


def _grey(square: Pixels) -> Pixels:
    return cv2.cvtColor(square, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _harmonics(greys: Pixels, variants: slice) -> Pixels:
    """By image, variant, ring and angular order."""
    basis = _harmonic_basis()[variants]
    values = greys @ basis.reshape(-1, SQUARE_PX**2).T
    return values.view(np.complex64).reshape(len(greys), len(basis), _RINGS, _ORDERS)


@cache
def _harmonic_basis() -> Pixels:
    """For each variant, the real and imaginary part of each harmonic. Higher orders count for more, since a photo has
    little of them."""
    y, x = np.mgrid[:SQUARE_PX, :SQUARE_PX] - (SQUARE_PX - 1) / 2
    rows = []
    for (zoom, offset), ring, order in itertools.product(_VARIANTS, range(_RINGS), range(_ORDERS)):
        place = (x + 1j * y - offset) / (zoom * _RADIUS)
        band = np.exp(-(((np.abs(place) - (ring + 0.7) / _RINGS) * _RINGS / 0.75) ** 2))
        disc = np.exp(-((np.abs(place) / 0.9) ** 6))
        wave = band / band.sum() * np.exp(1j * order * np.angle(place))
        wave = (wave - disc / disc.sum() * wave.sum()) * np.sqrt((1 + order) * (1 + ring)) * (order <= 2 + 2 * ring)
        rows += [wave.real.ravel(), wave.imag.ravel()]
    return np.array(rows, np.float32).reshape(len(_VARIANTS), -1, SQUARE_PX**2)


@cache
def _rotations() -> Pixels:
    return np.exp(-2j * np.pi * np.outer(np.arange(_ORDERS), np.arange(_TURNS)) / _TURNS)


@cache
def _disc() -> Pixels:
    return np.hypot(*(np.mgrid[:SQUARE_PX, :SQUARE_PX] - (SQUARE_PX - 1) / 2)) <= _RADIUS
