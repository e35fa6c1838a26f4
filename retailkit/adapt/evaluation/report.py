"""The HTML report of an evaluation: one file that needs no other."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.fingerprint import digest
from retailkit._core.paths import folder_name, relative_path
from retailkit.adapt.data.views import shuffle_patches
from retailkit.adapt.evaluation.attention import attention_overlay, attention_rollout
from retailkit.adapt.evaluation.feature_map import feature_map
from retailkit.adapt.evaluation.results import Evaluation
from retailkit.adapt.evaluation.scoring import Scored
from retailkit.adapt.training.metrics_log import read_metrics
from retailkit.adapt.training.trained import TrainedRun
from retailkit.imaging.pages import embedded_image, embedded_pixels, render, save_page
from retailkit.imaging.sheets import evenly_spaced
from retailkit.predict.classifier import UNKNOWN, Array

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


def write_report(evaluation: Evaluation, trained: TrainedRun, scored: Scored, choices: Array, folder: Path) -> Path:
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
