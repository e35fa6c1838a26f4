"""SDAT (Rangwani et al., ICML 2022), alone and with the negative-view contrastive loss."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from retailkit.adapt.data.batches import Batch, LazyImage, Plan
from retailkit.adapt.data.views import positive_view, shuffle_patches, square_px
from retailkit.adapt.methods.losses import cdan_loss, mcc_loss, nvc_loss
from retailkit.adapt.methods.method import Method, Outcome, Setup
from retailkit.adapt.models.network import Output
from retailkit.adapt.models.pretrained import patch_px
from retailkit.imaging.images import Pixels


class Sdat(Method):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        head, width = setup.network.head, setup.recipe.sdat.discriminator
        self.discriminator = nn.Sequential(
            *(nn.Linear(head.in_features * head.out_features, width), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Linear(width, 1),
        )

    def plan(self, step: int) -> Plan:
        (chosen, source), (_, target) = self.draw(self.setup.source, step, 0), self.draw(self.setup.target, step, 1)
        pictures = {"images": source + target, **self.views(target, step)}
        return Plan(pictures, {"labels": self.setup.source.labels[chosen].tolist()})

    def views(self, target: list[LazyImage], step: int) -> dict[str, list[LazyImage]]:
        return {}

    def backward(self, batch: Batch, step: int) -> Outcome:
        network, settings, labels = self.setup.network, self.setup.recipe.sdat, batch["labels"]
        early = {key: network.early(rows) for key, rows in batch.items() if key != "labels"}
        losses, output = self._task_losses(early, labels)
        outcome = Outcome(losses, output.logits[: len(labels)], output.logits[len(labels) :])
        network.context.backward(sum(losses.values()), network.parameters())
        with _sam_ascent(network.parameters(), settings.rho), network.frozen_batch_norm_statistics():
            there, output = self._task_losses(early, labels)
            reversal = 2 / (1 + math.exp(-step / settings.reversal_steps)) - 1
            losses["cdan"] = cdan_loss(self.discriminator, *output, len(labels), reversal)
            network.context.backward(sum(there.values()) + losses["cdan"], [*network.parameters(), *self.parameters()])
        return outcome

    def _task_losses(self, early: Batch, labels: Tensor) -> tuple[dict[str, Tensor], Output]:
        network, recipe, sources = self.setup.network, self.setup.recipe, len(labels)
        output = network.late(early["images"])
        losses = {
            "cross_entropy": cross_entropy(output.logits[:sources], labels),
            "mcc": mcc_loss(output.logits[sources:], recipe.sdat.mcc_temperature),
        }
        if "positive" in early:
            with network.frozen_batch_norm_statistics():
                positives, negatives = (network.late(early[view]).features for view in ("positive", "negative"))
            anchors = output.features[sources : sources + len(positives)]
            losses["nvc"] = recipe.nvc.weight * nvc_loss(anchors, positives, negatives, recipe.nvc.temperature)
        return losses, output


class SdatNvc(Sdat):
    def views(self, target: list[LazyImage], step: int) -> dict[str, list[LazyImage]]:
        recipe = self.setup.recipe
        side = square_px(recipe.images.size_px, patch_px(recipe.network.backbone))

        def positive(row: int) -> Pixels:
            return positive_view(target[row](), recipe.images, recipe.nvc, self.rng(2, step, row))

        def negative(row: int) -> Pixels:
            return shuffle_patches(target[row](), side, self.rng(3, step, row))

        rows = range(max(2 * self.setup.network.context.world_size, round(recipe.nvc.share * len(target))))
        return {view.__name__: [partial(view, row) for row in rows] for view in (positive, negative)}


@contextmanager
def _sam_ascent(parameters: Iterable[Tensor], distance: float) -> Iterator[None]:
    """The weights moved along their gradient by `distance`, and afterwards exactly as they were."""
    moved = [parameter for parameter in parameters if parameter.grad is not None]
    with torch.no_grad():
        before = [parameter.clone() for parameter in moved]
        length = torch.stack([parameter.grad.norm() for parameter in moved]).norm()
        # A gradient that overflowed in float16 moves nothing.
        if math.isfinite(length := float(length)) and length > 0:
            for parameter in moved:
                parameter.add_(parameter.grad, alpha=distance / length)
    try:
        yield
    finally:
        with torch.no_grad():
            for parameter, old in zip(moved, before, strict=True):
                parameter.copy_(old)
