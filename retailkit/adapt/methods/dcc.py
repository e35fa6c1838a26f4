"""Domain consensus clustering (Li et al., CVPR 2021), for a target that holds products which the source lacks."""

import math
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from retailkit._core.settings import Settings
from retailkit._core.types import Features, Indices
from retailkit.adapt.methods.clustering import Clustering, ClusterMatcher, l2_normalise
from retailkit.adapt.methods.method import Batch, BatchPlan, Method, Setup, StepResult, Tables, outputs_of
from retailkit.adapt.settings import Fraction, From1, From2, NonNegative, Positive, Switch


class DccSettings(Settings):
    cluster_every: From1 = 200
    clusters_per_class: From1 = 3
    cluster_step: From1 = 2
    tolerance: Fraction = 0.0
    closeness: Fraction = 0.0
    final_closeness: Fraction = 0.0
    smallest_cluster: From1 = 3
    cdd_classes: From2 = 6
    cdd_images: From2 = 6
    cdd_weight: NonNegative = 0.1
    cdd_cross_entropy: Switch = False
    prototype_weight: NonNegative = 1.0
    temperature: Positive = 0.1


class Dcc(Method):
    """The loss is CE + lambda·CDD + gamma·R, and the target is clustered every so many steps. See docs/methods.md."""

    tables: ClassVar[Tables] = {"dcc": DccSettings}
    rectified_features = False
    prototypes: Tensor
    clusters: Tensor  # of each target image
    matches: Tensor  # each cluster's class, or -1
    consensus: Tensor
    counts: Tensor  # of the clusters, in the last two rounds

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.dcc = self.settings(DccSettings)
        self.register_buffer("prototypes", torch.zeros(1, setup.network.head.in_features))
        for name, size in ("clusters", len(setup.target)), ("matches", 0), ("counts", 2):
            self.register_buffer(name, torch.zeros(size, dtype=torch.long))
        self.register_buffer("consensus", torch.zeros(()))
        self._clusters = np.zeros(len(setup.target), int)  # a copy that the processes which load batches can read
        self._pairs: list[tuple[Indices, Indices]] = []  # the images of each matched class, and of its cluster

    def backward(self, batch: Batch, step: int) -> StepResult:
        network, dcc, size = self.setup.network, self.dcc, len(batch["labels"])
        features, logits = network(batch["images"])
        target, paired = features[size : 2 * size], features[2 * size :]
        self.prototypes = update_prototypes(self.prototypes, target, batch["clusters"])
        gamma = dcc.prototype_weight * math.exp(-3 * (1 - step / self.setup.phase.steps))
        losses = {
            "cross_entropy": functional.cross_entropy(logits[:size], batch["labels"]),
            "prototypes": gamma * prototype_loss(self.prototypes, target, batch["clusters"], dcc.temperature),
        }
        if len(paired):
            losses["cdd"] = dcc.cdd_weight * cdd_loss(*paired.view(2, -1, dcc.cdd_images, paired.shape[1]))
            if dcc.cdd_cross_entropy:
                losses["cdd_cross_entropy"] = functional.cross_entropy(logits[2 * size :].chunk(2)[0], batch["paired"])
        network.context.backward(losses.values(), network.parameters())
        return StepResult(losses, logits[:size], logits[size : 2 * size])

    def plan(self, step: int) -> BatchPlan:
        """The rows are the source's and the target's, and then those of some matched pairs in each domain."""
        source, target = self.setup.source, self.setup.target
        in_source, source_crops = self.draw(source, step, 0)
        in_target, target_crops = self.draw(target, step, 1)
        crops = source_crops + target_crops
        numbers = {"labels": source.labels[in_source], "clusters": self._clusters[in_target]}
        if len(self._pairs) >= 2:
            rng, count = self.rng(2, step), self.dcc.cdd_images
            pairs = [self._pairs[index] for index in rng.permutation(len(self._pairs))[: self.dcc.cdd_classes]]
            for side, domain in enumerate((source, target)):
                members = np.concatenate([np.resize(rng.permutation(pair[side]), count) for pair in pairs])
                crops += self.crops(domain, members, step, 2 + side)
            numbers["paired"] = np.repeat([source.labels[pair[0][0]] for pair in pairs], count)
        return BatchPlan({"images": crops}, numbers)

    def prepare(self, step: int) -> int:
        every = self.dcc.cluster_every
        if step % every == 0:
            self._cluster(step)
        self._clusters = self.clusters.cpu().numpy()
        self._pairs = []
        for cluster, label in enumerate(self.matches.tolist()):
            members = np.flatnonzero(self._clusters == cluster)
            if label >= 0 and len(members) >= self.dcc.smallest_cluster:
                self._pairs.append((np.flatnonzero(self.setup.source.labels == label), members))
        if len(self._pairs) < 2:
            cause = "Fewer than two products were matched to a cluster, so CDD was left out for a while"
            self.notes.append(f"{cause}; give more target images, or a longer warm-up")
        return min(step - step % every + every, self.setup.phase.steps)

    def finish(self) -> None:
        self._cluster(self.setup.phase.steps)

    def figures(self) -> dict[str, float]:
        matched = int((self.matches >= 0).sum())
        return {"clusters": len(self.matches), "matched": matched, "consensus": float(self.consensus)}

    def exported(self) -> dict[str, Tensor]:
        return {"prototypes": self.prototypes, "matches": self.matches}

    def _cluster(self, step: int) -> None:
        network = self.setup.network
        source, target = (
            l2_normalise(outputs_of(self.setup, domain.examples, lambda images: network(images).features))
            for domain in (self.setup.source, self.setup.target)
        )
        own = self._best_clustering(source, target, step)  # in every process, so that none times out waiting
        found = network.context.on_main_process(lambda: own)
        on_device = partial(torch.as_tensor, device=self.counts.device)
        self.prototypes, self.clusters, self.matches, self.consensus = map(on_device, found)
        self.counts = on_device([int(self.counts[1]), len(found.centres)])

    def _best_clustering(self, source: Features, target: Features, step: int) -> Clustering:
        dcc, labels = self.dcc, self.setup.source.labels
        matcher = ClusterMatcher(source, labels, target, seed=int(self.rng(3, step).integers(2**32)))
        classes = len(set(labels.tolist()))
        if dcc.final_closeness and step == self.setup.phase.steps:
            # The consensus hardly notices an unknown product inside a known one's cluster; small clusters part them.
            count = max(2, min(dcc.clusters_per_class * classes, len(target) // 2))
            return matcher.with_near_matches(matcher.k_means(count), dcc.final_closeness)
        count_before, last_count = self.counts.tolist()
        if last_count and count_before == last_count:
            return matcher.without_weak_matches(matcher.k_means(self.prototypes.cpu().numpy()), dcc.closeness)
        # Later rounds start low, so that a target with fewer products than the source is not cut up.
        first = max(2, dcc.cluster_step) if last_count else classes
        # Tiny clusters are pure by chance, so on a small target the consensus would rise with their count.
        most = min(dcc.clusters_per_class * classes, len(target) // (2 * dcc.smallest_cluster))
        found = matcher.search(range(first, max(first, most) + 1, dcc.cluster_step), dcc.tolerance)
        return matcher.without_weak_matches(found, dcc.closeness)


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


def prototype_loss(prototypes: Tensor, features: Tensor, clusters: Tensor, temperature: float) -> Tensor:
    return functional.cross_entropy(functional.normalize(features, dim=1) @ prototypes.T / temperature, clusters)
