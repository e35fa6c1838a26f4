"""Reads the training images once: checks them, hashes them, and keeps as many as fit in memory, made small."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.parallel import parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import Dataset
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_image, shrink
from retailkit.labels.boxes import Corners

_LONGEST_ASPECT = 3


@dataclass(frozen=True)
class LoadedImage:
    """`scale` is the kept size over the file's. `pixels` is None where memory ran out, and the file is read again.
    `box` is the product's, as fractions of the sides, where the source gives one."""

    path: Path
    sample: Sample
    side_px: int
    scale: float
    pixels: Pixels | None
    box: Corners | None = None

    def read(self) -> Pixels:
        if self.pixels is not None:
            return self.pixels
        data = read_unchanged(self.path, self.sample.hash)
        return _small(decode_image(data, self.path), self.side_px)


class ImageLoader:
    """Photos are kept with their shorter side at most `side_px`. Those that cannot be read become `problems`."""

    def __init__(self, side_px: int, cache_mb: int, workers: int | None, progress: Progress | None) -> None:
        self.side_px, self._free_bytes, self._workers, self._progress = side_px, cache_mb * 2**20, workers, progress
        self.problems: list[Problem] = []

    def read(self, dataset: Dataset) -> list[LoadedImage]:
        photos = []
        paths = [dataset.path(sample) for sample in dataset]
        loaded = parallel_map(partial(_load, self.side_px), paths, workers=self._workers, progress=self._progress)
        for path, sample, outcome in zip(paths, dataset, loaded, strict=True):
            if isinstance(outcome, Problem):
                self.problems.append(outcome)
                continue
            digest, scale, pixels = outcome
            self._free_bytes -= pixels.nbytes
            kept = pixels if self._free_bytes >= 0 else None
            photos.append(LoadedImage(path, replace(sample, hash=digest), self.side_px, scale, kept))
        if not photos:
            raise FileError(dataset.root, f"holds no image that can be read; for example, {self.problems[-1]}")
        return photos


def _load(side_px: int, path: Path) -> tuple[str, float, Pixels] | Problem:
    try:
        data = read_bytes(path)
        image = decode_image(data, path)
    except FileError as error:
        return error.problem(str(path))
    small = _small(image, side_px)
    return content_hash(data), max(small.shape[:2]) / max(image.shape[:2]), small


def _small(image: Pixels, side_px: int) -> Pixels:
    return shrink(image, round(side_px * min(max(image.shape[:2]) / min(image.shape[:2]), _LONGEST_ASPECT)))
