"""Which images repeat another, and which of them is the original."""

from collections import defaultdict

from retailkit.measure.groups import DisjointSets, is_captured, take_of
from retailkit.measure.measurements import Measurements
from retailkit.measure.repeats import RepeatSearch


def find_originals(measured: Measurements) -> dict[int, int]:
    """For each duplicate, the image to keep: the largest, then the one with the shortest name.

    Frames of one take are alike by design, as are synthetic images and their source, and a fixed camera repeats views
    from take to take. Among those, only identical files count.
    """
    samples, joined, first = measured.samples, DisjointSets(len(measured.samples)), dict[object, int]()
    for index, sample in enumerate(samples):
        joined.join(index, first.setdefault(measured.pixel_hashes.get(sample.hash or "", sample.hash), index))

    def are_related(one: int, other: int) -> bool:
        take = take_of(samples[one])
        return joined.of(one) == joined.of(other) or (take is not None and take == take_of(samples[other]))

    photos = [index for index, sample in enumerate(samples) if not sample.fields.get("params")]
    loose = [index for index in photos if not is_captured(samples[index])]
    for query, other, _ in RepeatSearch(measured).pairs(loose, photos, are_related):
        joined.join(query, other)
    groups = defaultdict(list)
    for index in range(len(samples)):
        groups[joined.of(index)].append(index)
    originals: dict[int, int] = {}
    for members in groups.values():
        kept = min(members, key=lambda index: (-measured.sides_px[index], len(samples[index].file.rpartition("/")[2])))
        originals |= {index: kept for index in members if index != kept}
    return originals
