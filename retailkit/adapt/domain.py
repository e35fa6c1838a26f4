"""A domain: the images that a method learns from, made small and held in an order that their names cannot change."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.parallel import parallel_map
from retailkit._core.types import Image, Indices, Progress
from retailkit.data.dataset import Dataset
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_image, shrink
from retailkit.labels.boxes import Corners
from retailkit.labels.frames import require_product_photos
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.source_boxes import read_source_boxes
from retailkit.synth.transform import make_padded

UNLABELLED = -1  # in place of a class id
_LONGEST_ASPECT = 3  # a longer image is kept with a smaller short side


@dataclass(frozen=True)
class LoadedImage:
    """`scale` is the kept size over the file's. `pixels` is None where memory ran out, and the file is read again.
    `box` is the product's, as fractions of the sides, where the source gives one."""

    path: Path
    sample: Sample
    side_px: int
    scale: float
    pixels: Image | None
    box: Corners | None = None

    def read(self) -> Image:
        if self.pixels is not None:
            return self.pixels
        return _small(decode_image(read_unchanged(self.path, self.sample.hash), self.path), self.side_px)


class ImageLoader:
    """Photos are kept with their shorter side at most `side_px`. Those that cannot be used become `problems`."""

    def __init__(self, side_px: int, cache_mb: int, workers: int | None, progress: Progress | None) -> None:
        self._load = partial(parallel_map, partial(_load, side_px), workers=workers, progress=progress)
        self._free_bytes = cache_mb * 2**20
        self.problems: list[Problem] = []

    def read(self, dataset: Dataset) -> list[LoadedImage]:
        photos = []
        for photo in self._load([(dataset.path(sample), sample) for sample in dataset]):
            if isinstance(photo, Problem):
                self.problems.append(photo)
                continue
            self._free_bytes -= photo.read().nbytes
            photos.append(photo if self._free_bytes >= 0 else replace(photo, pixels=None))
        if not photos:
            raise FileError(dataset.root, f"holds no image that can be read; for example, {self.problems[-1]}")
        return photos

    def read_labelled(self, dataset: Dataset) -> list[LoadedImage]:
        require_product_photos(dataset)
        labelled = dataset.filter(lambda sample: sample.label is not None)
        if not labelled:
            raise FileError(dataset.root, "has no labels; put the images into one folder per product")
        cause = "is in no product's folder, so it was left out"
        self.problems += [Problem(str(dataset.path(sample)), cause) for sample in dataset.filter(label=None)]
        boxes = read_source_boxes(dataset).boxes
        return [replace(photo, box=boxes.get(photo.sample.file)) for photo in self.read(labelled)]


def _load(side_px: int, place: tuple[Path, Sample]) -> LoadedImage | Problem:
    path, sample = place
    try:
        data = read_bytes(path)
        image = decode_image(data, path)
    except FileError as error:
        return error.problem(str(path))
    small = _small(image, side_px)
    scale = max(small.shape[:2]) / max(image.shape[:2])
    return LoadedImage(path, replace(sample, hash=content_hash(data)), side_px, scale, small)


def _small(image: Image, side_px: int) -> Image:
    return shrink(image, round(side_px * min(max(image.shape[:2]) / min(image.shape[:2]), _LONGEST_ASPECT)))


class Example(NamedTuple):
    """A photo as it is or, with a `synthesiser`, as a level that is made afresh at each use."""

    photo: LoadedImage
    label: int = UNLABELLED
    synthesiser: Synthesiser | None = None

    @property
    def hash(self) -> str:
        return self.photo.sample.hash or ""

    @property
    def is_scene(self) -> bool:
        return self.synthesiser is not None and self.synthesiser.recipe.scene.enabled

    def render(self, rng: np.random.Generator) -> Image:
        photo, synthesiser = self.photo, self.synthesiser
        if synthesiser is None:
            return photo.read()
        # A recipe's pixels are the file's, or a scene's. Images are made at the size at which they are learnt.
        scale = photo.side_px / synthesiser.recipe.scene.size_px if self.is_scene else photo.scale
        picture = Picture(photo.read(), synthesiser.assets, photo.sample.hash, scale, photo.box)
        return make_padded(synthesiser, picture, rng)


class Domain:
    def __init__(self, examples: Iterable[Example]) -> None:
        self.examples = sorted(examples, key=_identity)
        self.labels = np.array([example.label for example in self.examples], np.int64)

    def __len__(self) -> int:
        return len(self.examples)

    def fingerprint(self) -> str:
        """Changes with any image, label or level, and with nothing else."""
        return content_hash(repr(list(map(_identity, self.examples))).encode())

    def batch(self, size: int, step: int, seed: tuple[int, ...]) -> list[int]:
        """The examples of one step. Each epoch is shuffled anew, and a batch may span several."""
        places = (divmod(place, len(self)) for place in range(step * size, (step + 1) * size))
        return [int(_order(len(self), (*seed, epoch))[place]) for epoch, place in places]


@lru_cache(16)
def _order(count: int, seed: tuple[int, ...]) -> Indices:
    return np.random.default_rng(seed).permutation(count)


def _identity(example: Example) -> tuple[str, int, str]:
    return example.hash, example.label, _level_identity(example.synthesiser) if example.synthesiser else ""


@lru_cache(16)
def _level_identity(synthesiser: Synthesiser) -> str:
    recipe = synthesiser.recipe.model_dump_json(exclude={"name"}, exclude_defaults=True)
    backgrounds = f" {synthesiser.backgrounds.hash}" if synthesiser.backgrounds else ""
    return content_hash(f"{recipe} {synthesiser.hands.hash}{backgrounds}{synthesiser.code_hash}".encode())
