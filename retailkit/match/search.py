"""The first pass: which packshots fit an image, and where."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from retailkit._core.cache import Cache
from retailkit._core.hashing import read_unchanged
from retailkit._core.parallel import Workers, parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_image, shrink
from retailkit.match.catalogue import SIDE_PX, Catalogue, Reference
from retailkit.match.features import find_features
from retailkit.match.geometry import place
from retailkit.match.index import Index
from retailkit.match.similarity import Template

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
