"""Finds the images that repeat another. A k-d tree proposes pairs, which are then compared in detail.

The same view may be shifted a little, recompressed or blurred. It is proposed by its thumbnail's lowest frequencies,
and confirmed where a small linear filter, which is any mix of shift and blur, turns one thumbnail into the other.

An edited copy may be mirrored, rotated, cropped a little, letterboxed or made grey. It is proposed by the magnitudes of
its middle square's polar harmonics, whose phases give the rotation, and confirmed where the aligned squares agree.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from retailkit._core.opencv import cv2, single_threaded
from retailkit._core.types import Array, Features, Image, Transform
from retailkit.measure.measurements import SQUARE_PX, THUMBNAIL_PX, Measurements, similarity
from retailkit.measure.takes import is_captured

_CHUNK = 1024  # images that are described at once
_CACHED_PAIRS = 300_000  # comparisons of each kind that are remembered
_REACH_PX = 3  # how far the filter spans each way: 11% of a thumbnail
_SHIFTS_PX = (-1.0, 0.0, 1.0)  # each thumbnail is in the tree at these shifts, each way
_LEAST_SIMILARITY = 0.93  # thumbnails that correlate less are not compared
_RINGS = 6  # of the polar harmonics
_ORDERS = 8  # of the harmonics on each ring
_TURNS = 72  # rotations that are tried, each of them mirrored too
_LEAST_PHASE_FIT = 0.7  # squares whose harmonics correlate less at their best rotation are not compared
_GREY_LEVELS = 2  # a square whose channels differ less is compared in grey
_RADIUS_PX = 0.37 * SQUARE_PX  # of the disc that is compared
_DISC = np.hypot(*(np.mgrid[:SQUARE_PX, :SQUARE_PX] - (SQUARE_PX - 1) / 2)) <= _RADIUS_PX
_ROTATIONS = np.exp(-2j * np.pi * np.outer(np.arange(_ORDERS), np.arange(_TURNS)) / _TURNS)
_VARIANTS = (  # each square is in the tree with its disc at these sizes and offsets
    *((zoom, 0j) for zoom in (1, 0.9, 0.8, 1.11, 1.25)),
    *((zoom, 0.045 * SQUARE_PX * way) for zoom in (0.9, 1.11) for way in (1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j)),
)

Skip = Callable[[int, int], bool]


class _Limits(NamedTuple):
    tree_images: int  # bounds the memory
    neighbours: int  # points that a tree returns
    checks: int  # leaves that it visits for them
    radius: float  # between the unit vectors of a proposed pair
    tried: int  # images that are proposed for a query, from each tree
    residual: float  # the fraction of a repeat's detail that may differ
    strict_residual: float  # for a pair with different labels, since packshots of two flavours differ in little


_VIEWS = _Limits(150_000, neighbours=32, checks=128, radius=0.35, tried=5, residual=0.022, strict_residual=0.008)
_COPIES = _Limits(80_000, neighbours=24, checks=96, radius=0.5, tried=3, residual=0.16, strict_residual=0.1)


class RepeatSearch:
    """Images are given by their index in the measurements."""

    def __init__(self, measured: Measurements) -> None:
        self.measured = measured
        self._is_same_view = lru_cache(_CACHED_PAIRS)(self._compare_views)
        self._is_copy = lru_cache(_CACHED_PAIRS)(self._compare_squares)

    def pairs(self, queries: Sequence[int], among: Sequence[int], skip: Skip) -> Iterator[tuple[int, int, str]]:
        """(query, other, how) for all that must not lie in different subsets, less the pairs to `skip`."""
        return self.repeats(queries, among, skip)

    def repeats(self, queries: Sequence[int], among: Sequence[int], skip: Skip) -> Iterator[tuple[int, int, str]]:
        """Two captured crops are never copies of each other, although a product may be held alike in both."""
        captured = {index for index in (*queries, *among) if is_captured(self.measured.samples[index])}
        photos = [index for index in among if index not in captured]
        with single_threaded():
            yield from self.same_views(queries, among, skip)
            yield from self._copies([query for query in queries if query not in captured], among, skip)
            yield from self._copies([query for query in queries if query in captured], photos, skip)

    def same_views(self, queries: Sequence[int], among: Sequence[int], skip: Skip) -> Iterator[tuple[int, int, str]]:
        for proposed in _propose(self._describe_views, _VIEWS, queries, among):
            for query, other, _ in proposed:
                if not skip(query, other) and self._is_same_view(*sorted((query, other))):
                    yield query, other, "the same view as"

    def _copies(self, queries: Sequence[int], among: Sequence[int], skip: Skip) -> Iterator[tuple[int, int, str]]:
        for proposed in _propose(self._describe_squares, _COPIES, queries, among):
            for query, other, variant, rotation in self._with_rotations(np.array(proposed)):
                if not skip(query, other) and self._is_copy(query, other, variant, rotation):
                    yield query, other, "an edited copy of"

    def _most_residual(self, limits: _Limits, *pair: int) -> float:
        labels = {self.measured.samples[index].label for index in pair} - {None}
        return limits.strict_residual if len(labels) > 1 else limits.residual

    def _describe_views(self, images: Sequence[int], with_variants: bool) -> Features:
        shifts = _SHIFTS_PX if with_variants else (0,)
        pixels = np.array([self.measured.thumbnail(index).ravel() for index in images], np.float32)
        frequencies = (pixels @ _cosine_basis(shifts)).reshape(len(images), len(shifts) ** 2, -1)
        return frequencies / (np.sqrt(np.einsum("ijk,ijk->ij", frequencies, frequencies))[..., None] + 1)

    def _compare_views(self, *pair: int) -> bool:
        thumbnails = list(map(self.measured.thumbnail, pair))
        if similarity(*thumbnails) < _LEAST_SIMILARITY:
            return False
        sharper, softer = sorted(thumbnails, key=_sharpness, reverse=True)
        residual, limit = _filter_residual(sharper, softer), self._most_residual(_VIEWS, *pair)
        if limit <= residual <= 3 * _VIEWS.residual:  # a camera blurs light, not pixel values
            residual = _filter_residual(np.square(sharper / np.float32(16)), np.square(softer / np.float32(16)))
        return residual < limit

    def _greys(self, images: Sequence[int]) -> Features:
        return _grey(np.vstack([self.measured.square(index) for index in images])).reshape(len(images), -1)

    def _describe_squares(self, images: Sequence[int], with_variants: bool) -> Features:
        harmonics = _harmonics(self._greys(images), slice(None if with_variants else 1))
        invariants = np.abs(harmonics)
        invariants[..., 0] = harmonics[..., 0].real
        invariants = invariants.reshape(len(images), -1, _RINGS * _ORDERS)
        return invariants / (np.linalg.norm(invariants, axis=2, keepdims=True) + 1e-3)

    def _with_rotations(self, proposed: Array) -> list[list[int]]:
        """Those rows of (query, other, variant) whose harmonics agree in phase, each with its best rotation. The
        rotations from `_TURNS` on are mirrored."""
        own = _harmonics(self._greys(proposed[:, 0].tolist()), slice(1))[:, 0]
        theirs, greys = np.empty_like(own), self._greys(proposed[:, 1].tolist())
        for variant in np.unique(proposed[:, 2]):
            rows = proposed[:, 2] == variant
            theirs[rows] = _harmonics(greys[rows], slice(variant, variant + 1))[:, 0]
        products = np.stack([(own.conj() * theirs).sum(axis=1), (own * theirs).sum(axis=1)], axis=1)
        fits = (products.reshape(-1, _ORDERS) @ _ROTATIONS).real.reshape(len(proposed), -1)
        lengths = np.linalg.norm(own, axis=(1, 2)) * np.linalg.norm(theirs, axis=(1, 2)) + 1e-6
        return np.column_stack([proposed, fits.argmax(axis=1)])[fits.max(axis=1) >= _LEAST_PHASE_FIT * lengths].tolist()

    def _compare_squares(self, query: int, other: int, variant: int, rotation: int) -> bool:
        mirrored, step = divmod(rotation, _TURNS)
        zoom, offset = _VARIANTS[variant]
        middle = (SQUARE_PX - 1) / 2 * (1 + 1j)
        across = zoom * np.exp(2j * np.pi * step / _TURNS)
        down = across * (-1j if mirrored else 1j)
        columns = np.array([across, down, middle + offset - middle.real * (across + down)])
        guess = np.array([columns.real, columns.imag], np.float32)
        residual = _aligned_residual(self.measured.square(query), self.measured.square(other), guess)
        return residual < self._most_residual(_COPIES, query, other)


def _propose(
    describe: Callable[[Sequence[int], bool], Features], limits: _Limits, queries: Sequence[int], among: Sequence[int]
) -> Iterator[list[tuple[int, int, int]]]:
    """Batches of (query, other, variant), for each query's nearest images. `describe` gives unit vectors by image and
    variant."""
    for images in _chunks(among, limits.tree_images) if queries else ():
        _, variants, width = describe(images[:1], True).shape
        points = np.empty((len(images), variants, width), np.float32)  # the tree does not keep its own copy
        for start in range(0, len(images), _CHUNK):
            points[start : start + _CHUNK] = describe(images[start : start + _CHUNK], True)
        cv2.setRNGSeed(0)
        tree = cv2.flann.Index(points.reshape(-1, width), {"algorithm": 1, "trees": 2})  # randomised k-d trees
        count = min(limits.neighbours, len(images) * variants)
        for chunk in _chunks(queries, _CHUNK):
            found, squares = tree.knnSearch(describe(chunk, False)[:, 0], count, params={"checks": limits.checks})
            proposed = list[tuple[int, int, int]]()
            for query, rows, is_near in zip(chunk, found, squares < limits.radius**2, strict=True):
                nearest: dict[int, int] = {}
                for row in rows[is_near].tolist():
                    nearest.setdefault(images[row // variants], row % variants)
                nearest.pop(query, None)
                proposed += [(query, other, variant) for other, variant in nearest.items()][: limits.tried]
            if proposed:
                yield proposed


def _chunks(images: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (images[start : start + size] for start in range(0, len(images), size))


@cache
def _cosine_basis(shifts: tuple[float, ...]) -> Array:
    """Cosines of brightness and colour that fade out towards the border, where a shifted view has other content."""
    columns = []
    for down, across in itertools.product(shifts, repeat=2):
        y, x = (((np.arange(THUMBNAIL_PX) + 0.5 - shift) / THUMBNAIL_PX - 0.5) * 1.1 + 0.5 for shift in (down, across))
        window = np.outer(*(np.sqrt(np.sin(np.pi * at.clip(0, 1)).clip(0)) for at in (y, x)))
        for colour, count in ((1, 1, 1), 6), ((1.5, -1.5, 0), 3), ((0.8, 0.8, -1.6), 3):
            for u, v in itertools.product(range(count), repeat=2):
                if 0 < u + v <= count:
                    wave = np.outer(np.cos(np.pi * u * y), np.cos(np.pi * v * x))
                    wave = window * (wave - (wave * window).sum() / window.sum()) * (0.6 if u * v == 0 else 1)
                    columns.append((wave[..., None] * colour).ravel())
    return np.array(columns, np.float32).T


def _sharpness(small: Image) -> float:
    inner = small[_REACH_PX:-_REACH_PX, _REACH_PX:-_REACH_PX].astype(np.float32)
    return float(cv2.Laplacian(inner, -1).var() / (inner.var() + 1))


def _filter_residual(original: Image, copy: Image) -> float:
    """The fraction of one thumbnail's variance that no filtering or slight zoom of another accounts for."""
    inner = THUMBNAIL_PX - 2 * _REACH_PX
    planes = np.ascontiguousarray(original.transpose(2, 0, 1), np.float32)
    wanted = np.ascontiguousarray(copy[_REACH_PX:-_REACH_PX, _REACH_PX:-_REACH_PX].transpose(2, 0, 1), np.float32)
    shifted = sliding_window_view(planes - planes.mean(), (inner, inner), axis=(1, 2)).transpose(1, 2, 0, 3, 4)
    # A filter that changes evenly from one side to the other is a zoom or a rotation.
    near = shifted[_REACH_PX - 1 : _REACH_PX + 2, _REACH_PX - 1 : _REACH_PX + 2]
    ramp = np.linspace(-1, 1, inner, dtype=np.float32)
    terms = np.vstack([part.reshape(-1, 3, inner**2) for part in (shifted, near * ramp, near * ramp[:, None])])
    terms -= terms.mean(axis=2, keepdims=True)
    matrix = terms.reshape(len(terms), -1)
    goal = (wanted - wanted.mean(axis=(1, 2), keepdims=True)).ravel()
    weights = np.linalg.solve(matrix @ matrix.T + 100 * np.eye(len(matrix), dtype=np.float32), matrix @ goal)
    return float(np.square(goal - weights @ matrix).sum() / (goal @ goal)) if goal.any() else 1


def _harmonics(greys: Features, variants: slice) -> Array:
    """By image, variant, ring and angular order."""
    basis = _harmonic_basis()[variants]
    values = greys @ basis.reshape(-1, SQUARE_PX**2).T
    return values.view(np.complex64).reshape(len(greys), len(basis), _RINGS, _ORDERS)


@cache
def _harmonic_basis() -> Array:
    """For each variant, the real and imaginary part of each harmonic. Higher orders count for more, since a photo has
    little of them."""
    y, x = np.mgrid[:SQUARE_PX, :SQUARE_PX] - (SQUARE_PX - 1) / 2
    rows = []
    for (zoom, offset), ring, order in itertools.product(_VARIANTS, range(_RINGS), range(_ORDERS)):
        place = (x + 1j * y - offset) / (zoom * _RADIUS_PX)
        band = np.exp(-(((np.abs(place) - (ring + 0.7) / _RINGS) * _RINGS / 0.75) ** 2))
        disc = np.exp(-((np.abs(place) / 0.9) ** 6))
        wave = band / band.sum() * np.exp(1j * order * np.angle(place))
        wave = (wave - disc / disc.sum() * wave.sum()) * np.sqrt((1 + order) * (1 + ring)) * (order <= 2 + 2 * ring)
        rows += [wave.real.ravel(), wave.imag.ravel()]
    return np.array(rows, np.float32).reshape(len(_VARIANTS), -1, SQUARE_PX**2)


def _aligned_residual(first: Image, second: Image, guess: Transform) -> float:
    """The fraction of the detail that differs between two squares, at their best alignment near the `guess`."""
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3
    inside = cv2.warpAffine(_DISC.view(np.uint8), guess, _DISC.shape, flags=cv2.INTER_NEAREST)
    try:
        _, matrix = cv2.findTransformECC(_grey(first), _grey(second), guess, cv2.MOTION_AFFINE, stop, inside, 3)
    except cv2.error:  # it did not converge
        return 1
    largest, smallest = np.linalg.svd(matrix[:, :2], compute_uv=False)
    if smallest < 0.8 * largest:
        return 1
    is_grey = min(np.ptp(square, axis=2).mean() for square in (first, second)) < _GREY_LEVELS
    one, other = (_grey(square) if is_grey else square.astype(np.float32) for square in (first, second))
    how = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(other, matrix, _DISC.shape, flags=how, borderMode=cv2.BORDER_REPLICATE)
    a, b = ((cv2.GaussianBlur(x, (0, 0), 0.8) - cv2.GaussianBlur(x, (0, 0), 2))[_DISC].ravel() for x in (one, aligned))
    return 1 - max(float(a @ b), 0) ** 2 / (float(a @ a) * float(b @ b) + len(a) ** 2)


def _grey(square: Image) -> Image:
    return cv2.cvtColor(square, cv2.COLOR_RGB2GRAY).astype(np.float32)
