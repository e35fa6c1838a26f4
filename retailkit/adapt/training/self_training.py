"""Class-balanced self-training of a discriminant: its most confident answers for each product become examples.

One threshold for all products would hand the easy ones their neighbours' images before the hard ones had any.
"""

import math

import numpy as np

from retailkit.predict.classifier import Array
from retailkit.predict.discriminant import Discriminant, softmax

_LEAST_CONFIDENCE = 0.5
_WEIGHT_OF_A_PHOTO = 4  # beside a scene's 1


def self_trained(
    examples: Array, labels: Array, unlabelled: Array, classes: int, weight: float, rounds: int
) -> Discriminant:
    """`examples` and `unlabelled` are embeddings. Each round chooses anew, and takes a larger fraction."""
    fitted = Discriminant.fit(examples, labels, classes, weight)
    for number in range(1, rounds + 1) if len(unlabelled) else ():
        probabilities = softmax(fitted.scores(unlabelled))
        chosen = np.repeat(_most_confident(probabilities, number / (rounds + 1)), _WEIGHT_OF_A_PHOTO)
        answers = probabilities.argmax(axis=1)[chosen]
        fitted = Discriminant.fit(np.vstack([examples, unlabelled[chosen]]), np.r_[labels, answers], classes, weight)
    return fitted


def _most_confident(probabilities: Array, fraction: float) -> Array:
    """The rows of this fraction of each product's answers."""
    answers, confidences = probabilities.argmax(axis=1), probabilities.max(axis=1)
    order = np.argsort(-confidences, kind="stable")
    by_product = (order[answers[order] == product] for product in np.unique(answers))
    rows = np.concatenate([own[: math.ceil(fraction * len(own))] for own in by_product])
    return rows[confidences[rows] > _LEAST_CONFIDENCE]
