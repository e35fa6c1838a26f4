"""The methods' losses, as plain functions on tensors. Rows are images. docs/methods.md has the formulas."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def open_set_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Rows beyond the `labels` are decoys. Where there are any, their class is a further one whose logit is 0, so that
    the logits of a known product rise above 0 and those of an unknown one fall below it."""
    decoys = len(logits) - len(labels)
    if decoys:
        labels, logits = functional.pad(labels, (0, decoys), value=logits.shape[1]), functional.pad(logits, (0, 1))
    return functional.cross_entropy(logits, labels)


def mcc_loss(logits: Tensor, temperature: float = 2.0) -> Tensor:
    """Minimum class confusion (Jin et al., ECCV 2020): from 0, where no image hesitates between classes, to 1."""
    chances = (logits / temperature).softmax(1)
    entropy = -(chances * (chances + 1e-5).log()).sum(1).detach()
    weights = 1 + (-entropy).exp()
    weights = weights * len(weights) / weights.sum()
    confusion = (chances * weights[:, None]).T @ chances
    confusion = confusion / confusion.sum(1, keepdim=True).clamp_min(1e-12)
    return (confusion.sum() - confusion.trace()) / len(confusion)


def nvc_loss(anchors: Tensor, positives: Tensor, negatives: Tensor, temperature: float = 0.5) -> Tensor:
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


def cdd_loss(source: Tensor, target: Tensor) -> Tensor:
    """Contrastive domain discrepancy: that within classes less that between them. Both are classes × images × width,
    with two classes or more."""
    classes, images, _ = source.shape
    pooled = torch.cat([source[:, None].expand(-1, classes, -1, -1), target[None].expand(classes, -1, -1, -1)], 2)
    lengths = pooled.square().sum(3)
    squared = (lengths[..., None] + lengths[..., None, :] - 2 * pooled @ pooled.mT).clamp_min(0)
    bandwidth = squared.detach().sum((2, 3), keepdim=True).clamp_min(1e-12) / (2 * images * (2 * images - 1))
    kernel = torch.stack([(-squared / (2.0**power * bandwidth)).exp() for power in range(-2, 3)]).sum(0)
    sign = torch.cat([source.new_ones(images), -source.new_ones(images)]) / images
    discrepancy = kernel @ sign @ sign
    return discrepancy.trace() / classes - (discrepancy.sum() - discrepancy.trace()) / (classes * (classes - 1))


def update_prototypes(prototypes: Tensor, features: Tensor, clusters: Tensor) -> Tensor:
    """Each unit-length prototype moved towards its images in the batch, the further the less they are alike."""
    members = functional.one_hot(clusters, len(prototypes)).to(features.dtype)
    means = functional.normalize(members.T @ functional.normalize(features.detach(), dim=1), dim=1)
    similarity = (prototypes * means).sum(1, keepdim=True)
    moved = functional.normalize(similarity * prototypes + (1 - similarity) * means, dim=1)
    return torch.where(members.any(0)[:, None], moved, prototypes)


def prototype_loss(prototypes: Tensor, features: Tensor, clusters: Tensor, temperature: float = 0.1) -> Tensor:
    return functional.cross_entropy(functional.normalize(features, dim=1) @ prototypes.T / temperature, clusters)
