"""Decides the whole split, on top of what earlier runs decided. It touches no file."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from operator import attrgetter

from retailkit._core.hashing import content_hash
from retailkit._core.paths import class_folder
from retailkit.data.sample import DIFFICULTIES, Sample
from retailkit.data.subsets import Subset
from retailkit.measure.duplicates import RepeatSearch
from retailkit.measure.grade import Grade
from retailkit.measure.measurements import Measurements, plain_junk
from retailkit.measure.takes import DisjointSets, group_keys, take_of
from retailkit.split.audit import leaks_across
from retailkit.split.designs import Designs
from retailkit.split.state import (
    AMBIGUOUS,
    GONE,
    JUNK,
    REJECTED,
    UNSELECTED,
    UNUSABLE,
    Entry,
    SplitSettings,
    State,
    Stratum,
)
from retailkit.split.subsets import Group, Quota, assign_class, join_earlier_subset

DEFAULT_QUOTA: Quota = {"train": 620, "val": 30, "test": 50}  # as in Retail-71
FULL_CLASS = DEFAULT_QUOTA["train"] + DEFAULT_QUOTA["val"] + 3 * DEFAULT_QUOTA["test"]
_REFILLS = 3  # rounds in which images that leak are replaced; each costs a search


class Assignment:
    """Matches the measured images at `indices` with the entries of `state`. A subclass gives the new ones subsets.

    Nothing in the state changes subset. `present` maps an image's index in the measurements to its entry.
    """

    def __init__(self, state: State, settings: SplitSettings, search: RepeatSearch, indices: Iterable[int]) -> None:
        measured = search.measured
        self.state, self.settings, self.measured, self._search = state, settings, measured, search
        self.present = self._match_entries({index: measured.samples[index] for index in indices})
        for index, entry in self.present.items():
            sample = measured.samples[index]
            # What an image was before an edit, and its pixels, keep its later copies in the same subset.
            keys = [*entry.group_keys, entry.hash, measured.pixel_hashes.get(str(sample.hash)), *group_keys(sample)]
            entry.file, entry.hash = sample.file, str(sample.hash)
            entry.group_keys = [key for key in dict.fromkeys(keys) if key and key != entry.hash]

    def guarded(self) -> dict[int, Entry]:
        """Those of `present` that nothing may leak into: they are in the split, or only a filter keeps them out."""
        return {index: entry for index, entry in self.present.items() if entry.used and entry.is_sound}

    def disposable(self) -> set[str]:
        """The hashes of the images still there, or rejected. A rejected copy does not speak for its twin."""
        rejected = {entry.hash for entry in self.state.entries if entry.removed == REJECTED}
        gone = {entry.hash for entry in self.state.entries if entry.removed == GONE}
        return (rejected - gone) | {str(sample.hash) for sample in self.measured.samples}

    def _match_entries(self, samples: Mapping[int, Sample]) -> dict[int, Entry]:
        """Match images to entries, by name and content, else by content (renamed), else by name (edited)."""
        present: dict[int, Entry] = {}
        unmatched = {id(entry): entry for entry in self.state.entries}
        for key_of in attrgetter("file", "hash"), attrgetter("hash"), attrgetter("file"):
            known = {key_of(entry): entry for entry in unmatched.values()}
            for index, sample in samples.items():
                if index not in present and key_of(sample) in known:
                    present[index] = unmatched.pop(id(known.pop(key_of(sample))))
        for entry in unmatched.values():
            entry.removed = GONE if entry.is_sound else entry.removed
        for index, sample in samples.items():
            if index not in present:
                present[index] = Entry("", "", time=sample.time_s)
                self.state.entries.append(present[index])
        return dict(sorted(present.items()))

    def _repeats(self) -> Iterator[tuple[int, int]]:
        """Near-duplicates join only images with no take. Fixed cameras repeat views, which would chain all takes into
        one; between takes, the duplicate is left out instead."""
        joined = DisjointSets(len(self.measured.samples))
        loose = [index for index in self.present if take_of(self.measured.samples[index]) is None]
        new = [index for index in loose if not self.present[index].subset]
        for query, other, _ in self._search.repeats(new, loose, lambda a, b: joined.of(a) == joined.of(b)):
            joined.join(query, other)
            yield query, other

    def _groups(self, pairs: Iterable[tuple[int, int]]) -> list[Group]:
        """The entries that share a key, or are joined by these `pairs` of images."""
        entries = self.state.entries
        joined = DisjointSets(len(entries))
        first_with_key: dict[str, int] = {}
        for at, entry in enumerate(entries):
            for key in entry.hash, *entry.group_keys:
                joined.join(at, first_with_key.setdefault(key, at))
        numbers = {id(entry): at for at, entry in enumerate(entries)}
        place = {index: numbers[id(entry)] for index, entry in self.present.items()}
        for query, other in pairs:
            joined.join(place[query], place[other])
        groups = defaultdict(list)
        for at, entry in enumerate(entries):
            groups[joined.of(at)].append(entry)
        return list(groups.values())

    def _leave_out_leaks(self, new: Set[int], classes: Set[str] | None = None) -> set[int]:
        """Remove, and return, what leaks once the `new` images are added: among all, or among some `classes`."""
        present = self.present
        compared = (
            index for index in new | self.guarded().keys() if classes is None or present[index].label in classes
        )
        members = {index: [present[index].subset] for index in sorted(compared)}
        cut = {index for index in members if present[index].cut}
        left_out = set()
        for lower, (higher, how) in leaks_across(self.measured.samples, self._search, members, cut).items():
            # What may have been trained on cannot be taken back, so then the held-out image goes.
            leaves, stays = (higher, lower) if present[lower].used else (lower, higher)
            if present[leaves].is_sound and present[stays].is_sound:
                present[leaves].removed = f"leak: {how} {present[stays].file}"
                left_out.add(leaves)
        return left_out


class CropAssignment(Assignment):
    """A filter leaves out the files `unselected`. `photos` are those of the project's source. `quotas` has the classes
    with a usable image, and `later_designs` the usable images of each design after a product's first.

    After a change to the products, `merged` has the classes that have taken in others. If no image is new then, leaks
    are looked for only within those, whose images were compared less strictly while their labels differed.
    """

    def __init__(
        self,
        state: State,
        settings: SplitSettings,
        measured: Measurements,
        grades: Sequence[Grade],
        unselected: Set[str],
        designs: Designs | None,
        photos: Measurements | None,
        merged: Set[str] | None = None,
    ) -> None:
        searched = set() if merged is None else _searched(state.entries)
        labelled = (index for index, item in enumerate(grades) if item.label)
        super().__init__(state, settings, RepeatSearch(measured), labelled)
        self.grades, self._photos = grades, photos
        for index, entry in self.present.items():
            self._update_entry(index, entry, measured.samples[index].file not in unselected)
        self._leave_out_ambiguous()
        if designs:
            designs.assign(state, measured, self.present)
        by_stratum: dict[Stratum, list[Group]] = defaultdict(list)
        is_random = state.protocol == "paper"
        for group in ([entry] for entry in state.entries) if is_random else self._groups(self._repeats()):
            join_earlier_subset(group)
            for stratum in dict.fromkeys(entry.stratum for entry in group):
                by_stratum[stratum].append(group)
        self.sizes = Counter(entry.label for entry in state.entries if entry.removed not in UNUSABLE)
        self.quotas = {label: self._quota(label) for label in sorted(self.sizes)}
        for label, quota in self.quotas.items():
            state.quotas[label] = list(quota.values())
        self.later_designs: dict[Stratum, Group] = {}
        for entry in state.entries:
            if entry.is_later and entry.removed not in UNUSABLE:
                self.later_designs.setdefault(entry.stratum, []).append(entry)
        redesigned = {label for label, _ in self.later_designs}
        # A take that holds many classes is cut for those that have packs enough, before another gives it away whole.
        packs = Counter(label for label, _ in {(entry.label, entry.pack) for entry in state.entries if entry.pack})
        for label in sorted(self.quotas, key=lambda label: -packs[label]):
            assign_class(
                (label, None), by_stratum[label, None], self.quotas[label], settings.seed, label not in redesigned
            )
        quotas: dict[Stratum, Quota] = {(label, None): quota for label, quota in self.quotas.items()}
        for stratum, entries in self.later_designs.items():
            quotas[stratum] = self._assign_design(entries, by_stratum[stratum])
        self._fill_quotas(quotas, merged if searched >= _searched(state.entries) else None)

    def _update_entry(self, index: int, entry: Entry, is_selected: bool) -> None:
        grade = self.grades[index]
        entry.label = class_folder(str(grade.label))
        # A crop in the split keeps its first estimate, except while a review overrides that.
        frozen = entry.unreviewed or (entry.difficulty if entry.used else grade.estimated)
        if grade.reviewed and frozen == grade.difficulty and not entry.unreviewed:  # 0.2.0 did not keep the estimate
            frozen = grade.estimated
        entry.difficulty, entry.unreviewed = (grade.difficulty, frozen) if grade.reviewed else (frozen, None)
        if entry.removed not in (None, *UNUSABLE):
            return
        if grade.rejected:
            entry.removed = REJECTED
        elif not (grade.reviewed or entry.used) and plain_junk(self.measured, index):
            entry.removed = JUNK
        else:
            entry.removed = None if is_selected else UNSELECTED

    def _leave_out_ambiguous(self) -> None:
        by_picture = defaultdict(list)
        for entry in self.present.values():
            if entry.removed not in UNUSABLE:
                by_picture[self.measured.pixel_hashes.get(entry.hash, entry.hash)].append(entry)
        for twins in by_picture.values():
            if len({twin.label for twin in twins}) > 1:
                for entry in twins:
                    entry.removed = entry.removed or AMBIGUOUS

    def _quota(self, label: str) -> Quota:
        """What was asked; or else the default, in proportion for a small class. Held-out sets grow only on request."""
        fraction = min(1, self.sizes[label] / FULL_CLASS)
        held_out = [max(1, round(fraction * DEFAULT_QUOTA[subset])) for subset in ("val", "test")]
        counts = self.state.quotas.get(label) or [DEFAULT_QUOTA["train"], *held_out]
        asked = {subset: self.settings.count_of(subset) for subset in DEFAULT_QUOTA}
        return dict(zip(DEFAULT_QUOTA, counts, strict=True)) | {key: n for key, n in asked.items() if n is not None}

    def _assign_design(self, entries: Group, groups: Sequence[Group]) -> Quota:
        """A later design holds out its share, as a small class does, and never more than its product's quota. Once it
        has a test set, that grows only on request. Returns its quota."""
        most = self.quotas[entries[0].label]
        most = most | {key: DEFAULT_QUOTA[key] for key in ("val", "test") if self.settings.count_of(key) is None}
        fraction = min(1, len(entries) / FULL_CLASS)
        per_difficulty = len(DIFFICULTIES) / len({entry.difficulty for entry in entries})
        share = {"val": fraction * DEFAULT_QUOTA["val"], "test": fraction * DEFAULT_QUOTA["test"] * per_difficulty}
        quota = most | {subset: min(most[subset], max(1, round(number))) for subset, number in share.items()}
        slots = Counter(entry.slot for group in groups for entry in group if entry.stratum == entries[0].stratum)
        del slots[None]
        is_frozen = bool(slots) and self.settings.test is None
        if is_frozen:
            quota["test"] = max(slots.values())
        assign_class(entries[0].stratum, groups, quota, self.settings.seed, may_cut=False)
        # What is held out cannot be trained on, so all of it is used.
        return most | {"test": quota["test"]} if is_frozen else most

    def _fill_quotas(self, quotas: Mapping[Stratum, Quota], only_classes: Set[str] | None) -> None:
        """Fill each quota from its subset, leave out what leaks, and refill, until the audit would find nothing."""
        present = self.present
        spare = [index for index, entry in present.items() if entry.subset and not entry.used]
        spare.sort(key=lambda index: content_hash(f"{self.settings.seed} {present[index].hash}".encode()))
        # Unless a count is asked for, the test set is frozen: an image that left it or changed still holds its place.
        is_frozen = self.settings.test is None
        taken = Counter((entry.slot, entry.stratum[1]) for entry in self.state.entries if is_frozen and entry.slot)
        taken.update(_place(entry) for entry in self.state.entries if entry.placed and not (is_frozen and entry.slot))
        chosen: set[int] = set()
        compared: set[int] = set()  # with the photos
        for attempt in itertools.count():
            for index in spare if attempt <= _REFILLS else ():
                entry = present[index]
                is_free = index not in chosen and not entry.removed
                if is_free and taken[_place(entry)] < quotas[entry.stratum][str(entry.subset)]:
                    chosen.add(index)
                    taken[_place(entry)] += 1
            # The first attempt clears the spare training images too, so that refilling from them finds no more.
            tried = chosen | {index for index in spare if attempt == 0 and present[index].subset == "train"}
            tried = {index for index in tried if not present[index].removed}
            classes = None if chosen else only_classes
            leaking: set[int] = set()
            if self.state.protocol != "paper":
                members = tried | self.guarded().keys()
                leaking = self._leave_out_repeats_of_photos(members - compared)
                leaking |= self._leave_out_leaks(tried - leaking, classes)
                compared |= members
            taken.subtract(_place(present[index]) for index in leaking & chosen)
            if not leaking and tried <= chosen:
                break
        for entry in map(present.__getitem__, chosen):
            entry.used = not entry.removed
            entry.slot = _slot(entry) if entry.used and entry.subset == "test" else None

    def _leave_out_repeats_of_photos(self, indices: Set[int]) -> set[int]:
        """Remove, and return, the held-out crops that repeat a source photo.

        The photo stays, since it may have been trained on, and may be its product's only one. A frontal photo of a flat
        pack can also pass for a copy of its packshot, and that mistake then costs just one crop.
        """
        held_out = sorted(index for index in indices if self.present[index].subset != "train")
        if not (self._photos and held_out):
            return set()
        both = self.measured.of(held_out) + self._photos
        members: dict[int, list[Subset]] = {at: ["test"] for at in range(len(held_out), len(both.samples))}
        members.update((at, ["train"]) for at in range(len(held_out)))  # so that each crop gets its own leak
        leaks = leaks_across(both.samples, RepeatSearch(both), members, set())
        for at, (photo, how) in leaks.items():
            self.present[held_out[at]].removed = f"leak: {how} source/{both.samples[photo].file}"
        return {held_out[at] for at in leaks}


def _searched(entries: Iterable[Entry]) -> set[object]:
    """The images that a run has cleared of leaks, with all that bears on those."""
    sound = (entry for entry in entries if entry.subset and entry.is_sound)
    return {(entry.hash, entry.label, entry.subset, len(entry.group_keys)) for entry in sound}


def _place(entry: Entry) -> tuple[str, str | None]:
    return _slot(entry), entry.stratum[1]


def _slot(entry: Entry) -> str:
    return f"{entry.part}/{entry.label}"
