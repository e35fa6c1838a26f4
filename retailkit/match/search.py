"""The catalogue's packshots, made ready for matching."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from retailkit._core.cache import Cache
from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.parallel import Workers, parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_image, decode_with_alpha, shrink
from retailkit.imaging.outline import convex_cut_out
from retailkit.match.features import Features, Index, find_features, place
from retailkit.match.templates import Template

SIDE_PX = 160
"""A packshot's longer side when it is compared."""
_FEATURE_PX, _MAX_FEATURES, _MIN_FEATURES = 200, 250, 12
_TILTS = ((1, 1), (0.55, 1), (1, 0.55))


class Reference(NamedTuple):
    """One packshot, cut out. Its `features` are those of three tilts, placed in the `cut_out`."""

    cut_out: Pixels
    features: Features


@dataclass(frozen=True)
class Catalogue:
    """`products` has each reference's product. `digest` changes with any packshot."""

    references: list[Reference]
    products: list[str]
    digest: str
    problems: list[Problem]

    @classmethod
    def read(cls, dataset: Dataset, workers: Workers, progress: Progress | None) -> "Catalogue":
        prepare, paths = partial(_prepare, Path.cwd()), [dataset.path(sample) for sample in dataset]
        prepared = list(parallel_map(prepare, paths, workers=workers, progress=progress))
        problems = [item for item in prepared if isinstance(item, Problem)]
        usable = [
            (s.label or "", item) for s, item in zip(dataset, prepared, strict=True) if isinstance(item, Reference)
        ]
        if not usable:
            raise FileError(dataset.root, f"holds no packshot that can be matched; for example, {problems[0]}")
        digest = content_hash(b"".join(reference.cut_out.tobytes() for _, reference in usable))
        return cls([reference for _, reference in usable], [name for name, _ in usable], digest, problems)


def _prepare(start: Path, path: Path) -> Reference | Problem:
    try:
        image = shrink(decode_with_alpha(read_bytes(start / path), path), 4 * _FEATURE_PX)
    except FileError as error:
        return error.problem(str(path))
    pack = convex_cut_out(image)
    if pack is None:  # no plain background: the pack is taken to fill the picture
        pack = np.dstack([image[..., :3], np.full(image.shape[:2], 255, np.uint8)])
    alpha = pack[..., 3:] / np.float32(255)
    pack = shrink(np.dstack([(pack[..., :3] * alpha + 255 * (1 - alpha)).astype(np.uint8), pack[..., 3]]), _FEATURE_PX)
    side = max(pack.shape[:2])
    size = [max(8, round(length * SIDE_PX / side)) for length in pack.shape[1::-1]]
    stretches = (np.multiply(tilt, _FEATURE_PX / side) for tilt in _TILTS)
    found = Features.joined([find_features(pack[..., :3], tuple(s), _MAX_FEATURES, pack[..., 3]) for s in stretches])
    if len(found.places) < _MIN_FEATURES:
        return Problem(str(path), "shows too little print to be matched; give a sharper or larger packshot")
    scale = np.float32(SIDE_PX / side)
    features = Features((found.places + 0.5 + 0.5j) * scale - 0.5 - 0.5j, found.frames * scale, found.descriptors)
    return Reference(cv2.resize(pack, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR), features)


WORKING_PX = 360
_FIRST_SCALE, _SECOND_SCALE = (250, 450), (180, 300)  # the size at which features are found, and how many
_DOUBTFUL = 0.1, 0.3
_SHORTLIST, _COMPARED, _CLOSE = 4, 3, 0.7


class Candidate(NamedTuple):
    """`homography` leads from the reference into the image once shrunk to `WORKING_PX`, row by row.
    `shown_at_middle` is low where something other than a hand hides the pack at the middle of the image."""

    reference: int
    score: float
    homography: list[float]
    shown_at_middle: float

    def matrix(self) -> Pixels:
        return np.reshape(self.homography, (3, 3))


class SearchResult(NamedTuple):
    """An image's candidates, the best first."""

    size_wh: tuple[int, int]
    candidates: list[Candidate]


class Searcher:
    """The index is built in the process that uses it."""

    def __init__(self, references: Sequence[Reference]) -> None:
        self._references = references
        self._templates: dict[int, Template] = {}

    @cached_property
    def _index(self) -> Index:
        return Index([reference.features for reference in self._references])

    def __getstate__(self) -> dict[str, object]:
        return {"_references": self._references, "_templates": {}}

    def __call__(self, task: tuple[Path, str | None]) -> bytes | Problem:
        """The `SearchResult`, as JSON, for an image with a path and a content hash."""
        try:
            image = decode_image(read_unchanged(*task), task[0])
        except FileError as error:
            return error.problem(str(task[0]))
        return json.dumps([image.shape[1::-1], self.search(shrink(image, WORKING_PX))]).encode()

    def search(self, image: Pixels) -> list[Candidate]:
        """A doubtful score often comes of a poor alignment, so other features get a try."""
        candidates = self._search_at_scale(image, *_FIRST_SCALE)
        if candidates and _DOUBTFUL[0] < candidates[0].score < _DOUBTFUL[1]:
            candidates += self._search_at_scale(image, *_SECOND_SCALE)
        best: dict[int, Candidate] = {}
        for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
            best.setdefault(candidate.reference, candidate)
        return list(best.values())

    def _search_at_scale(self, image: Pixels, side_px: int, most_features: int) -> list[Candidate]:
        stretch = side_px / max(image.shape[:2])
        features = find_features(image, (stretch, stretch), most_features)
        tried = (
            (n, place(self._references[n].features, features, SIDE_PX))
            for n in self._index.shortlist(features, _SHORTLIST)
        )
        placed = sorted(((n, found) for n, found in tried if found), key=lambda pair: -pair[1].inliers)
        likely = [(n, found.homography) for n, found in placed[:_COMPARED] if found.inliers >= placed[0][1].inliers / 3]
        fits = sorted((self._fit(image, *pair) for pair in likely), key=lambda fit: -fit.score)
        if len(fits) > 1 and fits[1].score > _CLOSE * fits[0].score:
            # Flavours share their layout, so the luckier alignment must not decide: each may start from the other's.
            tries = [(own, self._fit(image, own.reference, other.homography)) for own, other in (fits[:2], fits[1::-1])]
            fits[:2] = [max(pair, key=lambda fit: fit.score) for pair in tries]
        hue = max((fit.hue for fit in fits if fit.score > _CLOSE * fits[0].score), default=1) or 1
        scores = (round(fit.score * min(1, fit.hue / hue) ** 2, 4) for fit in fits)
        candidates = [
            Candidate(fit.reference, s, fit.homography.ravel().tolist(), fit.shown_at_middle)
            for fit, s in zip(fits, scores, strict=True)
        ]
        return sorted(candidates, key=lambda candidate: -candidate.score)

    def _fit(self, image: Pixels, number: int, homography: Pixels) -> "_Fit":
        if number not in self._templates:
            self._templates[number] = Template(self._references[number].cut_out)
        template = self._templates[number]
        homography = template.refined(image, homography)
        similarity = template.compare(template.laid_over(image, homography))
        shown = template.shown_at_middle(similarity, homography, (image.shape[1], image.shape[0]))
        return _Fit(number, homography, *template.score(similarity), round(shown, 3))


def search_all(
    catalogue: Catalogue, dataset: Dataset, workers: Workers, progress: Progress | None
) -> list[SearchResult | Problem]:
    """Results are cached by the samples' hashes, so that a stopped job resumes and a repeated one searches only new
    images."""

    def compute(indices: list[int]) -> Iterator[bytes | Problem]:
        tasks = [(dataset.path(dataset[index]).absolute(), dataset[index].hash) for index in indices]
        return parallel_map(Searcher(catalogue.references), tasks, workers=workers, progress=progress)

    keys = [f"{catalogue.digest} {sample.hash}".encode() for sample in dataset]
    found, parse = dict(Cache("matches2", dataset.root).map(keys, compute)), TypeAdapter(SearchResult).validate_json
    return [result if isinstance(result, Problem) else parse(result) for _, result in sorted(found.items())]


class _Fit(NamedTuple):
    reference: int
    homography: Pixels
    score: float
    hue: float
    shown_at_middle: float
