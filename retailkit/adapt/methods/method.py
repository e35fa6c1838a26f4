"""What the trainer asks of a method."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
from torch import Tensor, nn

from retailkit._core.settings import Settings
from retailkit._core.types import Pixels
from retailkit.adapt.data.batches import Batch, LazyImage, Plan
from retailkit.adapt.data.decoys import render_decoy
from retailkit.adapt.data.domain import Domain, Item
from retailkit.adapt.data.views import random_crop
from retailkit.adapt.models.network import Network
from retailkit.adapt.recipe import Phase, TrainingRecipe

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Setup:
    """`seed` differs between phases. `workers` load images."""

    network: Network
    recipe: TrainingRecipe
    phase: Phase
    source: Domain
    target: Domain
    seed: tuple[int, ...]
    workers: int


class Outcome(NamedTuple):
    """One step's losses by name, and the logits by which its health is judged."""

    losses: dict[str, Tensor]
    source_logits: Tensor
    target_logits: Tensor | None = None


class Method(nn.Module):
    """A method's own parameters are trained beside the network's, and its buffers are kept in checkpoints."""

    tables: ClassVar[Mapping[str, type[Settings]]] = {}
    """The tables that the method adds to a training recipe, by name."""
    rectified_features: ClassVar[bool] = True
    uses_target: ClassVar[bool] = True
    uses_target_labels: ClassVar[bool] = False

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        self.notes: list[str] = []

    def prepare(self, step: int) -> int:
        """Get ready for the steps from this one on, and say at which step to be asked again."""
        return self.setup.phase.steps

    def plan(self, step: int) -> Plan:
        """The images of one step: the source's first under "images", with their "labels". A few steps are tried before
        `prepare`, to time them."""
        raise NotImplementedError

    def backward(self, batch: Batch, step: int) -> Outcome:
        """Leave in each parameter the gradient with which to update it."""
        raise NotImplementedError

    def finish(self) -> None:
        """Called after the last step."""

    def figures(self) -> dict[str, float]:
        """What to record beside the losses."""
        return {}

    def exported(self) -> dict[str, Tensor]:
        """What prediction needs beside the network."""
        return {}

    def settings(self, kind: type[S]) -> S:
        """The recipe's values for one of the method's `tables`."""
        return next(table for _, table in self.setup.recipe if isinstance(table, kind))

    def rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([*self.setup.seed, *key])

    def draw(self, domain: Domain, step: int, stream: int) -> tuple[list[int], list[LazyImage]]:
        """One batch of a domain: its items' numbers and their training crops. Each `stream` draws on its own."""
        chosen = domain.batch(self.setup.phase.batch, step, (*self.setup.seed, stream))
        return chosen, self.crops(domain, chosen, step, stream)

    def crops(self, domain: Domain, chosen: Iterable[int], step: int, stream: int) -> list[LazyImage]:
        return [cache(partial(self._crop, domain.items[item], stream, step, row)) for row, item in enumerate(chosen)]

    def decoys(self, step: int) -> list[LazyImage]:
        """Training crops of no known product, as many as the recipe adds to a batch."""
        count = round(self.setup.recipe.decoys * self.setup.phase.batch)
        return [partial(self._decoy, step, row) for row in range(count)]

    def _decoy(self, *key: int) -> Pixels:
        rng, items = self.rng(5, *key), self.setup.source.items
        item, other = (items[number] for number in rng.integers(len(items), size=2))
        return random_crop(render_decoy(item, other, rng), self.setup.recipe.images, rng)

    def _crop(self, item: Item, *key: int) -> Pixels:
        rng = self.rng(1, *key)
        return random_crop(item.render(rng), self.setup.recipe.images, rng)
