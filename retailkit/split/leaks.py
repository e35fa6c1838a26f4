"""Finds the pairs of images that join two sides. Splitting and auditing share it, so a split passes its audit."""

from collections.abc import Iterator, Mapping, Sequence, Set

from retailkit.data.manifest import Sample
from retailkit.measure.duplicates import DuplicateSearch
from retailkit.measure.groups import ties
from retailkit.split.state import SIDES, Side

Members = Mapping[Side, Sequence[int]]


def leaks_across(
    samples: Sequence[Sample], search: DuplicateSearch, members: Members, cut: Set[int]
) -> dict[int, tuple[int, str]]:
    """For each image that leaks: one that it leaks into, on a more protected side, and how. `cut` are the images of
    takes that were cut by time, which lie on several sides by design."""
    found = dict(_tied(samples, members, cut))
    for rank, side in enumerate(SIDES[1:], 1):
        guarded = [index for other in SIDES[:rank] for index in members.get(other, ())]
        for query, other in search.pairs(members.get(side, ()), guarded, lambda query, _: query in found):
            found[query] = other, "the same view as"
    return found


def _tied(samples: Sequence[Sample], members: Members, cut: Set[int]) -> Iterator[tuple[int, tuple[int, str]]]:
    guarded: dict[str, int] = {}
    for side in SIDES:
        own: dict[str, int] = {}
        for index in members.get(side, ()):
            for tie in reversed(list(ties(samples[index]))):  # the closest tie last, so that it is the one reported
                own.setdefault(tie, index)
                if (other := guarded.get(tie)) is None:
                    continue
                if not tie.startswith("take "):
                    same = samples[index].hash == samples[other].hash
                    yield index, (other, "the same file as" if same else "of the same original as")
                elif index not in cut or other not in cut:
                    yield index, (other, f"of the same {tie} as")
        guarded = own | guarded
