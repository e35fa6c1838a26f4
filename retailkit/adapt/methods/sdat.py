"""SDAT (Rangwani et al., ICML 2022), alone and with the negative-view contrastive loss. See docs/methods.md."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from retailkit._core.settings import Settings
from retailkit._core.types import Image
from retailkit.adapt.methods.baselines import open_set_cross_entropy
from retailkit.adapt.methods.method import Batch, BatchPlan, Method, Setup, StepResult, Tables
from retailkit.adapt.network import NetworkOutput
from retailkit.adapt.pretrained import patch_px
from retailkit.adapt.settings import Fraction, From1, NonNegative, Positive
from retailkit.adapt.views import positive_view, shuffle_patches, square_px

_LEAST_VIEWS = 16  # each kind of view is a batch of its own, which BatchNorm cannot normalise from a few rows


class SdatSettings(Settings):
    rho: NonNegative = 0.02
    mcc_temperature: Positive = 2.0
    reversal_steps: From1 = 1000
    discriminator: From1 = 1024


class NvcSettings(Settings):
    weight: NonNegative = 0.5
    temperature: Positive = 0.5
    share: float = Field(1.0, strict=True, gt=0, le=1, description="a number above 0, up to 1")
    colour: Fraction = 1.0
    flip: Fraction = 0.0


class Sdat(Method):
    """With L = CE + MCC: move the weights by rho along ∇L, and apply the gradient of L + CDAN that is found there."""

    tables: ClassVar[Tables] = {"sdat": SdatSettings}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.sdat = self.settings(SdatSettings)
        head, width = setup.network.head, self.sdat.discriminator
        self.discriminator = nn.Sequential(
            *(nn.Linear(head.in_features * head.out_features, width), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU()),
            nn.Linear(width, 1),
        )

    def backward(self, batch: Batch, step: int) -> StepResult:
        network, labels, size = self.setup.network, batch["labels"], len(batch["labels"])
        early = {key: network.early(images) for key, images in batch.items() if key != "labels"}
        output = network.late(early["images"])
        target = self.known_rows(output.logits, size)
        losses = self.task_losses(output, early, labels, target)
        network.context.backward(losses.values(), network.parameters())
        with _sam_ascent(network.parameters(), self.sdat.rho), network.frozen_batch_norm_statistics():
            moved = network.late(early["images"])
            moved_losses = self.task_losses(moved, early, labels, target).values()
            features, logits = (torch.cat([rows[:size], rows[target]]) for rows in moved)
            reversal = 2 / (1 + math.exp(-step / self.sdat.reversal_steps)) - 1
            losses["cdan"] = cdan_loss(self.discriminator, features, logits, size, reversal)
            network.context.backward([*moved_losses, losses["cdan"]], [*network.parameters(), *self.parameters()])
        return StepResult(losses, output.logits[:size], output.logits[-size:])

    def task_losses(self, output: NetworkOutput, early: Batch, labels: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {
            "cross_entropy": open_set_cross_entropy(output.logits[: -len(labels)], labels),
            "mcc": mcc_loss(output.logits[target], self.sdat.mcc_temperature),
        }

    def plan(self, step: int) -> BatchPlan:
        """The rows are the source's, any decoys, and as many of the target as of the source."""
        chosen, source = self.draw(self.setup.source, step, 0)
        _, target = self.draw(self.setup.target, step, 1)
        crops = [*source, *self.decoys(step), *target]
        return BatchPlan({"images": crops}, {"labels": self.setup.source.labels[chosen]})

    def known_rows(self, logits: Tensor, size: int) -> Tensor:
        """The batch's target images that are adapted to. A network that has learnt from decoys leaves out those that it
        finds unknown, so that they are not pushed into a product; but never more than half."""
        rows = torch.arange(len(logits) - size, len(logits), device=logits.device)
        best = logits[rows].detach().amax(1)
        return rows[best >= best.median().clamp(max=0)] if self.setup.recipe.decoys else rows


class SdatNvc(Sdat):
    """SDAT with L = CE + MCC + alpha·NVC."""

    tables: ClassVar[Tables] = {"sdat": SdatSettings, "nvc": NvcSettings}

    def task_losses(self, output: NetworkOutput, early: Batch, labels: Tensor, target: Tensor) -> dict[str, Tensor]:
        network, nvc = self.setup.network, self.settings(NvcSettings)
        losses = super().task_losses(output, early, labels, target)
        with network.frozen_batch_norm_statistics():
            positives, negatives = (network.late(early[view]).features for view in ("positive", "negative"))
        anchors = output.features[-len(labels) :][: len(positives)]
        return losses | {"nvc": nvc.weight * nvc_loss(anchors, positives, negatives, nvc.temperature)}

    def plan(self, step: int) -> BatchPlan:
        recipe, nvc, plan = self.setup.recipe, self.settings(NvcSettings), super().plan(step)
        target = plan.images["images"][-self.setup.phase.batch :]
        side = square_px(recipe.images.size_px, patch_px(recipe.network.backbone))

        def positive(row: int) -> Image:
            return positive_view(target[row](), recipe.images, nvc.colour, nvc.flip, self.rng(2, step, row))

        def negative(row: int) -> Image:
            return shuffle_patches(target[row](), side, self.rng(3, step, row))

        least = max(_LEAST_VIEWS, 2 * self.setup.network.context.world_size)
        rows = range(min(len(target), max(least, round(nvc.share * len(target)))))
        views = {view.__name__: [partial(view, row) for row in rows] for view in (positive, negative)}
        return BatchPlan({**plan.images, **views}, plan.numbers)


def mcc_loss(logits: Tensor, temperature: float) -> Tensor:
    """Minimum class confusion (Jin et al., ECCV 2020): from 0, where no image hesitates between classes, to 1."""
    chances = (logits / temperature).softmax(1)
    entropy = -(chances * (chances + 1e-5).log()).sum(1).detach()
    weights = 1 + (-entropy).exp()
    weights = weights * len(weights) / weights.sum()
    confusion = (chances * weights[:, None]).T @ chances
    confusion = confusion / confusion.sum(1, keepdim=True).clamp_min(1e-12)
    return (confusion.sum() - confusion.trace()) / len(confusion)


def nvc_loss(anchors: Tensor, positives: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Negative-view contrast: each anchor is to be nearer its own positive view than any negative view, by cosine."""
    anchors, positives, negatives = (functional.normalize(rows, dim=1) for rows in (anchors, positives, negatives))
    cosines = torch.cat([(anchors * positives).sum(1, keepdim=True), anchors @ negatives.T], 1)
    return -(cosines / temperature).log_softmax(1)[:, 0].mean()


def cdan_loss(discriminator: nn.Module, features: Tensor, logits: Tensor, sources: int, reversal: float) -> Tensor:
    """Conditional adversarial loss (Long et al., NeurIPS 2018). The first `sources` rows are source images. The
    gradient into the features is reversed and scaled by `reversal`."""
    features = features.detach() - reversal * (features - features.detach())
    joint = (logits.softmax(1).detach()[:, :, None] * features[:, None, :]).flatten(1)
    is_source = (torch.arange(len(joint), device=joint.device) < sources).to(joint.dtype)
    return functional.binary_cross_entropy_with_logits(discriminator(joint)[:, 0], is_source)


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
