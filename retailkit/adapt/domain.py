"""Reads the training images once: checks them, hashes them, and keeps as many as fit in memory, made small."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.parallel import parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import Dataset
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_image, shrink
from retailkit.labels.boxes import Corners
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.transform import make_padded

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


UNLABELLED = -1


class Item(NamedTuple):
    """A photo as it is or, with a `synthesiser`, as a level that is made afresh at each use. A `guessed` label is
    another run's answer."""

    photo: LoadedImage
    label: int = UNLABELLED
    synthesiser: Synthesiser | None = None
    guessed: bool = False

    def render(self, rng: np.random.Generator) -> Pixels:
        image, synthesiser = self.photo.read(), self.synthesiser
        if synthesiser is None:
            return image
        # A recipe's pixels are the file's, or a scene's. Images are made at the size at which they are learnt.
        scene = synthesiser.recipe.scene
        scale = self.photo.side_px / scene.size_px if scene.enabled else self.photo.scale
        picture = Picture(image, synthesiser.assets, self.photo.sample.hash, scale, self.photo.box)
        return make_padded(synthesiser, picture, rng)


class Domain:
    def __init__(self, items: Iterable[Item]) -> None:
        self.items = sorted(items, key=_identity)
        self.labels = np.array([item.label for item in self.items], np.int64)

    def __len__(self) -> int:
        return len(self.items)

    def fingerprint(self) -> str:
        """Changes with any image, label or level, and with nothing else."""
        return content_hash(repr([_identity(item) for item in self.items]).encode())

    def batch(self, size: int, step: int, seed: tuple[int, ...]) -> list[int]:
        """The items of one step. Each epoch is shuffled anew, and a batch may span several."""
        places = (divmod(place, len(self)) for place in range(step * size, (step + 1) * size))
        return [int(_order(len(self), (*seed, epoch))[place]) for epoch, place in places]


@lru_cache(16)
def _order(count: int, seed: tuple[int, ...]) -> NDArray[Any]:
    return np.random.default_rng(seed).permutation(count)


def _identity(item: Item) -> tuple[str, int, str]:
    return item.photo.sample.hash or "", item.label, _level_identity(item.synthesiser)


@lru_cache(16)
def _level_identity(synthesiser: Synthesiser | None) -> str:
    if synthesiser is None:
        return ""
    recipe = synthesiser.recipe.model_dump_json(exclude={"name"}, exclude_defaults=True)
    backgrounds = f" {synthesiser.backgrounds.hash}" if synthesiser.backgrounds else ""
    return content_hash(f"{recipe} {synthesiser.hands.hash}{backgrounds}{synthesiser.code_hash}".encode())
