"""Carries a label along its track, to the crops that are too blurred to match."""

from collections import Counter
from collections.abc import Sequence

from retailkit.match.verdicts import Verdict

_MAJORITY, _LEAST_SUPPORT = 0.8, 0.9


def spread_along(verdicts: Sequence[Verdict], tracks: Sequence[object], min_confidence: float) -> list[Verdict]:
    """`tracks` has each verdict's track, or None. A track whose sure matches agree gives their product to all its
    crops; one whose matches disagree may have jumped between two products, and spreads nothing."""
    support: dict[object, Counter[str]] = {}
    best: dict[tuple[object, str], float] = {}
    for verdict, track in zip(verdicts, tracks, strict=True):
        if track is not None and verdict.product is not None and verdict.confidence >= min_confidence:
            support.setdefault(track, Counter()).update({verdict.product: verdict.confidence})
            best[track, verdict.product] = max(best.get((track, verdict.product), 0), verdict.confidence)
    agreed = {}
    for track, votes in support.items():
        [(product, weight)] = votes.most_common(1)
        if weight >= _LEAST_SUPPORT and (share := weight / votes.total()) >= _MAJORITY:
            agreed[track] = Verdict(product, round(share * best[track, product], 4), None, "track")
    spread = []
    for verdict, track in zip(verdicts, tracks, strict=True):
        given = agreed.get(track, verdict)
        spread.append(verdict if verdict.product == given.product and verdict.confidence >= min_confidence else given)
    return spread
