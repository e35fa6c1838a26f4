"""Which images a run has learnt from, so that a score can say how much of it is no test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from retailkit.data.sample import Sample
from retailkit.measure.takes import group_keys
from retailkit.project.runs import SEEN, read_seen, run_format


@dataclass(frozen=True)
class Seen:
    """Counts of scored images. Each counts once, under the first that holds. A synthetic image counts as its origin."""

    with_labels: int = 0
    without_labels: int = 0
    same_take: int = 0


def write_seen(run: Path, labelled: Iterable[Sample], unlabelled: Iterable[Sample], earlier: Path | None) -> None:
    """`earlier` is the run from whose weights this one starts."""
    before = read_seen(earlier) if earlier else {}
    kinds = {"with_labels": labelled, "without_labels": unlabelled}
    marks = {kind: {key for sample in samples for key in group_keys(sample)} for kind, samples in kinds.items()}
    run_format(SEEN).write(run / SEEN, {kind: sorted(marks[kind] | before.get(kind, set())) for kind in kinds})


def count_seen(run: Path, samples: Sequence[Sample]) -> Seen:
    marks = read_seen(run)
    counts = dict.fromkeys((*marks, "same_take"), 0)
    for sample in samples:
        own = set(group_keys(sample))
        images = {key for key in own if not key.startswith("take ")}
        found = [kind for kind, known in marks.items() if not images.isdisjoint(known)]
        if found or any(not own.isdisjoint(known) for known in marks.values()):
            counts[found[0] if found else "same_take"] += 1
    return Seen(**counts)
