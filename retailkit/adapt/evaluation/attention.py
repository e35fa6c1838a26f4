"""Attention rollout (Abnar and Zuidema, ACL 2020): where a ViT looks."""

from typing import Any

import numpy as np
import torch

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.adapt.models.network import Network, as_input


@torch.no_grad()
def attention_rollout(network: Network, views: Pixels) -> Pixels:
    """For each of N×S×S×3 views, the fraction of the output that comes from each patch: N×rows×columns."""
    model = network.backbone.model
    layers = [block.attn for block in model.blocks]
    maps: list[Any] = []
    hooks = [
        layer.attn_drop.register_forward_hook(lambda _, __, weights: maps.append(weights.mean(1))) for layer in layers
    ]
    fused = [layer.fused_attn for layer in layers]
    try:
        for layer in layers:
            layer.fused_attn = False  # the fused kernel never forms the weights
        network(as_input(torch.tensor(views), network.context.device))
    finally:
        for layer, hook, before in zip(layers, hooks, fused, strict=True):
            layer.fused_attn = before
            hook.remove()
    flow = identity = torch.eye(maps[0].shape[1], device=maps[0].device)
    for weights in maps:
        flow = (weights + identity) / 2 @ flow
    first = model.num_prefix_tokens
    read = flow[:, 0] if model.global_pool == "token" else flow[:, first:].mean(1)
    return read[:, first:].reshape(len(views), *model.patch_embed.grid_size).cpu().numpy()


def attention_overlay(view: Pixels, attention: Pixels) -> Pixels:
    """The view, dark where the attention is low."""
    light = cv2.resize(attention / attention.max(), view.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    return (view * (0.12 + 0.88 * light[..., None])).astype(np.uint8)
