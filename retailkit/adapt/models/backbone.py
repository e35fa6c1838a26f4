"""A timm model cut into stages, so that early ones can be frozen and computed once for several passes."""

import math
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from retailkit.errors import RetailkitError

_WIDEST_PART = 512
_TRAINED_LENGTH = 0.3  # beside kept features of length 1; the head speaks for the trained ones as well


class Backbone(nn.Module):
    """`late(early(images))` is the model's pooled output, of `width` numbers. Images are N×3×S×S, RGB from 0 to 1.

    `kept` is the fraction of the blocks, the last ones, of which a copy stays as it was pretrained. Training teaches a
    block the print on packs, and makes it forget what tells unprinted goods apart; the embeddings then have both.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, size_px: int, kept: float = 0) -> None:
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
        self._cut, self._fork = 0, self._after_blocks(1 - kept)
        copied = self._stages[self._fork :] if kept and self._fork else []
        self.kept = nn.Sequential(*(deepcopy(stage) for stage in copied if isinstance(stage, nn.Module)))
        self.kept.requires_grad_(False)
        self.eval()

    @property
    def can_freeze(self) -> bool:
        return len(self._stages) > 1

    def freeze(self, fraction: float, batch_norm: bool = False) -> None:
        """Freeze this fraction of the blocks, and all that comes before them. 0 thaws everything. `batch_norm` also
        freezes every BatchNorm's scale and shift."""
        self._cut = self._after_blocks(fraction)
        self.model.requires_grad_(True)
        for stage in self._stages[: self._cut]:
            if isinstance(stage, nn.Module):
                stage.requires_grad_(False)
        for embedding in self.model.parameters(recurse=False) if self.is_vit else ():
            embedding.requires_grad_(not self._cut)
        for module in self.model.modules() if batch_norm else ():
            if isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False)
        self.train(self.training)

    def _after_blocks(self, fraction: float) -> int:
        """The number of stages up to the end of this fraction of the blocks."""
        ends = [index + 1 for index, stage in enumerate(self._stages) if _is_block(stage)] or [0]
        blocks = round(fraction * len(ends))
        return ends[blocks - 1] if blocks else 0

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in *self._stages[: self._cut], self.kept:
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

    def with_embeddings(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The pooled output; and beside it, as unit vectors, the middle of the picture after each third of the blocks.
        Early blocks keep the colours and print that training on other products would teach late ones to ignore."""
        ends = [index for index, stage in enumerate(self._stages) if _is_block(stage)]
        taps = {ends[max(0, round(len(ends) * third / 3) - 1)] for third in (1, 2, 3)} if ends else set()
        values, parts, length = (images - self.mean) / self.std, [], 1.0
        for index, stage in enumerate(self._stages):
            if self.kept and index == self._fork:
                pretrained, length = self.kept(values), _TRAINED_LENGTH
                parts += [_unit(_middle(pretrained)), _unit(self.model.forward_head(pretrained, pre_logits=True))]
            values = stage(values)
            if index in taps:
                parts.append(length * _unit(_middle(self.model.norm(values) if self.is_vit else values)))
        pooled = self.model.forward_head(values, pre_logits=True)
        return pooled, torch.cat([*parts, length * _unit(pooled)], 1)


def _unit(rows: Tensor) -> Tensor:
    return nn.functional.normalize(_narrowed(rows.float()))


def _middle(values: Tensor) -> Tensor:
    """The mean of a feature map, or of a ViT's patches, weighted towards its centre."""
    if values.ndim == 3:
        side = math.isqrt(values.shape[1])
        values = values[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
    if values.ndim == 2:
        return values
    down, across = (np.exp(-2 * np.linspace(-1, 1, length) ** 2) for length in values.shape[2:])
    return (values * values.new_tensor(np.outer(down, across) / (down.sum() * across.sum()))).sum((2, 3))


def _narrowed(rows: Tensor) -> Tensor:
    """Wide features with their neighbours averaged, since a discriminant grows with the square of their number."""
    group = -(-rows.shape[1] // _WIDEST_PART)
    return rows.unflatten(1, (-1, group)).mean(2) if rows.shape[1] % group == 0 else rows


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
