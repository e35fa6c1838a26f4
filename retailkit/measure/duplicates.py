"""Near-duplicates: one view, shifted a little, recompressed or blurred.

Each image is a small thumbnail. A k-d tree over their coarsest shapes proposes pairs, and a pair is confirmed where
some filter of a few pixels, which is any mix of shift and blur, turns one thumbnail into the other.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from retailkit._core.opencv import cv2, single_threaded
from retailkit._core.types import Pixels
from retailkit.measure.copies import CopySearch
from retailkit.measure.measurements import SIDE, Measurements, similarity
from retailkit.measure.takes import DisjointSets, is_captured, take_of

_REACH = 3  # thumbnail pixels that a filter spans each way: 11% of the side
_SHIFTS = (-1.0, 0.0, 1.0)  # each thumbnail is in the tree at these shifts, each way
_NEIGHBOURS, _TRIED, _CHECKS, _TREES = 32, 5, 128, 2
_NEAR = 0.35
_ALIKE = 0.93
_UNEXPLAINED, _UNEXPLAINED_STRICTLY = 0.022, 0.008
_KD_TREE = 1
_TREE_IMAGES, _CHUNK, _REMEMBERED = 150_000, 1024, 600_000  # these bound the memory


def same_view(first: Pixels, second: Pixels, strictly: bool = False) -> bool:
    """For two thumbnails. Packshots of two flavours differ in little, so they are compared `strictly`."""
    limit = _UNEXPLAINED_STRICTLY if strictly else _UNEXPLAINED
    if similarity(first, second) < _ALIKE:
        return False
    sharper, softer = sorted((first, second), key=lambda small: -_sharpness(small))
    if (left := unexplained(sharper, softer)) < limit or left > 3 * _UNEXPLAINED:
        return left < limit
    # A camera blurs light, not pixel values.
    return unexplained(np.square(sharper / np.float32(16)), np.square(softer / np.float32(16))) < limit


def unexplained(original: Pixels, copy: Pixels) -> float:
    """The fraction of one thumbnail's variance that no filtering or slight zoom of another accounts for."""
    row, inner = 2 * _REACH + 1, SIDE - 2 * _REACH
    planes, wanted = (
        np.ascontiguousarray(small.transpose(2, 0, 1), np.float32)
        for small in (original, copy[_REACH:-_REACH, _REACH:-_REACH])
    )
    terms = np.empty((row**2 + 18, 3, inner, inner), np.float32)
    shifted = terms[: row**2].reshape(row, row, 3, inner, inner)
    shifted[:] = sliding_window_view(planes - planes.mean(), (inner, inner), axis=(1, 2)).transpose(1, 2, 0, 3, 4)
    # A filter that changes evenly from one side to the other is a zoom or a rotation.
    near, ramp = (
        shifted[_REACH - 1 : _REACH + 2, _REACH - 1 : _REACH + 2].reshape(9, 3, inner, inner),
        np.linspace(-1, 1, inner, dtype=np.float32),
    )
    terms[row**2 : -9], terms[-9:] = near * ramp, near * ramp[:, None]
    terms -= terms.mean(axis=(2, 3), keepdims=True)
    matrix, goal = terms.reshape(len(terms), -1), (wanted - wanted.mean(axis=(1, 2), keepdims=True)).ravel()
    weights = np.linalg.solve(matrix @ matrix.T + 100 * np.eye(len(matrix), dtype=np.float32), matrix @ goal)
    return float(np.square(goal - weights @ matrix).sum() / (goal @ goal)) if goal.any() else 1


class DuplicateSearch:
    """Searches among thumbnails, which `thumbnail_of` gives by number. It remembers the pairs that it has tried.
    Those that are `unlikely` must agree more closely."""

    def __init__(self, thumbnail_of: Callable[[int], Pixels], unlikely: Callable[[int, int], bool]) -> None:
        self._thumbnail, self._unlikely = thumbnail_of, unlikely
        self._tried: dict[int, bool] = {}

    def pairs(
        self, queries: Sequence[int], among: Sequence[int], skip: Callable[[int, int], bool]
    ) -> Iterator[tuple[int, int]]:
        """(query, other) for near-duplicates. Only a query's nearest few in each tree are tried, less those to
        `skip`."""
        with single_threaded():
            for start in range(0, len(among) if queries else 0, _TREE_IMAGES):
                for query, others in self._nearest(queries, among[start : start + _TREE_IMAGES]):
                    yield from ((query, o) for o in others if not skip(query, o) and self._same_view(query, o))

    def _nearest(self, queries: Sequence[int], among: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
        cv2.setRNGSeed(0)
        shapes = self._shapes(among, _SHIFTS)  # the index does not keep its own copy
        index = cv2.flann.Index(shapes, {"algorithm": _KD_TREE, "trees": _TREES})
        for start in range(0, len(queries), _CHUNK):
            chunk = queries[start : start + _CHUNK]
            found, distances = index.knnSearch(
                self._shapes(chunk, (0,)), min(_NEIGHBOURS, len(shapes)), params={"checks": _CHECKS}
            )
            for query, rows, near in zip(chunk, found // len(_SHIFTS) ** 2, distances < _NEAR**2, strict=True):
                yield query, [among[row] for row in dict.fromkeys(rows[near].tolist()) if among[row] != query][:_TRIED]

    def _same_view(self, one: int, other: int) -> bool:
        first, second = sorted((one, other))
        if (key := first << 32 | second) not in self._tried:
            if len(self._tried) == _REMEMBERED:
                self._tried.clear()
            self._tried[key] = same_view(self._thumbnail(first), self._thumbnail(second), self._unlikely(first, second))
        return self._tried[key]

    def _shapes(self, places: Sequence[int], shifts: tuple[float, ...]) -> Pixels:
        """For each thumbnail at each shift, a unit vector of its lowest frequencies of brightness and colour."""
        basis = _basis(shifts)
        shapes = np.empty((len(places), basis.shape[1]), np.float32)
        for start in range(0, len(places), _CHUNK):
            chunk = np.array([self._thumbnail(place) for place in places[start : start + _CHUNK]])
            np.matmul(chunk.reshape(len(chunk), -1).astype(np.float32), basis, out=shapes[start : start + _CHUNK])
        shapes = shapes.reshape(len(places) * len(shifts) ** 2, -1)
        shapes /= np.sqrt(np.einsum("ij,ij->i", shapes, shapes))[:, None] + 1
        return shapes


def _sharpness(small: Pixels) -> float:
    inner = small[_REACH:-_REACH, _REACH:-_REACH].astype(np.float32)
    return float(cv2.Laplacian(inner, -1).var() / (inner.var() + 1))


@cache
def _basis(shifts: tuple[float, ...]) -> Pixels:
    """Cosines that fade out towards the border, where a shifted copy has other content."""
    columns = []
    for down, across in itertools.product(shifts, repeat=2):
        y, x = (((np.arange(SIDE) + 0.5 - shift) / SIDE - 0.5) * 1.1 + 0.5 for shift in (down, across))
        window = np.outer(*(np.sqrt(np.sin(np.pi * at.clip(0, 1)).clip(0)) for at in (y, x)))
        for colour, count in ((1, 1, 1), 6), ((1.5, -1.5, 0), 3), ((0.8, 0.8, -1.6), 3):
            for u, v in itertools.product(range(count), repeat=2):
                if 0 < u + v <= count:
                    wave = np.outer(np.cos(np.pi * u * y), np.cos(np.pi * v * x))
                    wave = window * (wave - (wave * window).sum() / window.sum()) * (0.6 if u * v == 0 else 1)
                    columns.append((wave[..., None] * colour).ravel())
    return np.array(columns, np.float32).T


class RepeatSearch:
    """Images are given by their index in the measurements."""

    def __init__(self, measured: Measurements) -> None:
        def labels_differ(first: int, second: int) -> bool:
            return len({samples[first].label, samples[second].label} - {None}) > 1

        self._samples = samples = measured.samples
        self._views = DuplicateSearch(measured.thumbnail, labels_differ)
        self._copies = CopySearch(measured.square, labels_differ)

    def pairs(
        self, queries: Sequence[int], among: Sequence[int], skip: Callable[[int, int], bool]
    ) -> Iterator[tuple[int, int, str]]:
        """(query, other, how), less the pairs to `skip`. Two captured crops are never copies of each other, although a
        product may be held alike in both."""
        yield from ((*pair, "the same view as") for pair in self._views.pairs(queries, among, skip))
        captured = {index for index in (*queries, *among) if is_captured(self._samples[index])}
        for own, others in (
            ([query for query in queries if query not in captured], among),
            ([query for query in queries if query in captured], [other for other in among if other not in captured]),
        ):
            yield from ((*pair, "an edited copy of") for pair in self._copies.pairs(own, others, skip))


def find_originals(measured: Measurements) -> dict[int, int]:
    """For each duplicate, the image to keep: the largest, then the one with the shortest name.

    Frames of one take are alike by design, as are synthetic images and their source, and a fixed camera repeats views
    from take to take. Among those, only identical files count.
    """
    samples, joined, first = measured.samples, DisjointSets(len(measured.samples)), dict[object, int]()
    for index, sample in enumerate(samples):
        joined.join(index, first.setdefault(measured.pixel_hashes.get(sample.hash or "", sample.hash), index))

    def are_related(one: int, other: int) -> bool:
        take = take_of(samples[one])
        return joined.of(one) == joined.of(other) or (take is not None and take == take_of(samples[other]))

    photos = [index for index, sample in enumerate(samples) if not sample.fields.get("params")]
    loose = [index for index in photos if not is_captured(samples[index])]
    for query, other, _ in RepeatSearch(measured).pairs(loose, photos, are_related):
        joined.join(query, other)
    groups = defaultdict(list)
    for index in range(len(samples)):
        groups[joined.of(index)].append(index)
    originals: dict[int, int] = {}
    for members in groups.values():
        kept = min(members, key=lambda index: (-measured.sides_px[index], len(samples[index].file.rpartition("/")[2])))
        originals |= {index: kept for index in members if index != kept}
    return originals
