"""The second pass: from each image's candidates to one product, a confidence and a box."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.parallel import Workers, parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.imaging.images import read_image, shrink
from retailkit.labels.boxes import pixel_box
from retailkit.match.search import WORKING_PX, Candidate, Catalogue, SearchResult
from retailkit.match.templates import MAX_EXAMPLES, MIN_EXAMPLES, AveragedTemplate, Template
from retailkit.video.votes import vote_on_labels

# Each score at which a match is as likely wrong as right, and the step that multiplies the odds by e. They were chosen
# on ten cartons, with each in turn taken out of the catalogue.
_PACKSHOT_EVEN, _PACKSHOT_STEP = 0.30, 0.035
_LEARNT_EVEN, _LEARNT_STEP = 0.36, 0.08
_MIN_SCORE, _EXAMPLE_SCORE, _NEAR_THE_BEST = 0.1, 0.2, 0.85
_MIN_AGREEMENT = 0.65
_NEIGHBOUR_LOG_ODDS = -3.0  # the most for a pack that the image is not about, however well it matches


class Match(NamedTuple):
    """The likeliest product, however unlikely. `box` is in the image's own pixels."""

    product: str | None = None
    confidence: float = 0.0
    box: tuple[int, int, int, int] | None = None
    by: Literal["match", "track", "review"] = "match"


class SearchedImage(NamedTuple):
    """An image and its result. Images with one `track` count as one example."""

    path: Path
    hash: str
    result: SearchResult
    track: object


def score_images(
    catalogue: Catalogue, images: Sequence[SearchedImage], workers: Workers, progress: Progress | None
) -> list[Match]:
    examples = _examples(images)
    tasks = [(catalogue.references[number].cut_out, chosen) for number, chosen in examples.items()]
    learnt = dict(zip(examples, parallel_map(_learn, tasks, workers=workers), strict=True))
    outlines = [
        cv2.convexHull(cv2.findNonZero(r.cut_out[..., 3] // 128)).astype(np.float32) for r in catalogue.references
    ]

    def score_all(chosen: Sequence[SearchedImage], trusted: dict[int, AveragedTemplate]) -> list[Match]:
        one = partial(_score_image, catalogue.products, outlines, trusted)
        return list(parallel_map(one, chosen, workers=workers, progress=progress))

    matches = score_all(images, learnt)
    mismatched = _mismatched_products(catalogue.products, images, matches)
    doubted = {number for number, product in enumerate(catalogue.products) if product in mismatched}
    again = [n for n, image in enumerate(images) if any(c.reference in doubted for c in image.result.candidates)]
    sound = {number: known for number, known in learnt.items() if number not in doubted}
    for number, match in zip(again, score_all([images[n] for n in again], sound), strict=True):
        matches[number] = match
    return matches


def _mismatched_products(
    products: Sequence[str], images: Sequence[SearchedImage], matches: Sequence[Match]
) -> set[str]:
    """Products that have learnt another flavour's look from a few wrong matches. They then claim many images in which
    the packshots alone favour another product."""
    agreed: dict[str, list[bool]] = {}
    for image, match in zip(images, matches, strict=True):
        if match.product is not None and match.confidence > 0.3:
            favoured = products[image.result.candidates[0].reference]
            agreed.setdefault(match.product, []).append(favoured == match.product)
    return {product for product, votes in agreed.items() if np.mean(votes) < _MIN_AGREEMENT}


def _examples(images: Sequence[SearchedImage]) -> dict[int, list[tuple[Path, Candidate]]]:
    """For each reference with enough of them, its best matches. Names play no part in the choice."""
    matched = (image for image in images if image.result.candidates)
    best: dict[int, dict[object, tuple[Path, Candidate]]] = {}
    for image in sorted(matched, key=lambda image: (-image.result.candidates[0].score, image.hash)):
        if (first := image.result.candidates[0]).score > _EXAMPLE_SCORE:
            best.setdefault(first.reference, {}).setdefault(image.track or image.hash, (image.path, first))
    examples = {}
    for number, by_track in best.items():
        found = list(by_track.values())[:MAX_EXAMPLES]
        second = found[min(1, len(found) - 1)][1].score
        if len(near := [pair for pair in found if pair[1].score > _NEAR_THE_BEST * second]) >= MIN_EXAMPLES:
            examples[number] = near
    return examples


def _learn(task: tuple[Pixels, list[tuple[Path, Candidate]]]) -> AveragedTemplate:
    packshot = Template(task[0])
    laid = [packshot.laid_over(shrink(read_image(path), WORKING_PX), found.matrix()) for path, found in task[1]]
    return AveragedTemplate.of(packshot, laid)


def _score_image(
    products: Sequence[str], outlines: Sequence[Pixels], learnt: dict[int, AveragedTemplate], seen: SearchedImage
) -> Match:
    candidates = [candidate for candidate in seen.result.candidates if candidate.score > _MIN_SCORE]
    if not candidates:
        return Match()
    image = shrink(read_image(seen.path), WORKING_PX)

    def log_odds(candidate: Candidate) -> float:
        plain = (candidate.score - _PACKSHOT_EVEN) / _PACKSHOT_STEP
        if (known := learnt.get(candidate.reference)) is None:
            return plain
        return (known.score(known.template.laid_over(image, candidate.matrix())) - _LEARNT_EVEN) / _LEARNT_STEP

    placed = {c.reference: cv2.perspectiveTransform(outlines[c.reference], c.matrix())[:, 0] + 0.5 for c in candidates}
    values = {candidate.reference: log_odds(candidate) for candidate in candidates}
    largest = max((cv2.contourArea(placed[number]) for number, value in values.items() if value > 0), default=0)
    for candidate in candidates:
        if not is_subject(placed[candidate.reference], candidate.shown_at_middle, image, largest):
            values[candidate.reference] = min(values[candidate.reference], _NEIGHBOUR_LOG_ODDS)
    ranked = sorted(((values[candidate.reference], candidate) for candidate in candidates), reverse=True)
    odds: dict[str, float] = {}
    for value, candidate in ranked:
        odds.setdefault(products[candidate.reference], math.exp(value))
    best, size_wh = ranked[0][1], seen.result.size_wh
    outline = placed[best.reference] * max(size_wh) / max(image.shape[:2])
    box = pixel_box((*outline.min(0).tolist(), *outline.max(0).tolist()), size_wh)
    product = products[best.reference]
    # The 1 stands for a product that is not in the catalogue.
    return Match(product, round(odds[product] / (1 + sum(odds.values())), 4), box)


_MAJORITY, _MIN_SUPPORT = 0.8, 0.9


def propagate_along_tracks(matches: Sequence[Match], tracks: Sequence[object], min_confidence: float) -> list[Match]:
    """`tracks` has each match's track, or None. A track whose sure matches agree gives their product to all its
    crops; one whose matches disagree may have jumped between two products, and spreads nothing."""
    ballots: dict[object, list[tuple[str, float]]] = {}
    for match, track in zip(matches, tracks, strict=True):
        if track is not None and match.product is not None and match.confidence >= min_confidence:
            ballots.setdefault(track, []).append((match.product, match.confidence))
    agreed = {}
    for track, cast in ballots.items():
        product, fraction = vote_on_labels(cast)
        confidences = [confidence for label, confidence in cast if label == product]
        if sum(confidences) >= _MIN_SUPPORT and fraction >= _MAJORITY:
            agreed[track] = Match(product, round(fraction * max(confidences), 4), None, "track")
    spread = []
    for match, track in zip(matches, tracks, strict=True):
        given = agreed.get(track, match)
        spread.append(match if match.product == given.product and match.confidence >= min_confidence else given)
    return spread


# A gap is the distance from the image's middle to a pack, over the square root of the pack's area.
_NEAR_GAP = 0.15  # as when a pack is held a little to one side
_FAR_GAP = 0.35  # beyond this, a small pack stands on the shelf behind
_SMALLER = 0.35  # of the area of the largest pack that matches: one under this stands behind it
_LARGE = 0.55  # of the image's longer side: a pack that spans this much is near the camera
_DOMINANT = 0.75  # of the image's longer side: one that spans this much was aimed at
_WHOLE = 0.95  # of a pack's area: with less inside the image, the camera was aimed at something else
_FILLING = 0.6  # of the image: a pack that covers this much is what a crop was cut for
_LEAST_SHOWN = 0.25  # of its print at the middle: with less, another pack is held in front of it
_ALIKE = 0.35  # the colours that two facings, or two sides of one pack, have in common


def is_subject(outline: Pixels, shown_at_middle: float, image: Pixels, largest_area: float) -> bool:
    """Whether the pack with this convex `outline` is the one that was photographed.

    The pack at the middle may be blurred, bent or missing from the catalogue, and a neighbour then matches best. So a
    pack must dominate the image, or show at its middle, or have the colours of what is there.
    """
    (height, width), area = image.shape[:2], cv2.contourArea(outline)
    if area < _SMALLER * largest_area:
        return False
    gap = -cv2.pointPolygonTest(outline, (width / 2, height / 2), True) / math.sqrt(area + 1)
    pack = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), outline.round().astype(np.int32), 1)
    span = max(cv2.boundingRect(pack)[2:]) / max(width, height)
    is_whole = cv2.countNonZero(pack) >= _WHOLE * area
    if pack.mean() >= _FILLING or (is_whole and span >= _DOMINANT):
        return True
    if gap <= (_NEAR_GAP if is_whole else 0):
        return shown_at_middle >= _LEAST_SHOWN
    return (gap < _FAR_GAP or span > _LARGE) and _colours_shared_with_middle(image, pack) >= _ALIKE


def _colours_shared_with_middle(image: Pixels, pack: Pixels) -> float:
    """From 0 to 1: the intersection of the colour histograms of a pack and of the rest of the image's middle."""
    height, width = pack.shape
    middle = np.zeros_like(pack)
    middle[3 * height // 8 : 5 * height // 8, 3 * width // 8 : 5 * width // 8] = 1
    lab, histograms = cv2.cvtColor(image, cv2.COLOR_RGB2LAB), []
    for mask in cv2.subtract(pack, middle), cv2.subtract(middle, pack):
        # The bins are shifted so that grey lies inside one, and not on an edge.
        counts = cv2.calcHist([lab], [0, 1, 2], mask, [4, 16, 16], [0, 256, 4, 260, 4, 260])
        histograms.append(counts / max(counts.sum(), 1))
    return float(np.minimum(*histograms).sum())
