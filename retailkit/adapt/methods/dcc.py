"""Domain consensus clustering (Li et al., CVPR 2021), for a target that holds products which the source lacks."""

import math
from functools import partial
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from retailkit._core.settings import Settings
from retailkit.adapt.methods.clustering import (
    Array,
    k_means,
    l2_normalise,
    match_clusters,
    search_clusters,
    with_near_matches,
    without_weak_matches,
)
from retailkit.adapt.methods.losses import cdd_loss, prototype_loss, update_prototypes
from retailkit.adapt.methods.method import Batch, Method, Outcome, Plan, Setup, outputs_of
from retailkit.adapt.recipe import fraction_field, integer_field, positive_field, switch_field, weight_field


class DccSettings(Settings):
    cluster_every: int = integer_field(200, 1)
    clusters_per_class: int = integer_field(3, 1)
    cluster_step: int = integer_field(2, 1)
    tolerance: float = fraction_field(0.0)
    closeness: float = fraction_field(0.0)
    final_closeness: float = fraction_field(0.0)
    smallest_cluster: int = integer_field(3, 1)
    cdd_classes: int = integer_field(6, 2)
    cdd_images: int = integer_field(6, 2)
    cdd_weight: float = weight_field(0.1)
    cdd_cross_entropy: bool = switch_field(False)
    prototype_weight: float = weight_field(1.0)
    temperature: float = positive_field(0.1)


class Dcc(Method):
    """`matches` has each cluster's class, or -1. `counts` has the count of clusters in the last two rounds."""

    tables = MappingProxyType({"dcc": DccSettings})
    rectified_features = False
    prototypes: Tensor
    clusters: Tensor
    matches: Tensor
    consensus: Tensor
    counts: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.dcc = self.settings(DccSettings)
        self.register_buffer("prototypes", torch.zeros(1, setup.network.head.in_features))
        for name, size in ("clusters", len(setup.target)), ("matches", 0), ("counts", 2):
            self.register_buffer(name, torch.zeros(size, dtype=torch.long))
        self.register_buffer("consensus", torch.zeros(()))
        self._clusters = np.zeros(len(setup.target), int)
        self._pairs: list[tuple[Array, Array]] = []

    def prepare(self, step: int) -> int:
        every = self.dcc.cluster_every
        if step % every == 0:
            self._cluster(step)
        self._clusters = self.clusters.cpu().numpy()
        self._pairs = [
            (np.flatnonzero(self.setup.source.labels == label), members)
            for cluster, label in enumerate(self.matches.tolist())
            if label >= 0 and len(members := np.flatnonzero(self._clusters == cluster)) >= self.dcc.smallest_cluster
        ]
        if len(self._pairs) < 2:
            self.notes.append(
                "Fewer than two products were matched to a cluster, so CDD was left out for a while; "
                "give more target images, or a longer warm-up"
            )
        return min(step - step % every + every, self.setup.phase.steps)

    def plan(self, step: int) -> Plan:
        source, target, settings = self.setup.source, self.setup.target, self.dcc
        (chosen, crops), (others, other_crops) = self.draw(source, step, 0), self.draw(target, step, 1)
        numbers = {"labels": source.labels[chosen].tolist(), "clusters": self._clusters[others].tolist()}
        if len(self._pairs) >= 2:
            rng, count = self.rng(2, step), settings.cdd_images
            pairs = [self._pairs[index] for index in rng.permutation(len(self._pairs))[: settings.cdd_classes]]
            for side, domain in enumerate((source, target)):
                members = np.concatenate([np.resize(rng.permutation(pair[side]), count) for pair in pairs])
                other_crops += self.crops(domain, members, step, 2 + side)
            numbers["paired"] = np.repeat([source.labels[pair[0][0]] for pair in pairs], count).tolist()
        return Plan({"images": crops + other_crops}, numbers)

    def backward(self, batch: Batch, step: int) -> Outcome:
        network, settings, size = self.setup.network, self.dcc, len(batch["labels"])
        features, logits = network(batch["images"])
        target, paired = features[size : 2 * size], features[2 * size :]
        self.prototypes = update_prototypes(self.prototypes, target, batch["clusters"])
        ramp = settings.prototype_weight * math.exp(-3 * (1 - step / self.setup.phase.steps))
        losses = {
            "cross_entropy": cross_entropy(logits[:size], batch["labels"]),
            "prototypes": ramp * prototype_loss(self.prototypes, target, batch["clusters"], settings.temperature),
        }
        if len(paired):
            losses["cdd"] = settings.cdd_weight * cdd_loss(*paired.view(2, -1, settings.cdd_images, paired.shape[1]))
            if settings.cdd_cross_entropy:
                losses["cdd_cross_entropy"] = cross_entropy(logits[2 * size :].chunk(2)[0], batch["paired"])
        network.context.backward(losses.values(), network.parameters())
        return Outcome(losses, logits[:size], logits[size : 2 * size])

    def finish(self) -> None:
        self._cluster(self.setup.phase.steps)

    def figures(self) -> dict[str, float]:
        matched = int((self.matches >= 0).sum())
        return {"clusters": len(self.matches), "matched": matched, "consensus": float(self.consensus)}

    def exported(self) -> dict[str, Tensor]:
        return {"prototypes": self.prototypes, "matches": self.matches}

    def _cluster(self, step: int) -> None:
        settings, labels = self.dcc, self.setup.source.labels
        source, target = (
            l2_normalise(outputs_of(self.setup, domain.items, lambda images: self.setup.network(images).features))
            for domain in (self.setup.source, self.setup.target)
        )
        earlier, last = self.counts.tolist()
        seed, classes = int(self.rng(3, step).integers(2**32)), len(set(labels.tolist()))
        if is_fine := bool(settings.final_closeness) and step == self.setup.phase.steps:
            # The consensus hardly notices an unknown product inside a known one's cluster; small clusters part them.
            count = max(2, min(settings.clusters_per_class * classes, len(target) // 2))
            found = match_clusters(source, labels, target, k_means(target, count, seed))
        elif last and earlier == last:
            found = match_clusters(source, labels, target, k_means(target, self.prototypes.cpu().numpy(), seed))
        else:
            # Later rounds start low, so that a target with fewer products than the source is not cut up.
            first = max(2, settings.cluster_step) if last else classes
            # Tiny clusters are pure by chance, so on a small target the consensus would rise with their count.
            most = min(settings.clusters_per_class * classes, len(target) // (2 * settings.smallest_cluster))
            counts = range(first, max(first, most) + 1, settings.cluster_step)
            found = search_clusters(source, labels, target, counts, settings.tolerance, seed)
        if is_fine:
            found = with_near_matches(found, source, labels, settings.final_closeness)
        else:
            found = without_weak_matches(found, source, labels, settings.closeness)
        found = self.setup.network.context.broadcast_object(found)
        on_device = partial(torch.as_tensor, device=self.counts.device)
        self.prototypes, self.clusters, self.matches, self.consensus = map(on_device, found)
        self.counts = on_device([last, len(found.centres)])
