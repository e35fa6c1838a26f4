"""A phase's optimiser and its rate at each step."""

import math
from typing import Any

import torch
from torch import nn

from retailkit.adapt.models.network import Network
from retailkit.adapt.recipe import Phase

_WARM_UP_FRACTION = 0.05


def build_optimiser(network: Network, method: nn.Module, phase: Phase) -> Any:
    above = [*network.bottleneck.parameters(), *network.head.parameters(), *method.parameters()]
    groups = [
        {"params": [p for p in network.backbone.parameters() if p.requires_grad], "lr_scale": phase.backbone_lr_share},
        {"params": above, "lr_scale": 1.0},
    ]
    if phase.optimiser == "adamw":
        return torch.optim.AdamW(groups, phase.lr, weight_decay=phase.weight_decay, fused=True)
    return torch.optim.SGD(groups, phase.lr, momentum=0.9, nesterov=True, weight_decay=phase.weight_decay)


def set_learning_rate(optimiser: Any, phase: Phase, step: int) -> float:
    """Set the rate for a step, counted from 0, and return it. "cosine" rises briefly first, and ends near 0."""
    if phase.schedule == "inverse":
        rate = phase.lr * (1 + 0.001 * step) ** -0.75
    else:
        rise = min(1, (step + 1) / (_WARM_UP_FRACTION * phase.steps))
        rate = phase.lr * rise * (1 + math.cos(math.pi * step / phase.steps)) / 2
    for group in optimiser.param_groups:
        group["lr"] = rate * group["lr_scale"]
    return rate
