"""Attention rollout (Abnar and Zuidema, ACL 2020): where a ViT looks."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from retailkit._core.fingerprint import digest
from retailkit._core.opencv import cv2
from retailkit._core.paths import folder_name, relative_path
from retailkit._core.types import Array, Pixels
from retailkit.adapt.methods.clustering import l2_normalise
from retailkit.adapt.network import Network, as_input
from retailkit.adapt.run_files import read_metrics
from retailkit.adapt.trained import Scored, TrainedRun
from retailkit.adapt.views import shuffle_patches
from retailkit.data.dataset import Dataset
from retailkit.errors import RetailkitError
from retailkit.imaging.pages import embedded_image, embedded_pixels, render, save_page
from retailkit.imaging.sheets import evenly_spaced
from retailkit.predict.classifier import UNKNOWN

if TYPE_CHECKING:
    from retailkit.adapt.evaluating import Evaluation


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


_SCORED, _OTHERS = 600, 300


class Point(NamedTuple):
    """`x` and `y` are from 0 to 1. `domain` is "source", "scored" or "negative view"."""

    x: float
    y: float
    product: str
    domain: str


def feature_map(trained: TrainedRun, scored: Scored) -> list[Point]:
    """Of an even sample. Source images are left out where they have moved; too few images give no map."""
    from sklearn.manifold import TSNE

    samples, classifier = scored.dataset.samples, trained.classifier()
    rows = []
    for folder in trained.record["sources"]:
        with suppress(RetailkitError):
            source = Dataset.open(trained.folder / folder)
            few = evenly_spaced(source.samples, max(1, _OTHERS // len(trained.record["sources"])))
            for batch, views in classifier.views(Dataset(source.root, tuple(few), ()), []) if few else ():
                rows += [(f, s.label, "source") for s, f in zip(batch, classifier.score(views).features, strict=True)]
    for scores, count, domain in (scored.shuffled, _OTHERS, "negative view"), (scored.plain, _SCORED, "scored"):
        rows += [(scores.features[i], samples[i].label, domain) for i in evenly_spaced(range(len(samples)), count)]
    features = l2_normalise(np.stack([row[0] for row in rows]))
    if len(np.unique(features, axis=0)) < 6:
        return []
    places = TSNE(perplexity=min(30, (len(rows) - 1) / 3), max_iter=500, random_state=0).fit_transform(features)
    places = (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    return [Point(x, y, row[1] or "", row[2]) for (x, y), row in zip(places.tolist(), rows, strict=True)]


_CURVES = {
    "cross_entropy": "Cross-entropy on labelled images",
    "source_accuracy": "Accuracy on training batches",
    "target_confidence": "Confidence on the target",
    "mcc": "Class confusion (MCC)",
    "cdan": "Domain discriminator (CDAN)",
    "nvc": "Negative-view contrast (NVC)",
    "cdd": "Domain discrepancy (CDD)",
    "prototypes": "Prototype loss",
    "consensus": "Consensus",
    "clusters": "Clusters",
}
_PER_CLUSTER, _CLUSTERS, _MISTAKES, _ATTENDED = 8, 150, 24, 8


def write_report(evaluation: "Evaluation", trained: TrainedRun, scored: Scored, choices: Array, folder: Path) -> Path:
    names = trained.folder.resolve().name, evaluation.folder.resolve().stem
    page = render(
        "evaluation.html",
        e=evaluation,
        names=names,
        subject=digest(relative_path(path, folder) for path in (trained.folder, evaluation.folder)),
        chance=1 / len(trained.card.classes),
        warm_up=trained.recipe.warm_up.steps,
        curves=_curves(read_metrics(trained.folder)),
        points=feature_map(trained, scored),
        mistakes=_mistakes(trained, scored, choices),
        attention=_attention(trained, scored) if trained.model.network.backbone.is_vit else [],
        clusters=_clusters(trained, scored) if trained.model.prototypes is not None else [],
    )
    prefix = "evaluation" if folder.resolve() == trained.folder.resolve() else names[0]
    return save_page(page, folder, folder_name(f"{prefix}-{names[1]}"))


def _curves(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    curves = []
    others = {key: key for row in rows for key in row if key not in (*_CURVES, "step", "phase", "lr", "matched")}
    for key, title in (_CURVES | others).items():
        if points := [(row["step"], row[key]) for row in rows if key in row]:
            values = [value for _, value in points]
            low, high = min(0, *values), max(0, *values)
            shown = [*evenly_spaced(points, 300), points[-1]]
            curves.append({"title": title, "points": shown, "low": low, "high": high, "steps": rows[-1]["step"]})
    return curves


def _mistakes(trained: TrainedRun, scored: Scored, choices: Array) -> list[dict[str, Any]]:
    """The most confident ones, among which wrong labels show."""
    confidence, dataset = scored.plain.probabilities.max(1), scored.dataset
    wrong = sorted(np.flatnonzero(choices != scored.truth), key=lambda number: -confidence[number])
    return [
        {
            "image": embedded_image(dataset.path(dataset.samples[number]), 160),
            "sample": dataset.samples[number],
            "taken_for": "unknown" if choices[number] == UNKNOWN else trained.card.classes[choices[number]],
        }
        for number in wrong[:_MISTAKES]
    ]


def _attention(trained: TrainedRun, scored: Scored) -> list[list[str]]:
    """Rows of pictures: some views, their attention, and the attention on their negative views."""
    classifier, rng = trained.classifier(), np.random.default_rng(0)
    views = [
        classifier.view(scored.dataset.read(sample)) for sample in evenly_spaced(scored.dataset.samples, _ATTENDED)
    ]
    rows = [views]
    for shown in views, [shuffle_patches(view, trained.card.square_px, rng) for view in views]:
        rows.append(list(map(attention_overlay, shown, attention_rollout(trained.model.network, np.stack(shown)))))
    return [[embedded_pixels(picture) for picture in row] for row in rows]


def _clusters(trained: TrainedRun, scored: Scored) -> list[dict[str, Any]]:
    """The scored images by nearest prototype; the unmatched clusters, which may be new products, come first."""
    prototypes, matches = trained.model.prototypes.cpu().numpy(), trained.model.matches.tolist()
    nearest, samples = (scored.plain.features @ prototypes.T).argmax(1), scored.dataset.samples
    sizes = Counter(nearest.tolist())
    clusters = []
    for cluster in sorted(sizes, key=lambda cluster: (matches[cluster] >= 0, -sizes[cluster]))[:_CLUSTERS]:
        members = [samples[number] for number in np.flatnonzero(nearest == cluster)]
        clusters.append(
            {
                "product": trained.card.classes[matches[cluster]] if matches[cluster] >= 0 else None,
                "size": len(members),
                "tiles": [
                    (embedded_image(scored.dataset.path(s), 128), s) for s in evenly_spaced(members, _PER_CLUSTER)
                ],
            }
        )
    return clusters
