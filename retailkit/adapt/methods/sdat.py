"""SDAT (Rangwani et al., ICML 2022), alone and with the negative-view contrastive loss."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import MappingProxyType

import torch
from pydantic import Field
from torch import Tensor, nn

from retailkit._core.settings import Settings
from retailkit._core.types import Pixels
from retailkit.adapt.methods.losses import cdan_loss, mcc_loss, nvc_loss, open_set_cross_entropy
from retailkit.adapt.methods.method import Batch, LazyImage, Method, Outcome, Plan, Setup
from retailkit.adapt.network import Output
from retailkit.adapt.pretrained import patch_px
from retailkit.adapt.recipe import fraction_field, integer_field, positive_field, weight_field
from retailkit.adapt.views import positive_view, shuffle_patches, square_px

_LEAST_VIEWS = 16  # each kind of view is a batch of its own, which BatchNorm cannot normalise from a few rows


class SdatSettings(Settings):
    rho: float = weight_field(0.02)
    mcc_temperature: float = positive_field(2.0)
    reversal_steps: int = integer_field(1000, 1)
    discriminator: int = integer_field(1024, 1)


class NvcSettings(Settings):
    weight: float = weight_field(0.5)
    temperature: float = positive_field(0.5)
    share: float = Field(1.0, strict=True, gt=0, le=1, description="a number above 0, up to 1")
    colour: float = fraction_field(1.0)
    flip: float = fraction_field(0.0)


class Sdat(Method):
    tables = MappingProxyType({"sdat": SdatSettings, "nvc": NvcSettings})

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.sdat, self.nvc = self.settings(SdatSettings), self.settings(NvcSettings)
        head, width = setup.network.head, self.sdat.discriminator
        self.discriminator = nn.Sequential(
            *(nn.Linear(head.in_features * head.out_features, width), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Linear(width, 1),
        )

    def plan(self, step: int) -> Plan:
        (chosen, source), (_, target) = self.draw(self.setup.source, step, 0), self.draw(self.setup.target, step, 1)
        pictures = {"images": [*source, *self.decoys(step), *target], **self.views(target, step)}
        return Plan(pictures, {"labels": self.setup.source.labels[chosen].tolist()})

    def views(self, target: list[LazyImage], step: int) -> dict[str, list[LazyImage]]:
        return {}

    def backward(self, batch: Batch, step: int) -> Outcome:
        network, settings, labels = self.setup.network, self.sdat, batch["labels"]
        early = {key: network.early(rows) for key, rows in batch.items() if key != "labels"}
        output = network.late(early["images"])
        target = self._known_rows(output.logits, len(labels))
        losses = self._task_losses(output, early, labels, target)
        outcome = Outcome(losses, output.logits[: len(labels)], output.logits[-len(labels) :])
        network.context.backward(losses.values(), network.parameters())
        with _sam_ascent(network.parameters(), settings.rho), network.frozen_batch_norm_statistics():
            output = network.late(early["images"])
            there = self._task_losses(output, early, labels, target)
            reversal = 2 / (1 + math.exp(-step / settings.reversal_steps)) - 1
            features, logits = (torch.cat([rows[: len(labels)], rows[target]]) for rows in output)
            losses["cdan"] = cdan_loss(self.discriminator, features, logits, len(labels), reversal)
            network.context.backward([*there.values(), losses["cdan"]], [*network.parameters(), *self.parameters()])
        return outcome

    def _known_rows(self, logits: Tensor, batch: int) -> Tensor:
        """The batch's target images that are adapted to. A network that has learnt from decoys leaves out those that it
        finds unknown, so that they are not pushed into a product; but never more than half."""
        rows = torch.arange(len(logits) - batch, len(logits), device=logits.device)
        if not self.setup.recipe.decoys:
            return rows
        best = logits[rows].detach().amax(1)
        return rows[best >= best.median().clamp(max=0)]

    def _task_losses(self, output: Output, early: Batch, labels: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The rows of `output` are the source's, any decoys, and as many of the target as of the source."""
        network, batch = self.setup.network, len(labels)
        losses = {
            "cross_entropy": open_set_cross_entropy(output.logits[:-batch], labels),
            "mcc": mcc_loss(output.logits[target], self.sdat.mcc_temperature),
        }
        if "positive" in early:
            with network.frozen_batch_norm_statistics():
                positives, negatives = (network.late(early[view]).features for view in ("positive", "negative"))
            anchors = output.features[-batch:][: len(positives)]
            losses["nvc"] = self.nvc.weight * nvc_loss(anchors, positives, negatives, self.nvc.temperature)
        return losses


class SdatNvc(Sdat):
    def views(self, target: list[LazyImage], step: int) -> dict[str, list[LazyImage]]:
        recipe = self.setup.recipe
        side = square_px(recipe.images.size_px, patch_px(recipe.network.backbone))

        def positive(row: int) -> Pixels:
            return positive_view(target[row](), recipe.images, self.nvc.colour, self.nvc.flip, self.rng(2, step, row))

        def negative(row: int) -> Pixels:
            return shuffle_patches(target[row](), side, self.rng(3, step, row))

        least = max(_LEAST_VIEWS, 2 * self.setup.network.context.world_size)
        rows = range(min(len(target), max(least, round(self.nvc.share * len(target)))))
        return {view.__name__: [partial(view, row) for row in rows] for view in (positive, negative)}


@contextmanager
def _sam_ascent(parameters: Iterable[Tensor], distance: float) -> Iterator[None]:
    """The weights moved along their gradient by `distance`, and afterwards exactly as they were."""
    moved = {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}
    with torch.no_grad():
        before = [parameter.clone() for parameter in moved]
        length = torch.stack([gradient.norm() for gradient in moved.values()]).norm().item()
        # A gradient that overflowed in float16 moves nothing.
        if math.isfinite(length) and length > 0:
            for parameter, gradient in moved.items():
                parameter.add_(gradient, alpha=distance / length)
    try:
        yield
    finally:
        with torch.no_grad():
            for parameter, old in zip(moved, before, strict=True):
                parameter.copy_(old)
