"""Carries a label along its track, to the crops that are too blurred to match."""

from collections import Counter
from collections.abc import Sequence

from retailkit.match.scoring import Match

_MAJORITY, _MIN_SUPPORT = 0.8, 0.9


def propagate_along_tracks(matches: Sequence[Match], tracks: Sequence[object], min_confidence: float) -> list[Match]:
    """`tracks` has each match's track, or None. A track whose sure matches agree gives their product to all its
    crops; one whose matches disagree may have jumped between two products, and spreads nothing."""
    support: dict[object, Counter[str]] = {}
    best: dict[tuple[object, str], float] = {}
    for match, track in zip(matches, tracks, strict=True):
        if track is not None and match.product is not None and match.confidence >= min_confidence:
            support.setdefault(track, Counter()).update({match.product: match.confidence})
            best[track, match.product] = max(best.get((track, match.product), 0), match.confidence)
    agreed = {}
    for track, votes in support.items():
        [(product, weight)] = votes.most_common(1)
        if weight >= _MIN_SUPPORT and (fraction := weight / votes.total()) >= _MAJORITY:
            agreed[track] = Match(product, round(fraction * best[track, product], 4), None, "track")
    spread = []
    for match, track in zip(matches, tracks, strict=True):
        given = agreed.get(track, match)
        spread.append(match if match.product == given.product and match.confidence >= min_confidence else given)
    return spread
