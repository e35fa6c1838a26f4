"""Decides the split of a detection set. It touches no file.

Frames of one take, and frames that show the same packs, are a group. Whole groups go to the subset that balances the
products best. Where too few groups are left for a subset, it gets one stretch of a group, and the frames between go.
"""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from retailkit._core.types import Array
from retailkit.data.boxes import Box
from retailkit.data.subsets import Subset
from retailkit.imaging.sheets import evenly_spaced
from retailkit.labels.boxes import UNKNOWN_PRODUCT
from retailkit.labels.overlap import FrameSearch
from retailkit.split.assign import Assignment
from retailkit.split.audit import leaks_across
from retailkit.split.state import SUBSETS, UNUSABLE, SplitSettings, State
from retailkit.split.subsets import join_earlier_subset

_HELD_OUT = 0.15  # of the frames, for each of val and test
_SHORT = 0.25  # a subset with less than this fraction of what it should have takes frames from train
_LEAST_TRAINED = 0.25  # of the frames, which train keeps
_STARTS = 40  # places at which a stretch is weighed
_TRIED = 4  # of the best stretches, which are searched for leaks until one will do
_LOSS_WEIGHT = 4  # of the fraction of frames that a cut loses, against the imbalance


class FrameAssignment(Assignment):
    """`reasons` say, by file, why the frames that cannot be used are left out. `wanted` has the number of frames that
    each subset should have."""

    _search: FrameSearch

    def __init__(self, state: State, settings: SplitSettings, search: FrameSearch, reasons: Mapping[str, str]) -> None:
        super().__init__(state, settings, search, range(len(search.boxes)))
        for entry in self.present.values():
            entry.removed = reasons.get(entry.file) if entry.removed in (None, *UNUSABLE) else entry.removed
        self._new = {index for index, entry in self.present.items() if not entry.subset}
        self._contents = _contents(search.boxes, self._usable())
        self._has_boxes = {index for index, boxes in enumerate(search.boxes) if boxes}
        self._is_frozen = settings.test is None and any(e.used and e.subset == "test" for e in state.entries)
        self.wanted = self._wanted_counts()
        self._shares = np.array([self.wanted[subset] for subset in SUBSETS]) / max(sum(self.wanted.values()), 1)
        self._open = [s for s in SUBSETS if s == "train" or (self.wanted[s] and not (s == "test" and self._is_frozen))]
        self._links = defaultdict[int, set[int]](set)
        self._overlapping: list[tuple[int, int]] = []
        groups = [[index] for index in self.present] if state.protocol == "paper" else self._join_earlier_groups()
        self._assign_whole([group for group in groups if not self.present[group[0]].subset])
        for subset in self._open[:-1]:
            if self._is_short(subset) and not self._move_a_group(groups, subset) and state.protocol != "paper":
                self._cut(groups, subset)
        self._fill()

    def _usable(self, subset: Subset | None = None) -> list[int]:
        return [at for at, entry in self.present.items() if not entry.removed and subset in (None, entry.subset)]

    def _wanted_counts(self) -> dict[Subset, int]:
        frames = len(self._usable())
        asked = {subset: self.settings.count_of(subset) for subset in SUBSETS}
        wanted = {subset: max(1, round(_HELD_OUT * frames)) if n is None else n for subset, n in asked.items()}
        if asked["train"] is None:
            wanted["train"] = max(1, frames - wanted["val"] - wanted["test"])
        return wanted

    def _join_earlier_groups(self) -> list[list[int]]:
        """Returns the groups. A new frame of one that was cut joins the nearest earlier frame."""
        pairs = [*self._repeats(), *self._search.all_overlaps(self._new, self.present.keys())]
        for first, second in *pairs, *self._search.consecutive():
            self._links[first].add(second)
            self._links[second].add(first)
        self._overlapping = pairs
        for index, nearer in self._outwards(sorted(self.present.keys() - self._new), self._new):
            self.present[index].subset, self.present[index].cut = self.present[nearer].subset, self.present[nearer].cut
        indices = {id(entry): index for index, entry in self.present.items()}
        groups = self._groups(pairs)
        for group in groups:
            join_earlier_subset(group)
        members = ([indices[id(entry)] for entry in group if id(entry) in indices] for group in groups)
        return list(filter(None, members))

    def _outwards(self, starts: Sequence[int], within: set[int]) -> Iterator[tuple[int, int]]:
        """Breadth first: each frame `within` that can be reached, with the one from which it was."""
        waiting, seen = deque(starts), set(starts)
        while waiting:
            index = waiting.popleft()
            for other in sorted(self._links[index] & within - seen):
                seen.add(other)
                waiting.append(other)
                yield other, index

    def _held(self) -> Array:
        """The fraction of the frames, and of each product's boxes, that each subset has."""
        return np.array([self._contents[self._usable(subset)].sum(axis=0) for subset in SUBSETS])

    def _imbalance(self, held: Array) -> float:
        """Pearson's chi-squared. The number of frames weighs as much as all products together."""
        shares = np.maximum(self._shares, 1e-6)[:, None]
        by_column = (np.square(held - shares) / shares).sum(axis=0)
        return float(by_column[0] + by_column[1:].sum() / max(len(by_column) - 1, 1))

    def _assign_whole(self, groups: list[list[int]]) -> None:
        """The largest first, since the small ones can then even things out."""
        groups.sort(key=lambda group: min(self.present[index].hash for index in group))
        random.Random(self.settings.seed).shuffle(groups)
        held = self._held()
        for group in sorted(groups, key=len, reverse=True):
            contents = self._contents[group].sum(axis=0)
            options = {subset: held + np.outer(np.equal(SUBSETS, subset), contents) for subset in self._open}
            best = min(reversed(options), key=lambda subset: self._imbalance(options[subset]))
            held = options[best]
            self._move(group, best)

    def _move(self, frames: Iterable[int], subset: Subset) -> None:
        for index in frames:
            self.present[index].subset = subset

    def _is_short(self, subset: Subset) -> bool:
        with_boxes = len(self._has_boxes.intersection(self._usable())) / max(len(self._usable()), 1)
        return len(self._has_boxes.intersection(self._usable(subset))) < _SHORT * self.wanted[subset] * with_boxes

    def _can_spare(self, frames: Iterable[int]) -> bool:
        """Whether enough is left to train on without them."""
        left = self._has_boxes.intersection(self._usable("train")).difference(frames)
        return len(left) >= max(1, _LEAST_TRAINED * len(self._has_boxes.intersection(self._usable())))

    def _cost(self, held: Array, moved: Sequence[int], subset: Subset, lost: Sequence[int] = ()) -> float:
        """Of moving frames out of train, and of losing others."""
        gained, dropped = self._contents[list(moved)].sum(axis=0), self._contents[list(lost)].sum(axis=0)
        change = np.outer(np.equal(SUBSETS, subset), gained) - np.outer(np.equal(SUBSETS, "train"), gained + dropped)
        return self._imbalance(held + change) + _LOSS_WEIGHT * float(dropped[0])

    def _move_a_group(self, groups: Sequence[list[int]], subset: Subset) -> bool:
        free = {index for index in self._new if self.present[index].subset == "train" and not self.present[index].cut}
        useful, held = self._has_boxes.intersection(self._usable()), self._held()
        movable = [group for group in groups if free.issuperset(group) and not useful.isdisjoint(group)]
        best = next(filter(self._can_spare, sorted(movable, key=lambda group: self._cost(held, group, subset))), [])
        self._move(best, subset)
        return bool(best)

    def _cut(self, groups: Sequence[list[int]], subset: Subset) -> None:
        """The stretch grows around a frame, so where several takes pass one place, it gets that place from them all."""
        trained, in_reach = set(self._usable("train")), (None, *UNUSABLE)
        free = {at for at in self._new if self.present[at].subset == "train" and self.present[at].removed in in_reach}
        group = max(groups, key=lambda group: len((free & trained).intersection(group)), default=[])
        missing, held = self.wanted[subset] - len(self._usable(subset)), self._held()
        costs = {}
        for start in evenly_spaced(self._search.in_order((free & trained).intersection(group)), _STARTS):
            stretch = self._stretch(start, free, missing)
            near = {pair[1 - side] for pair in self._overlapping for side in (0, 1) if pair[side] in stretch}
            near.update(*map(self._search.neighbours, stretch))
            if not self._has_boxes.isdisjoint(stretch):
                costs[stretch] = self._cost(held, sorted(stretch), subset, sorted(near & trained - stretch))
        for stretch in sorted(costs, key=costs.__getitem__)[:_TRIED]:
            if self._will_do(stretch, subset, group):
                self._move(stretch, subset)
                for index in group:
                    self.present[index].cut = True
                self._leave_out_leaks({index for index in self._usable() if not self.present[index].used})
                return

    def _stretch(self, start: int, free: set[int], size: int) -> frozenset[int]:
        """Frames with no labels do not count, but belong to the stretch that they lie in."""
        frames, usable = {start}, 1
        for index, _ in self._outwards([start], free):
            if usable >= size:
                break
            frames.add(index)
            usable += not self.present[index].removed
        return frozenset(frames)

    def _will_do(self, stretch: frozenset[int], subset: Subset, group: Sequence[int]) -> bool:
        """Whether both it and train still have frames once those that leak are gone."""
        members = {at: [subset if at in stretch else self.present[at].subset] for at in self._usable()}
        cut = {*group, *(index for index in members if self.present[index].cut)}
        leaks = leaks_across(self.measured.samples, self._search, members, cut)
        lost = {other if self.present[index].used else index for index, (other, _) in leaks.items()}
        return bool(stretch & self._has_boxes - lost) and self._can_spare(stretch | lost)

    def _fill(self) -> None:
        """Use the frames, up to any count that was given, less those that leak."""
        placed = Counter(entry.subset for entry in self.state.entries if entry.placed)
        chosen = set()
        for subset in SUBSETS:
            spare = [index for index in self._usable(subset) if not self.present[index].used]
            spare.sort(key=lambda index: self.present[index].hash)
            limit = 0 if subset == "test" and self._is_frozen else self.settings.count_of(subset)
            chosen.update(spare if limit is None else spare[: max(0, limit - placed[subset])])
        while self.state.protocol != "paper" and self._leave_out_leaks(chosen):
            chosen.intersection_update(self._usable())
        for index in chosen:
            self.present[index].used = True


def _contents(boxes: Sequence[Sequence[Box]], usable: Sequence[int]) -> Array:
    """For each frame, its fraction of the usable frames, and then of each product's boxes."""
    products = sorted({box.label for index in usable for box in boxes[index]} - {UNKNOWN_PRODUCT})
    columns = {name: column for column, name in enumerate(products, 1)}
    counts = np.zeros((len(boxes), len(columns) + 1), np.float32)
    for index in usable:
        np.add.at(counts[index], [0, *(columns[box.label] for box in boxes[index] if box.label in columns)], 1)
    return counts / np.maximum(counts.sum(axis=0), 1)
