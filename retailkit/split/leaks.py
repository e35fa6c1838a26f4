"""Finds the pairs of images that join two subsets. Splitting and auditing share it, so a split passes its audit."""

from collections.abc import Iterator, Mapping, Sequence, Set

from retailkit.data.sample import Sample
from retailkit.data.subsets import Subset
from retailkit.measure.groups import group_keys
from retailkit.measure.repeats import RepeatSearch
from retailkit.split.state import SUBSETS

Members = Mapping[Subset, Sequence[int]]


def leaks_across(
    samples: Sequence[Sample], search: RepeatSearch, members: Members, cut: Set[int]
) -> dict[int, tuple[int, str]]:
    """For each image that leaks: one that it leaks into, in a more protected subset, and how. `cut` are the images of
    takes that were cut by time, which lie in several subsets by design."""
    found = dict(_sharing_a_key(samples, members, cut))
    for rank, subset in enumerate(SUBSETS[1:], 1):
        guarded = [index for other in SUBSETS[:rank] for index in members.get(other, ())]
        for query, other, how in search.pairs(members.get(subset, ()), guarded, lambda query, _: query in found):
            found[query] = other, how
    return found


def _sharing_a_key(samples: Sequence[Sample], members: Members, cut: Set[int]) -> Iterator[tuple[int, tuple[int, str]]]:
    guarded: dict[str, int] = {}
    for subset in SUBSETS:
        own: dict[str, int] = {}
        for index in members.get(subset, ()):
            for key in reversed(
                list(group_keys(samples[index]))
            ):  # the closest key last, so that it is the one reported
                own.setdefault(key, index)
                if (other := guarded.get(key)) is None:
                    continue
                if not key.startswith("take "):
                    same = samples[index].hash == samples[other].hash
                    yield index, (other, "the same file as" if same else "of the same original as")
                elif index not in cut or other not in cut:
                    yield index, (other, f"of the same {key} as")
        guarded = own | guarded
