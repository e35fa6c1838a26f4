"""A linear discriminant on the backbone's embeddings. It needs no gradient step, so products can be added to it.

Embeddings are whitened by their covariance within products, which discounts hands, pose, blur and light. An image's
score for a product is then its cosine to that product's mean.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from retailkit.predict.classifier import Array, ModelCard

SCALE = 60.0
"""Turns cosines into logits."""
NEVER = -1e4
"""The logit of a product that is not to be chosen."""
STEEPNESS = 20.0
"""Turns a distance, as a multiple of the farthest that is known, into a logit."""
LEAST_KNOWN = 1e-3
"""What is left of a strange image's probabilities, so that it keeps its likeliest product."""
_SHRINKAGE = 0.5  # more suits produce a little better still, but lets absent products pass for known ones
_UNKNOWN_FRACTION = 0.27  # of the examples' median cosine; at 0.35, a quarter of an enrolled product's photos fail
_CONFUSABLE_COSINE = 0.5


@dataclass(frozen=True)
class Discriminant:
    """`means` has a row for each class, of zeros where the class has no image. `enrolled` marks those that the trained
    head does not know. `weight` is the discriminant's part in choosing among the others. An image is not of an
    enrolled product if its cosine to that is below `unknown_cosine`. `unlisted` are weights and a bias, which give the
    log-odds of a product that training saw in the target and not in the source."""

    means: Array
    whitening: Array
    enrolled: Array
    weight: Array
    unknown_cosine: Array
    unlisted: Array | None = None

    @classmethod
    def fit(cls, embeddings: Array, labels: Array, classes: int, weight: float) -> "Discriminant":
        examples = Examples(embeddings.shape[1])
        for label in np.unique(labels).tolist():
            examples.add(label, embeddings[labels == label])
        means = np.zeros((classes, embeddings.shape[1]), np.float32)
        means[list(examples.means)] = list(examples.means.values())
        fitted = cls(means, _whitening(examples.covariance()), np.zeros(classes, bool), _scalar(weight), _scalar(0))
        own = np.median((fitted.whitened(embeddings) * fitted.whitened(means)[labels]).sum(1))
        return replace(fitted, unknown_cosine=_scalar(_UNKNOWN_FRACTION * own))

    @property
    def present(self) -> Array:
        return np.count_nonzero(self.means, axis=1) > 0

    @property
    def centre(self) -> Array:
        return self.means[self.present].mean(axis=0)

    @property
    def unlisted_weights(self) -> Array:
        return _scalar([*np.zeros(self.means.shape[1]), NEVER]) if self.unlisted is None else self.unlisted

    def whitened(self, embeddings: Array) -> Array:
        """As unit vectors."""
        rows = (embeddings - self.centre) @ self.whitening
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)

    def with_products(self, examples: "Examples") -> "Discriminant":
        """With these products added or replaced. The covariance is pooled, since new goods vary in new ways."""
        added = max(0, max(examples.means) + 1 - len(self.means))
        means, enrolled = np.pad(self.means, ((0, added), (0, 0))), np.pad(self.enrolled, (0, added))
        means[list(examples.means)], enrolled[list(examples.means)] = list(examples.means.values()), True
        before = np.linalg.inv(self.whitening.astype(float) @ self.whitening.T)
        pooled = np.average([before, examples.covariance()], 0, [self.present.sum(), len(examples.means)])
        return replace(self, means=means, whitening=_whitening(pooled), enrolled=enrolled)

    def confusable(self, among: Iterable[int]) -> list[tuple[int, int]]:
        """Each of these classes that lies close to another, with that one; the closest pairs first, and each once."""
        prototypes, found = (
            self.whitened(self.means) * self.present[:, None],
            dict[frozenset[int], tuple[float, int, int]](),
        )
        for number in among:
            cosines = prototypes @ prototypes[number]
            cosines[number] = -1
            if cosines[other := int(cosines.argmax())] > _CONFUSABLE_COSINE:
                found.setdefault(frozenset((number, other)), (-cosines[other], number, other))
        return [(number, other) for _, number, other in sorted(found.values())]

    def scores(self, embeddings: Array) -> Array:
        return SCALE * self.whitened(embeddings) @ self._prototypes.T + NEVER * ~self.present

    def distances(self, embeddings: Array) -> Array:
        """The Mahalanobis distance to the nearest product."""
        rows, means = ((each - self.centre) @ self.whitening for each in (embeddings, self.means[self.present]))
        nearest = ((means**2).sum(1) - 2 * rows @ means.T).argmin(1)
        return np.linalg.norm(rows - means[nearest], axis=1)

    def spacing(self) -> float:
        """The median distance from a product to its nearest neighbour."""
        means = (self.means[self.present] - self.centre) @ self.whitening
        squares = (means**2).sum(1)
        between = squares[:, None] + squares - 2 * means @ means.T
        np.fill_diagonal(between, np.inf)
        return float(np.sqrt(max(np.median(between.min(1)), 0)))

    def probabilities(self, logits: Array, embeddings: Array, temperature: float = 1) -> Array:
        """Of each product, given that the image shows one of them. The discriminant divides the probability among the
        enrolled products and the trained ones as a whole. The head's `logits` help to divide the trained ones' part."""
        scores = self.scores(embeddings)
        parts = softmax(scores)
        logits = np.pad(logits, ((0, 0), (0, len(self.means) - logits.shape[1])))
        trained = softmax((1 - self.weight) * logits + self.weight * scores + NEVER * self.enrolled)
        mixed = trained * (parts * ~self.enrolled).sum(1, keepdims=True) + parts * self.enrolled
        tempered = mixed.astype(float) ** (1 / temperature)
        return (tempered / tempered.sum(1, keepdims=True)).astype(np.float32)

    def answers(self, logits: Array, embeddings: Array, card: ModelCard) -> tuple[Array, Array]:
        """The calibrated probabilities, and the strangeness: the log-odds that the image shows no known product. That
        chance is spread evenly over the products, so that no answer is confident. `onnx_head` computes the same."""
        probabilities = self.probabilities(logits, embeddings, card.temperature or 1)
        by_cosine = SCALE * self.unknown_cosine - self.scores(embeddings).max(1)
        least_logit, least_lead, farthest = thresholds(card)
        too_far = STEEPNESS * (self.distances(embeddings) / farthest - 1)
        unlisted = embeddings @ self.unlisted_weights[:-1] + self.unlisted_weights[-1]
        by_head = np.max([least_logit - logits.max(1), least_lead - leads(logits), too_far, unlisted], axis=0)
        strangeness = np.where(self.goes_by_cosine(card)[probabilities.argmax(1)], by_cosine, by_head)
        known = np.maximum(np.exp(-np.logaddexp(0, strangeness)), LEAST_KNOWN)[:, None]
        return known * probabilities + (1 - known) / len(self.means), strangeness

    def goes_by_cosine(self, card: ModelCard) -> Array:
        """The products that `unknown_cosine` guards: those that the head does not know, and all in a model whose
        calibration has no thresholds, if the discriminant has a say in it."""
        return self.enrolled | bool(card.farthest is None and self.weight > 0)

    @cached_property
    def _prototypes(self) -> Array:
        return self.whitened(self.means)

    def arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


def leads(logits: Array) -> Array:
    """How far each row's highest logit lies above the mean of the others. Classes with no image do not count."""
    is_learnt = logits > NEVER / 10
    return ((logits.max(1, keepdims=True) - logits) * is_learnt).sum(1) / np.maximum(is_learnt.sum(1) - 1, 1)


def thresholds(card: ModelCard) -> tuple[float, float, float]:
    """The card's `least_logit`, `least_lead` and `farthest`; where it has none, values that let every image pass."""
    return NEVER if card.least_logit is None else card.least_logit, card.least_lead or NEVER, card.farthest or -NEVER


class Examples:
    """The mean embedding of each product, and their scatter about those means."""

    def __init__(self, width: int) -> None:
        self.means: dict[int, Array] = {}
        self._scatter, self._count = np.zeros((width, width)), 0

    def add(self, label: int, embeddings: Array) -> None:
        self.means[label] = embeddings.mean(axis=0)
        deviations = embeddings - self.means[label]
        self._scatter += deviations.T @ deviations
        self._count += len(embeddings)

    def covariance(self) -> Array:
        """Shrunk towards a sphere: photos vary in ways that scenes do not."""
        covariance = self._scatter / self._count
        return covariance + (_SHRINKAGE * covariance.diagonal().mean() + 1e-7) * np.eye(len(covariance))


def _whitening(covariance: Array) -> Array:
    return np.ascontiguousarray(np.linalg.inv(np.linalg.cholesky(covariance)).T, np.float32)


def _scalar(value: ArrayLike) -> Array:
    return np.array(value, np.float32)


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
