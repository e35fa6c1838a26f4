"""Sure labels spread to the other crops of their track, and to crops that look alike. The rest are grouped, so that
review can ask about each group once.

A group is never labelled just because one packshot is nearest to it, since a flavour that the catalogue lacks looks the
same way.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from retailkit.data.sample import Sample
from retailkit.match.scoring import Match
from retailkit.measure.look_alikes import find_links
from retailkit.measure.measurements import Measurements
from retailkit.video.votes import vote_on_labels, voters

_MIN_SUPPORT = 0.9  # the confidences of a track's matches must add up to this, for its other crops to follow
_MAJORITY = 0.8  # and this fraction of that sum must be for one product; likewise among a crop's look-alikes
_SAME_PRODUCT = 0.35  # the likeness over which a label spreads; photos of sibling cartons seldom reach it
_SAME_GROUP = 0.25  # the likeness within a group, where a person will see any odd one
_STEPS = 3  # from look-alike to look-alike, so that one wrong link cannot join two products whole
_SURE = 0.7  # the least confidence of a label from look-alikes, which would else multiply a doubtful match
_FADING = 0.95  # of a confidence, at each of those steps
_GUESSES = 3  # products to offer for a group

Neighbours = Mapping[str, Mapping[str, float]]  # for each file, the likeness of others


def spread(measured: Measurements, matches: Mapping[str, Match], min_confidence: float) -> dict[str, Match]:
    """All the matches, with those that follow from them."""
    samples = measured.samples
    matches = {**matches, **along_tracks(samples, matches, min_confidence)}
    unlabelled = {sample.file for sample in samples if matches[sample.file].confidence < min_confidence}
    neighbours = _neighbours(measured, unlabelled)
    for _ in range(_STEPS):
        found = {file: _by_look_alikes(file, neighbours[file], matches, min_confidence) for file in unlabelled}
        matches |= {file: match for file, match in found.items() if match.confidence >= max(min_confidence, _SURE)}
        unlabelled = {file for file in unlabelled if matches[file].confidence < min_confidence}
    for first, *others in ([samples[index].file for index in track] for track in voters(samples, "track")):
        for other in others:
            neighbours[first][other] = neighbours[other][first] = 1.0
    for number, group in enumerate(_groups(unlabelled, neighbours), 1):
        guesses = _likeliest(matches[file] for file in group)
        matches |= {file: matches[file]._replace(guesses=guesses, look_alikes=number) for file in group}
    return matches


def along_tracks(samples: Sequence[Sample], matches: Mapping[str, Match], min_confidence: float) -> dict[str, Match]:
    """A track whose sure matches agree gives their product to its other crops. One whose matches disagree may have
    jumped between two products, and gives nothing."""
    changed = {}
    for track in voters(samples, "track"):
        crops = {samples[index].file: matches[samples[index].file] for index in track}
        sure = {file: match for file, match in crops.items() if match.confidence >= min_confidence}
        if not sure:
            continue
        product, fraction = vote_on_labels([(str(match.product), match.confidence) for match in sure.values()])
        agreeing = {file: match.confidence for file, match in sure.items() if match.product == product}
        if sum(agreeing.values()) >= _MIN_SUPPORT and fraction >= _MAJORITY:
            confidence = round(fraction * max(agreeing.values()), 4)
            for file in crops.keys() - agreeing.keys():
                if crops[file].by != "review":
                    changed[file] = Match(product, confidence, None, crops[file].guesses, "track")
    return changed


def _neighbours(measured: Measurements, unlabelled: set[str]) -> dict[str, dict[str, float]]:
    files, owners = [sample.file for sample in measured.samples], np.arange(len(measured.samples))
    for track in voters(measured.samples, "track"):
        owners[track] = track[0]
    asked = [index for index, file in enumerate(files) if file in unlabelled]
    neighbours = defaultdict[str, dict[str, float]](dict)
    for likeness, first, second in find_links(measured.thumbnail, owners, asked):
        if likeness >= _SAME_GROUP:
            best = max(likeness, neighbours[files[first]].get(files[second], 0))
            neighbours[files[first]][files[second]] = neighbours[files[second]][files[first]] = best
    return neighbours


def _by_look_alikes(file: str, others: Mapping[str, float], matches: Mapping[str, Match], least: float) -> Match:
    """The label that a crop's look-alikes agree on, or else its own match."""
    own = matches[file]
    sure = [matches[other] for other in others if others[other] >= _SAME_PRODUCT and matches[other].confidence >= least]
    if not sure:
        return own
    product, fraction = vote_on_labels([(str(match.product), match.confidence) for match in sure])
    confidence = _FADING * fraction * max(match.confidence for match in sure if match.product == product)
    return Match(product, round(confidence, 4), None, own.guesses, "look-alike") if fraction >= _MAJORITY else own


def _groups(unlabelled: set[str], neighbours: Neighbours) -> Iterator[set[str]]:
    """Each grows from the crop with the most look-alikes that is still free."""
    free = set(unlabelled)
    for file in sorted(unlabelled, key=lambda file: (-len(neighbours[file]), file)):
        group = {file} & free
        for _ in range(_STEPS):
            group |= {other for member in group for other in neighbours[member]} & free
        free -= group
        if len(group) > 1:
            yield group


def _likeliest(matches: Iterable[Match]) -> tuple[str, ...]:
    votes = Counter[str]()
    for match in matches:
        votes.update({product: _GUESSES - place for place, product in enumerate(match.guesses[:_GUESSES])})
    return tuple(sorted(votes, key=lambda product: (-votes[product], product))[:_GUESSES])
