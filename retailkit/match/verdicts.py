"""The second pass: from each image's candidates to one product, a confidence and a box."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from retailkit.data.images import Pixels, read_image, shrink
from retailkit.data.opencv import cv2
from retailkit.data.parallel import Progress, Workers, parallel_map
from retailkit.labels.boxes import whole_pixels
from retailkit.match.catalogue import Catalogue
from retailkit.match.learning import LEAST_EXAMPLES, MOST_EXAMPLES, Learnt
from retailkit.match.likeness import Template
from retailkit.match.search import WORKING_PX, Candidate, Finding

# Each score at which a match is as likely wrong as right, and the step that multiplies the odds by e. They were chosen
# on ten cartons, with each in turn taken out of the catalogue.
_PACKSHOT_EVEN, _PACKSHOT_STEP = 0.30, 0.035
_LEARNT_EVEN, _LEARNT_STEP = 0.36, 0.08
_LEAST_SCORE, _EXAMPLE_SCORE, _NEAR_THE_BEST = 0.1, 0.2, 0.85
_LEAST_AGREEMENT = 0.65


class Verdict(NamedTuple):
    """The likeliest product, however unlikely. `box` is in the image's own pixels."""

    product: str | None = None
    confidence: float = 0.0
    box: tuple[int, int, int, int] | None = None
    by: Literal["match", "track"] = "match"


class Searched(NamedTuple):
    """An image and its finding. Images with one `track` count as one example."""

    path: Path
    finding: Finding
    track: object


def judge_all(
    catalogue: Catalogue, images: Sequence[Searched], workers: Workers, progress: Progress | None
) -> list[Verdict]:
    examples = _examples(images)
    tasks = [(catalogue.references[number].cut_out, chosen) for number, chosen in examples.items()]
    learnt = dict(zip(examples, parallel_map(_learn, tasks, workers=workers), strict=True))
    outlines = [
        cv2.convexHull(cv2.findNonZero(r.cut_out[..., 3] // 128)).astype(np.float32) for r in catalogue.references
    ]

    def judge(chosen: Sequence[Searched], trusted: dict[int, Learnt]) -> list[Verdict]:
        one = partial(_judge, catalogue.products, outlines, trusted)
        return list(parallel_map(one, chosen, workers=workers, progress=progress))

    verdicts = judge(images, learnt)
    misled = _misled(catalogue.products, images, verdicts)
    doubted = {number for number, product in enumerate(catalogue.products) if product in misled}
    again = [n for n, image in enumerate(images) if any(c.reference in doubted for c in image.finding.candidates)]
    sound = {number: known for number, known in learnt.items() if number not in doubted}
    for number, verdict in zip(again, judge([images[n] for n in again], sound), strict=True):
        verdicts[number] = verdict
    return verdicts


def _misled(products: Sequence[str], images: Sequence[Searched], verdicts: Sequence[Verdict]) -> set[str]:
    """Products that have learnt another flavour's look from a few wrong matches. They then claim many images in which
    the packshots alone favour another product."""
    agreed: dict[str, list[bool]] = {}
    for image, verdict in zip(images, verdicts, strict=True):
        if verdict.product is not None and verdict.confidence > 0.3:
            favoured = products[image.finding.candidates[0].reference]
            agreed.setdefault(verdict.product, []).append(favoured == verdict.product)
    return {product for product, votes in agreed.items() if np.mean(votes) < _LEAST_AGREEMENT}


def _examples(images: Sequence[Searched]) -> dict[int, list[tuple[Path, Candidate]]]:
    """For each reference with enough of them, its best matches. Names play no part in the choice."""
    matched = (image for image in images if image.finding.candidates)
    best: dict[int, dict[object, tuple[Path, Candidate]]] = {}
    for image in sorted(matched, key=lambda image: (-image.finding.candidates[0].score, image.finding.hash)):
        if (first := image.finding.candidates[0]).score > _EXAMPLE_SCORE:
            best.setdefault(first.reference, {}).setdefault(image.track or image.finding.hash, (image.path, first))
    examples = {}
    for number, by_track in best.items():
        found = list(by_track.values())[:MOST_EXAMPLES]
        second = found[min(1, len(found) - 1)][1].score
        if len(near := [pair for pair in found if pair[1].score > _NEAR_THE_BEST * second]) >= LEAST_EXAMPLES:
            examples[number] = near
    return examples


def _learn(task: tuple[Pixels, list[tuple[Path, Candidate]]]) -> Learnt:
    packshot = Template(task[0])
    laid = [packshot.laid_over(shrink(read_image(path), WORKING_PX), found.matrix()) for path, found in task[1]]
    return Learnt.of(packshot, laid)


def _judge(products: Sequence[str], outlines: Sequence[Pixels], learnt: dict[int, Learnt], seen: Searched) -> Verdict:
    candidates = [candidate for candidate in seen.finding.candidates if candidate.score > _LEAST_SCORE]
    if not candidates:
        return Verdict()
    image = shrink(read_image(seen.path), WORKING_PX)

    def log_odds(candidate: Candidate) -> float:
        plain = (candidate.score - _PACKSHOT_EVEN) / _PACKSHOT_STEP
        if (known := learnt.get(candidate.reference)) is None:
            return plain
        return (known.score(known.template.laid_over(image, candidate.matrix())) - _LEARNT_EVEN) / _LEARNT_STEP

    ranked = sorted(((log_odds(candidate), candidate) for candidate in candidates), reverse=True)
    odds: dict[str, float] = {}
    for value, candidate in ranked:
        odds.setdefault(products[candidate.reference], math.exp(value))
    best, size_wh = ranked[0][1], seen.finding.size_wh
    outline = (
        (cv2.perspectiveTransform(outlines[best.reference], best.matrix())[:, 0] + 0.5)
        * max(size_wh)
        / max(image.shape[:2])
    )
    box = whole_pixels((*outline.min(0).tolist(), *outline.max(0).tolist()), size_wh)
    product = products[best.reference]
    # The 1 stands for a product that is not in the catalogue.
    return Verdict(product, round(odds[product] / (1 + sum(odds.values())), 4), box)
