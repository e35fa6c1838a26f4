"""A domain: the images that a method learns from, in an order that their names cannot change."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retailkit._core.hashing import content_hash
from retailkit._core.types import Pixels
from retailkit.adapt.data.loading import LoadedImage
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.transform import make_padded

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
