"""From a method's plan for a step to tensors. A batch depends on the seed and the step, and on nothing else."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from retailkit._core.types import Pixels
from retailkit.adapt.device import DeviceContext
from retailkit.adapt.models.network import as_input
from retailkit.errors import RetailkitError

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
