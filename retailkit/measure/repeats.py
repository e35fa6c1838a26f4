"""Finds the images that repeat a picture, as the same view or as an edited copy."""

from collections.abc import Callable, Iterator, Sequence

from retailkit.measure.copies import CopySearch
from retailkit.measure.duplicates import DuplicateSearch
from retailkit.measure.groups import is_captured
from retailkit.measure.measurements import Measurements


class RepeatSearch:
    """Images are given by their index in the measurements."""

    def __init__(self, measured: Measurements) -> None:
        def labels_differ(first: int, second: int) -> bool:
            return len({samples[first].label, samples[second].label} - {None}) > 1

        self._samples = samples = measured.samples
        self._views = DuplicateSearch(measured.thumbnail, labels_differ)
        self._copies = CopySearch(measured.square, labels_differ)

    def pairs(
        self, queries: Sequence[int], among: Sequence[int], skip: Callable[[int, int], bool]
    ) -> Iterator[tuple[int, int, str]]:
        """(query, other, how), less the pairs to `skip`. Two captured crops are never copies of each other, although a
        product may be held alike in both."""
        yield from ((*pair, "the same view as") for pair in self._views.pairs(queries, among, skip))
        captured = {index for index in (*queries, *among) if is_captured(self._samples[index])}
        for own, others in (
            ([query for query in queries if query not in captured], among),
            ([query for query in queries if query in captured], [other for other in among if other not in captured]),
        ):
            yield from ((*pair, "an edited copy of") for pair in self._copies.pairs(own, others, skip))
