"""A timm model cut into stages, so that early ones can be frozen and computed once for several passes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from retailkit.errors import RetailkitError


class Backbone(nn.Module):
    """`late(early(images))` is the model's pooled output, of `width` numbers. Images are N×3×S×S, RGB from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, size_px: int) -> None:
        super().__init__()
        self.model = model.eval().to(memory_format=torch.channels_last)
        for name, default in ("mean", (0.485, 0.456, 0.406)), ("std", (0.229, 0.224, 0.225)):
            self.register_buffer(name, torch.tensor(model.pretrained_cfg.get(name, default)).view(1, 3, 1, 1))
        probe = torch.linspace(-1, 1, 3 * size_px**2).view(1, 3, size_px, size_px)
        try:
            with torch.no_grad():
                unpooled = model.forward_features(probe)
                self.width = model.forward_head(unpooled, pre_logits=True).shape[1]
        except (AssertionError, RuntimeError, ValueError) as error:
            raise RetailkitError(f"the backbone cannot take {size_px} px ({error}); change images.size_px") from error
        self.is_vit = type(model) is VisionTransformer
        self._stages = _vit_stages(model) if self.is_vit else _chained_stages(model, probe, unpooled)
        self._cut = 0
        self.eval()

    @property
    def can_freeze(self) -> bool:
        return len(self._stages) > 1

    def freeze(self, fraction: float) -> None:
        """Freeze this fraction of the blocks, and all that comes before them. 0 thaws everything."""
        ends = [index + 1 for index, stage in enumerate(self._stages) if _is_block(stage)] or [0]
        blocks = round(fraction * len(ends))
        self._cut = ends[blocks - 1] if blocks else 0
        self.model.requires_grad_(True)
        for stage in self._stages[: self._cut]:
            if isinstance(stage, nn.Module):
                stage.requires_grad_(False)
        for embedding in self.model.parameters(recurse=False) if self.is_vit else ():
            embedding.requires_grad_(not self._cut)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in self._stages[: self._cut]:
            if isinstance(stage, nn.Module):
                stage.eval()
        return self

    def early(self, images: Tensor) -> Tensor:
        values = (images - self.mean) / self.std
        for stage in self._stages[: self._cut]:
            values = stage(values)
        return values

    def late(self, values: Tensor) -> Tensor:
        for stage in self._stages[self._cut :]:
            values = stage(values)
        return self.model.forward_head(values, pre_logits=True)


Stage = Callable[[Tensor], Tensor]


def _is_block(stage: Stage) -> bool:
    return isinstance(stage, nn.Module) and len(list(stage.parameters())) > 2


def _vit_stages(model: Any) -> list[Stage]:
    return [model.patch_embed, model._pos_embed, model.patch_drop, model.norm_pre, *model.blocks, model.norm]


def _chained_stages(model: Any, probe: Tensor, unpooled: Tensor) -> list[Stage]:
    """The model's parts in order, where running them in that order is seen to give its output; else one stage."""
    parts = [part for child in model.children() for part in (child if type(child) is nn.Sequential else [child])]
    stages: list[Stage] = [model.forward_features]
    values = probe
    with torch.no_grad(), suppress(RuntimeError, TypeError, ValueError, AssertionError, AttributeError):
        for count, part in enumerate(parts, 1):
            values = part(values)
            if values.shape == unpooled.shape and torch.equal(values, unpooled):
                stages = parts[:count]
    return stages
