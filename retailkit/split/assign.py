"""Decides the whole split, on top of what earlier runs decided. It touches no file."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from retailkit._core.hashing import content_hash
from retailkit._core.paths import class_folder
from retailkit.data.subsets import Subset
from retailkit.measure.duplicates import RepeatSearch
from retailkit.measure.grade import Grade
from retailkit.measure.measurements import Measurements, plain_junk
from retailkit.measure.takes import DisjointSets, group_keys, take_of
from retailkit.split.audit import leaks_across
from retailkit.split.state import (
    AMBIGUOUS,
    GONE,
    JUNK,
    REJECTED,
    UNSELECTED,
    UNUSABLE,
    Entry,
    Quota,
    Requested,
    State,
    class_quota,
)
from retailkit.split.subsets import assign_class, join_earlier_subset

_REFILLS = 3


@dataclass
class Assignment:
    """`present` maps an image's index in the measurements to its entry."""

    present: dict[int, Entry]
    search: RepeatSearch
    quotas: dict[str, Quota] = field(default_factory=dict)


def assign(
    state: State, measured: Measurements, grades: Sequence[Grade], requested: Requested, seed: int, unselected: Set[str]
) -> Assignment:
    """Bring `state` up to date. Nothing in it changes subset."""
    result = Assignment(_match_entries(state, measured, grades, unselected), RepeatSearch(measured))
    leak_free = state.protocol != "paper"
    by_class: dict[str, list[list[Entry]]] = defaultdict(list)
    for group in _groups(state, result, measured) if leak_free else ([entry] for entry in state.entries):
        join_earlier_subset(group)
        for label in dict.fromkeys(entry.label for entry in group):
            by_class[label].append(group)
    sizes = Counter(entry.label for entry in state.entries if entry.removed not in UNUSABLE)
    for label in sorted(sizes):
        quota = result.quotas[label] = class_quota(sizes[label], requested, state.quotas.get(label))
        state.quotas[label] = list(quota)
        assign_class(label, by_class[label], quota, seed)
    _select(state, result, measured, requested, seed, leak_free)
    return result


def _match_entries(
    state: State, measured: Measurements, grades: Sequence[Grade], unselected: Set[str]
) -> dict[int, Entry]:
    """Match images to entries, by name and content, else by content (renamed), else by name (edited)."""
    labelled = [index for index, item in enumerate(grades) if item.label is not None]
    present: dict[int, Entry] = {}
    unmatched = {id(entry): entry for entry in state.entries}
    for keys in ("file", "hash"), ("hash",), ("file",):
        known = {tuple(getattr(entry, key) for key in keys): entry for entry in unmatched.values()}
        for index in labelled if known else ():
            if index not in present and (
                old := known.pop(tuple(getattr(measured.samples[index], key) for key in keys), None)
            ):
                present[index] = unmatched.pop(id(old))
    for old in unmatched.values():
        old.removed = old.removed or GONE
    for index in labelled:
        sample, item = measured.samples[index], grades[index]
        if index not in present:
            present[index] = Entry("", "", "", item.difficulty, [], sample.time_s)
            state.entries.append(present[index])
        entry = present[index]
        # What a crop was before an edit, and its pixels, keep its later copies in the same subset.
        known_by = [*entry.group_keys, entry.hash, measured.pixel_hashes.get(sample.hash or ""), *group_keys(sample)]
        entry.file, entry.hash, entry.label = sample.file, sample.hash or "", class_folder(str(item.label))
        entry.group_keys = [key for key in dict.fromkeys(known_by) if key and key != entry.hash]
        # A crop in the split keeps its first estimate, except while a review overrides that.
        frozen = entry.unreviewed or (entry.difficulty if entry.used else item.estimated)
        if item.reviewed and frozen == item.difficulty and not entry.unreviewed:  # 0.2.0 did not keep the estimate
            frozen = item.estimated
        entry.difficulty, entry.unreviewed = (item.difficulty, frozen) if item.reviewed else (frozen, None)
        if entry.removed in (None, *UNUSABLE):
            is_junk = not (item.reviewed or entry.used) and plain_junk(measured, index)
            entry.removed = REJECTED if item.rejected else JUNK if is_junk else None
            if sample.file in unselected:
                entry.removed = UNSELECTED
    _leave_out_ambiguous(present.values(), measured)
    return dict(sorted(present.items()))


def _leave_out_ambiguous(entries: Iterable[Entry], measured: Measurements) -> None:
    by_picture = defaultdict(list)
    for entry in entries:
        if entry.removed not in UNUSABLE:
            by_picture[measured.pixel_hashes.get(entry.hash, entry.hash)].append(entry)
    for twins in by_picture.values():
        for entry in twins if len({twin.label for twin in twins}) > 1 else ():
            entry.removed = entry.removed or AMBIGUOUS


def _groups(state: State, result: Assignment, measured: Measurements) -> list[list[Entry]]:
    """Near-duplicates join only images with no take. Fixed cameras repeat views, which would chain all takes into one;
    between takes, the duplicate is left out instead."""
    numbers = {id(entry): at for at, entry in enumerate(state.entries)}
    place = {index: numbers[id(entry)] for index, entry in result.present.items()}
    joined, first = DisjointSets(len(state.entries)), dict[str, int]()
    for at, entry in enumerate(state.entries):
        for key in entry.hash, *entry.group_keys:
            joined.join(at, first.setdefault(key, at))
    loose = [index for index in result.present if take_of(measured.samples[index]) is None]
    new = [index for index in loose if not result.present[index].subset]
    for query, other, _ in result.search.pairs(new, loose, lambda a, b: joined.of(place[a]) == joined.of(place[b])):
        joined.join(place[query], place[other])
    groups = defaultdict(list)
    for at, entry in enumerate(state.entries):
        groups[joined.of(at)].append(entry)
    return list(groups.values())


def _select(
    state: State, result: Assignment, measured: Measurements, requested: Requested, seed: int, leak_free: bool
) -> None:
    """Fill each quota from its subset, leave out what leaks, and refill; it ends when the audit would find nothing."""
    present = result.present
    spare = [index for index, entry in present.items() if entry.subset and not entry.used]
    spare.sort(key=lambda index: content_hash(f"{seed} {present[index].hash}".encode()))
    # A test image that is removed or changed leaves its place empty, unless a count is asked for: the set is frozen.
    frozen = requested.test is None
    taken = Counter(e.slot if frozen and e.slot else _slot(e) for e in state.entries if e.placed or (frozen and e.slot))
    chosen: set[int] = set()
    cut = {index for index, entry in present.items() if entry.cut}
    for attempt in range(len(present) + _REFILLS + 1):
        for index in spare if attempt <= _REFILLS else ():
            entry = present[index]
            if (
                index not in chosen
                and not entry.removed
                and taken[_slot(entry)] < result.quotas[entry.label].of(entry.part)
            ):
                chosen.add(index)
                taken[_slot(entry)] += 1
        members: dict[Subset, list[int]] = defaultdict(list)
        for index, entry in present.items():
            # The first attempt clears the spare training images too, so that refilling from them finds no more.
            is_new = not entry.removed and (index in chosen or (attempt == 0 and entry.subset == "train"))
            if entry.subset and (entry.is_guarded or is_new):
                members[entry.subset].append(index)
        found = leaks_across(measured.samples, result.search, members, cut) if leak_free else {}
        for lower, (higher, how) in found.items():
            # What may have been trained on cannot be taken back, so then the held-out image goes.
            out, stays = (higher, lower) if present[lower].used else (lower, higher)
            if {present[out].removed, present[stays].removed} <= {None, UNSELECTED}:
                present[out].removed = f"leak: {how} {present[stays].file}"
                taken[_slot(present[out])] -= out in chosen
        if not found and (
            attempt or len(members["train"]) == sum(present[i].used or i in chosen for i in members["train"])
        ):
            break
    for index in chosen:
        entry = present[index]
        entry.used = not entry.removed
        entry.slot = _slot(entry) if entry.used and entry.subset == "test" else None


def _slot(entry: Entry) -> str:
    return f"{entry.part}/{entry.label}"
