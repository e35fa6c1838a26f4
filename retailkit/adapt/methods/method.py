"""From a method's plan for a step to tensors. A batch depends on the seed and the step, and on nothing else."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from retailkit._core.settings import Settings
from retailkit._core.types import Array, Pixels, Progress
from retailkit.adapt.decoys import render_decoy
from retailkit.adapt.device import DeviceContext
from retailkit.adapt.domain import Domain, Item
from retailkit.adapt.network import Network, as_input
from retailkit.adapt.recipe import Phase, TrainingRecipe
from retailkit.adapt.views import random_crop
from retailkit.errors import RetailkitError
from retailkit.predict.classifier import centre_view

LazyImage = Callable[[], Pixels]
"""An image that is made only by the process that needs it."""
Batch = Mapping[str, Tensor]


class Plan(NamedTuple):
    """Each list of `pictures` goes through the network as one batch. `numbers` are such as labels."""

    pictures: Mapping[str, Sequence[LazyImage]]
    numbers: Mapping[str, Sequence[int]]


def load_batches(plan: Callable[[int], Plan], steps: range, context: DeviceContext, workers: int) -> Iterator[Batch]:
    """Each step's pictures and numbers by name, on the device. Pictures are this process's rows only.

    OpenCV must be single-threaded meanwhile: its threads do not survive the fork that makes a worker.
    """
    with warnings.catch_warnings(action="ignore"):  # that there are more workers than cores
        loader = iter(
            DataLoader(
                _Steps(plan, context.rank, context.world_size),
                batch_size=None,
                sampler=steps,
                num_workers=workers,
                pin_memory=context.device.type == "cuda",
                generator=torch.Generator(),
                multiprocessing_context="fork" if workers else None,
            )
        )
    for batch in loader:
        if isinstance(batch, str):
            raise RetailkitError(batch)
        device = context.device
        yield {key: as_input(rows, device) if rows.ndim == 4 else rows.to(device) for key, rows in batch.items()}


class _Steps(Dataset[dict[str, Tensor] | str]):
    def __init__(self, plan: Callable[[int], Plan], rank: int, processes: int) -> None:
        self._plan, self._own = plan, slice(rank, None, processes)

    def __getitem__(self, step: int) -> dict[str, Tensor] | str:
        """An error is returned as its text, since a DataLoader would bury it in a traceback."""
        pictures, numbers = self._plan(step)
        try:
            made = {key: np.stack([make() for make in rows[self._own]]) for key, rows in pictures.items()}
        except RetailkitError as error:
            return str(error)
        made |= {key: np.array(values, np.int64) for key, values in numbers.items()}
        return {key: torch.from_numpy(values) for key, values in made.items()}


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


_BATCH = 32


@torch.no_grad()
def outputs_of(
    setup: Setup, items: Sequence[Item], output: Callable[[Tensor], Tensor], progress: Progress | None = None
) -> Array:
    """One row for each item. `output` takes this process's images, and gives the rows of all processes."""
    network, context, images = setup.network, setup.network.context, setup.recipe.images
    size = _BATCH * context.world_size

    def view(number: int) -> Pixels:
        image = items[number % len(items)].render(np.random.default_rng([*setup.seed, 4, number]))
        return centre_view(image, images.size_px, images.centre_crop)

    def plan(step: int) -> Plan:
        numbers = range(step * size, max(min((step + 1) * size, len(items)), step * size + context.world_size))
        return Plan({"images": [partial(view, number) for number in numbers]}, {})

    context.broadcast(network.buffers())
    network.eval()
    rows, steps = list[Tensor](), range(-(-len(items) // size))
    for batch in load_batches(plan, steps, context, setup.workers):
        rows.append(output(batch["images"]).cpu())
        if progress:
            progress(len(rows), len(steps))
    network.train()
    return torch.cat(rows)[: len(items)].numpy()
