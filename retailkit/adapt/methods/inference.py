"""Runs the network that is being trained over some items, as prediction would see them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from retailkit._core.types import Pixels, Progress
from retailkit.adapt.data.batches import Plan, load_batches
from retailkit.adapt.data.domain import Item
from retailkit.adapt.methods.method import Setup
from retailkit.predict.classifier import Array, centre_view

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
