"""Describes how each image looks, and scores how well that fits its label.

The class scores are out of sample, as confident learning needs them (Northcutt, Jiang and Chuang, JAIR 2021). They come
from a linear discriminant, which has a closed form and lets small classes count as much as large ones. cleanlab is not
used, because it needs scikit-learn and pandas, and does not keep takes apart.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from importlib.util import find_spec

import numpy as np

from retailkit._core.cache import Cache
from retailkit._core.hashing import read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Features, Image, Indices, Progress, Scores
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, Problem, missing_extra
from retailkit.imaging.images import decode_image
from retailkit.imaging.sheets import evenly_spaced
from retailkit.measure.measurements import map_images
from retailkit.predict.classifier import centre_view
from retailkit.predict.discriminant import ClassMoments, Discriminant

UNLABELLED = -1  # in place of a class id
_COLOUR_PX = 96  # an image's side when its colours are counted
_HUES = 18  # bins round the colour wheel
_COLOURS = 6 * _HUES + 4  # each hue in six shades, and four greys
_BACKBONE_PX = 168  # an image's side when it is embedded
_CENTRE_CROP = 0.9  # the fraction of it that the backbone sees
_BATCH = 16  # images that are embedded at once
_CHUNK = 4096  # features that are held in full precision at once
_FOLDS = 12  # of the cross-validation
_GUESSES = 5  # classes that are kept for each image
_LABEL_NOISE = 0.05  # the fraction of the labels that is taken to be wrong
_SURELY_WRONG = 2.0  # log odds against a label, above which it is not learnt from
_LEAST_EXAMPLES = 3  # a class with fewer cannot judge a label
_COMPARED = 300  # images of each class, among which neighbours are sought
_RANK = 3  # the neighbour that counts, so that two pieces of junk cannot vouch for each other
_LEAST_IMAGES = 20  # fewer cannot show what is strange


def colour_features(dataset: Dataset, workers: int | None, progress: Progress | None) -> Features:
    return _table(map_images(_colour_histograms, dataset, "colours1", workers, progress), dataset)


def backbone_features(dataset: Dataset, name: str, progress: Progress | None) -> Features:
    """Unit vectors from a frozen, pretrained backbone. They are the later half of the embeddings that a classifier's
    discriminant takes, which tells one object from another."""
    if not (find_spec("torch") and find_spec("timm")):
        raise missing_extra("adapt", "a pretrained backbone")
    import torch

    from retailkit.adapt.device import DeviceContext
    from retailkit.adapt.network import Backbone, as_input
    from retailkit.adapt.pretrained import create_model

    context = DeviceContext(None, "fastest", alone=True)
    backbone = Backbone(create_model(name, "pretrained", _BACKBONE_PX), _BACKBONE_PX).to(context.device)

    def view(index: int) -> Image:
        path = dataset.path(dataset[index])
        return centre_view(decode_image(read_unchanged(path, dataset[index].hash), path), _BACKBONE_PX, _CENTRE_CROP)

    def compute(indices: list[int]) -> Iterator[bytes]:
        for start in range(0, len(indices), _BATCH):
            views = torch.from_numpy(np.array([view(index) for index in indices[start : start + _BATCH]]))
            with torch.inference_mode(), context.autocast():
                _, embeddings = backbone.with_embeddings(as_input(views, context.device))
            late = torch.nn.functional.normalize(embeddings[:, embeddings.shape[1] // 2 :])
            yield from (row.tobytes() for row in late.half().cpu().numpy())
            if progress:
                progress(start + len(views), len(indices))

    keys = [f"{name} {sample.hash}".encode() for sample in dataset]
    return _table(Cache("embeddings2", dataset.root).map(keys, compute), dataset)


def _table(rows: Iterable[tuple[int, bytes | Problem]], dataset: Dataset) -> Features:
    table = np.zeros((len(dataset), 0), np.float16)
    for index, row in rows:
        if isinstance(row, Problem):  # it could be read a moment ago
            raise FileError(dataset.root / row.file, row.cause)
        table = table if table.size else np.zeros((len(dataset), len(row) // 2), np.float16)
        table[index] = np.frombuffer(row, np.float16)
    return table


def _colour_histograms(image: Image, _: bytes) -> bytes:
    """A unit vector: the square roots of histograms of hue, saturation and brightness, for the very middle, the wider
    middle and the whole. The light's colour is first taken out, by the brightest parts."""
    small = cv2.resize(image, (_COLOUR_PX, _COLOUR_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    white = np.percentile(small.reshape(-1, 3), 97, axis=0) + 20
    hue, saturation, value = cv2.split(cv2.cvtColor((small / white).clip(0, 1).astype(np.float32), cv2.COLOR_RGB2HSV))
    shade = np.digitize(saturation, (0.4, 0.65)) * 2 + (value > 0.5)
    grey = 6 * _HUES + np.digitize(value, (0.25, 0.5, 0.75))
    is_grey, turn = (saturation < 0.18) | (value < 0.12), hue * (_HUES / 360)
    histograms = np.zeros((len(_windows()), _COLOURS))
    for step, weight in (0, 1 - turn % 1), (1, turn % 1):  # a hue counts towards both bins beside it
        colours = np.where(is_grey, grey, shade * _HUES + (turn.astype(int) + step) % _HUES).ravel()
        histograms += [np.bincount(colours, (window * weight).ravel(), _COLOURS) for window in _windows()]
    return np.sqrt(histograms / histograms.sum()).astype(np.float16).tobytes()


@cache
def _windows() -> Array:
    distances = np.hypot(*(np.mgrid[:_COLOUR_PX, :_COLOUR_PX] / (_COLOUR_PX - 1) - 0.5))
    windows = np.array([np.exp(-((distances / radius) ** 2)) for radius in (0.14, 0.28, 0.6)])
    return windows / windows.sum(axis=(1, 2), keepdims=True)


def assign_folds(labels: Indices, groups: Sequence[Hashable]) -> Indices:
    """Images of one group, such as a take, share a fold, so that they cannot vouch for each other's label. A class
    with a single group is cut into stretches instead."""
    members = defaultdict[int, dict[Hashable, list[int]]](lambda: defaultdict(list))
    for index, (label, group) in enumerate(zip(labels.tolist(), groups, strict=True)):
        members[label][group].append(index)
    folds = np.zeros(len(labels), int)
    for label, by_group in members.items():
        parts = list(by_group.values())
        if len(parts) == 1:
            parts = [part.tolist() for part in np.array_split(parts[0], _FOLDS)]
        for number, indices in enumerate(parts):
            folds[indices] = (label + number) % _FOLDS
    return folds


def class_scores(features: Features, labels: Indices, folds: Indices, usable: Array) -> tuple[Indices, Scores]:
    """Each image's likeliest classes, the best first; and the log odds of the best other class against its own, which
    are NaN where it has no label or its class has too few other images. There must be two classes.

    `usable` says which images may be learnt from. A second round also leaves out those whose label the first doubts.
    """
    learnt = usable & (labels != UNLABELLED)
    guesses, log_odds = _cross_validate(features, labels, folds, learnt)
    doubted = learnt & (log_odds > _SURELY_WRONG)
    return _cross_validate(features, labels, folds, learnt & ~doubted) if doubted.any() else (guesses, log_odds)


def _cross_validate(features: Features, labels: Indices, folds: Indices, learnt: Array) -> tuple[Indices, Scores]:
    classes = labels.max() + 1
    guesses = np.tile(np.arange(min(_GUESSES, classes)), (len(labels), 1))
    best, own = np.zeros(guesses.shape), np.full(len(labels), np.nan)
    moments = ClassMoments(classes, features.shape[1])

    def add(chosen: Array, sign: int) -> None:
        for rows in _chunks(learnt & chosen):
            moments.add(features[rows], labels[rows], sign)

    add(learnt, 1)
    for fold in np.unique(folds):
        add(folds == fold, -1)
        if moments.counts.any():
            discriminant = Discriminant.from_moments(moments)
            for rows in _chunks(folds == fold):
                scores = discriminant.log_likelihoods(features[rows])
                guesses[rows] = np.argsort(-scores, axis=1)[:, :_GUESSES]
                best[rows] = np.take_along_axis(scores, guesses[rows], axis=1)
                is_judged = (labels[rows] != UNLABELLED) & (moments.counts[labels[rows]] >= _LEAST_EXAMPLES)
                own[rows] = np.where(is_judged, scores[np.arange(len(rows)), labels[rows]], np.nan)
        add(folds == fold, 1)
    rival = np.where(guesses[:, 0] == labels, best[:, 1], best[:, 0])
    return guesses, (rival - own) * _calibration(best, own)


def _chunks(chosen: Array) -> list[Indices]:
    indices = np.flatnonzero(chosen)
    return [indices[start : start + _CHUNK] for start in range(0, len(indices), _CHUNK)]


def _calibration(best: Scores, own: Scores) -> float:
    """The factor that turns scores into logits, by maximum likelihood, allowing that some labels are wrong. The worse
    the features tell this dataset's classes apart, the less they then claim."""
    known = ~np.isnan(own)
    if not known.any():
        return 0
    others, own = best[known] - best[known, :1], own[known] - best[known, 0]

    def likelihood(factor: float) -> float:
        chances = np.exp(factor * own) / np.exp(factor * others).sum(axis=1)
        return np.log((1 - _LABEL_NOISE) * chances + _LABEL_NOISE / others.shape[1]).sum()

    return float(max(np.geomspace(0.05, 50, 40) / (np.median(-others[:, 1]) + 1e-9), key=likelihood))


def strangeness(features: Features, labels: Indices, candidates: Indices, folds: Indices) -> Scores:
    """How far each image lies from the nearest of its row of `candidates` classes, in robust standard deviations over
    the dataset; 0 where no class has enough images to tell."""
    nearness = np.full(len(labels), -np.inf)
    sizes = np.bincount(labels + 1)
    for label in np.flatnonzero(sizes[1:] > 2 * _RANK):
        members = evenly_spaced(np.flatnonzero(labels == label).tolist(), _COMPARED)
        rows = np.unique(np.nonzero(candidates == label)[0])
        cosines = features[rows].astype(np.float32) @ features[members].astype(np.float32).T
        cosines[folds[rows, None] == folds[members]] = -np.inf
        nearness[rows] = np.maximum(nearness[rows], np.partition(cosines, -_RANK, axis=1)[:, -_RANK])
    known = np.isfinite(nearness) & ((sizes[labels + 1] > 2 * _RANK) | (labels == UNLABELLED))
    scores = np.zeros(len(labels))
    if known.sum() >= _LEAST_IMAGES:
        distances = np.sqrt(np.maximum(2 - 2 * nearness[known], 0))
        deviations = distances - np.median(distances)
        scores[known] = deviations / (1.48 * np.median(np.abs(deviations)) + 0.01)
    return scores
