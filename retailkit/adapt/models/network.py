"""The classifier: a backbone, a bottleneck that gives the features, and a head that gives the logits."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from retailkit.adapt.device import DeviceContext
from retailkit.adapt.models.backbone import Backbone
from retailkit.adapt.models.pretrained import create_model
from retailkit.adapt.recipe import TrainingRecipe

_SILENT = -1e4


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Network(nn.Module):
    """`rectified` puts a ReLU on the features, as SDAT does and DCC does not."""

    def __init__(
        self, backbone: Backbone, bottleneck: int, classes: int, rectified: bool, context: DeviceContext
    ) -> None:
        super().__init__()
        self.backbone, self.context = backbone, context
        self.bottleneck = nn.Sequential(
            nn.Linear(backbone.width, bottleneck), nn.BatchNorm1d(bottleneck), nn.ReLU() if rectified else nn.Identity()
        )
        self.head = nn.Linear(bottleneck, classes)

    def forward(self, images: Tensor) -> Output:
        return self.late(self.early(images))

    def early(self, images: Tensor) -> Tensor:
        """What the frozen stages make of the images. It holds for every pass of one step."""
        with self.context.autocast():
            return self.backbone.early(images)

    def late(self, early: Tensor) -> Output:
        with self.context.autocast():
            pooled = self.backbone.late(early)
        return self._output(pooled)

    def with_embeddings(self, images: Tensor) -> tuple[Output, Tensor]:
        """The output, and from the same pass the backbone's embeddings, for a discriminant."""
        with self.context.autocast():
            pooled, embeddings = self.backbone.with_embeddings(images)
        return self._output(pooled), self.context.all_gather(embeddings)

    def _output(self, pooled: Tensor) -> Output:
        features = self.bottleneck(self.context.all_gather(pooled.to(self.head.weight.dtype)))
        return Output(features, self.head(features))

    @torch.no_grad()
    def silence(self, classes: Iterable[int]) -> None:
        """Never choose these classes. They keep their ids but have no image, and MCC would hand them some."""
        self.head.bias[list(classes)] = _SILENT

    def load_from_earlier_run(self, old: Mapping[str, Tensor]) -> None:
        """Load another run's weights. Classes that it lacked or had silenced keep the head that they have here."""
        head = {key: tensor.cpu().clone() for key, tensor in self.head.state_dict(prefix="head.").items()}
        learnt = learnt_classes(old)
        for key, tensor in head.items():
            tensor[learnt] = old[key][learnt]
        self.load_state_dict({**old, **head})

    @contextmanager
    def frozen_batch_norm_statistics(self) -> Iterator[None]:
        """Passes made in here leave BatchNorm's running statistics alone. Those are used on ordinary images at the
        true weights, so they must not learn from shuffled views or moved weights."""
        norms = {m: m.momentum for m in self.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)}
        for norm in norms:
            norm.momentum = 0.0
        try:
            yield
        finally:
            for norm, momentum in norms.items():
                norm.momentum = momentum


def learnt_classes(weights: Mapping[str, Tensor]) -> list[int]:
    """The ids that a network's weights can choose."""
    return (weights["head.bias"] > _SILENT / 10).nonzero()[:, 0].tolist()


def build_network(
    recipe: TrainingRecipe, classes: int, context: DeviceContext, *, rectified: bool, empty: bool
) -> Network:
    """`empty` fetches no weights, for a network whose own are about to be loaded."""
    size_px = recipe.images.size_px
    model = create_model(recipe.network.backbone, "random" if empty else recipe.network.weights, size_px)
    if context.device.type == "cpu" and context.precision == "bfloat16":
        for module in filter(lambda module: hasattr(module, "fused_attn"), model.modules()):
            module.fused_attn = False  # there the fused kernel makes a ViT's step a third slower
    backbone = Backbone(model, size_px, recipe.network.kept)
    network = Network(backbone, recipe.network.bottleneck, classes, rectified, context)
    return network.to(context.device)


def as_input(pixels: Tensor, device: torch.device) -> Tensor:
    """N×S×S×3 bytes as the network takes them."""
    return pixels.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255
