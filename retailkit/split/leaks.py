"""Finds the pairs of images that join two sides."""

from collections.abc import Iterator, Mapping, Sequence

from retailkit.measure.duplicates import DuplicateSearch
from retailkit.split.state import SIDES, Side


def near_duplicates_across(search: DuplicateSearch, members: Mapping[Side, Sequence[int]]) -> Iterator[tuple[int, int]]:
    """(image, a near-duplicate of it on a more protected side), once for each image that has one."""
    found: set[int] = set()
    for rank, side in enumerate(SIDES[1:], 1):
        guarded = [index for other in SIDES[:rank] for index in members.get(other, ())]
        for query, other in search.pairs(members.get(side, ()), guarded, lambda query, _: query in found):
            found.add(query)
            yield query, other
