"""Gives each new image a subset, keeping together what belongs together."""

import bisect
import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from retailkit.data.sample import DIFFICULTIES
from retailkit.data.subsets import Subset
from retailkit.split.state import SUBSETS, Entry, Quota

GAP = "in the gap of a take that was cut by time"
_BLOCKS, _MIN_TO_CUT = 12, 12
_GAP_S, _GAP_FRACTION, _GAP_FRAMES = 1.0, 0.02, 5

Group = list[Entry]


def join_earlier_subset(group: Group) -> None:
    """New images join the subset that their group already has. If it has several, they go by time, or else stay out."""
    old, new = (
        [entry for entry in group if entry.subset],
        [entry for entry in group if not entry.subset and not entry.removed],
    )
    if not old or not new:
        return
    if len({entry.subset for entry in old}) == 1:
        for entry in new:
            entry.subset, entry.cut = old[0].subset, old[0].cut
        return
    timed = sorted((entry for entry in old if entry.cut and entry.time is not None), key=_time)
    for entry in new:
        at = bisect.bisect(timed, _time(entry), key=_time)
        around = timed[max(at - 1, 0) : at + 1]
        if entry.time is not None and len({(other.subset, other.removed == GAP) for other in around}) == 1:
            entry.subset, entry.cut, entry.removed = around[0].subset, True, GAP if around[0].removed == GAP else None
        else:
            entry.removed = "leak: it belongs with images in several subsets"


def assign_class(label: str, groups: Sequence[Group], quota: Quota, seed: int) -> None:
    """Give subsets to those of a class's groups that have none. A group may reach into other classes."""
    own = [[e for e in group if e.label == label and not e.removed] for group in groups]
    free = [index for index, members in enumerate(own) if members and not members[0].subset]
    total = sum(map(len, own))
    largest = max(free, key=lambda index: len(own[index]), default=None)
    if largest is not None and (quota.val or quota.test) and _must_cut(own[largest], total, sum(map(bool, own))):
        blocks = _blocks(own[largest])
        rest = [index for index in range(len(own)) if index != largest]
        _choose(
            [*blocks, *(own[i] for i in rest)],
            [*blocks, *(groups[i] for i in rest)],
            quota,
            random.Random(f"{seed} {label}"),
        )
        _open_gaps([entry for block in blocks for entry in block])
    else:
        _choose(own, groups, quota, random.Random(f"{seed} {label}"))


def _must_cut(members: Group, total: int, groups: int) -> bool:
    return len(members) >= _MIN_TO_CUT and (groups == 1 or len(members) > 0.95 * total)


def _choose(own: Sequence[Group], whole: Sequence[Group], quota: Quota, rng: random.Random) -> None:
    """First a group to test, then what validation needs, then more to test while enough is left to train on."""
    order = sorted(
        (i for i, members in enumerate(own) if members and not members[0].subset), key=lambda i: own[i][0].hash
    )
    rng.shuffle(order)
    counts = np.array(
        [[sum(e.difficulty == name for e in own[i]) for name in DIFFICULTIES] for i in order], int
    ).reshape(-1, 3)
    sizes, left = counts.sum(axis=1), np.ones(len(order), bool)
    earlier = [entry for members in own for entry in members if entry.subset]
    need = quota.test - np.array(
        [sum(e.subset == "test" and e.difficulty == name for e in earlier) for name in DIFFICULTIES]
    )
    need_val, trains = quota.val - sum(e.subset == "val" for e in earlier), sum(e.subset == "train" for e in earlier)
    reserve = min(quota.train, (len(earlier) + sizes.sum()) // 2)
    started = {entry.subset for entry in earlier}

    def give(subset: Subset, gains: "np.ndarray[tuple[int], np.dtype[np.int64]]") -> int | None:
        """The group with the least waste. A subset's first group may take all but the last of the training images."""
        remaining = trains + sizes[left].sum() - sizes
        for least in (reserve,) if subset in started else (reserve, min(1, quota.train)):
            if (allowed := left & (gains > 0) & (remaining >= least)).any():
                best = int(np.where(allowed, gains / sizes, -1).argmax())
                left[best] = False
                started.add(subset)
                _give(whole[order[best]], subset)
                return best
        return None

    def give_test() -> bool:
        nonlocal need
        best = give("test", np.minimum(counts, need.clip(0)).sum(axis=1))
        need = need if best is None else need - counts[best]
        return best is not None

    give_test()
    while need_val > 0 and (chosen := give("val", np.minimum(sizes, need_val))) is not None:
        need_val -= sizes[chosen]
    while give_test():
        pass
    for index in np.flatnonzero(left):
        _give(whole[order[index]], "train")


def _give(group: Group, subset: Subset) -> None:
    for entry in group:
        entry.subset = entry.subset or subset


def _blocks(members: Group) -> list[Group]:
    """Stretches of time. A take's phases follow each other, so a single cut would leave the test set one difficulty."""
    ordered = sorted(members, key=lambda entry: (_time(entry), entry.file.zfill(300)))
    count = min(_BLOCKS, len(ordered) // 4)
    blocks: dict[int, Group] = defaultdict(list)
    for place, entry in enumerate(ordered):
        entry.cut = True
        blocks[place * count // len(ordered)].append(entry)
    return list(blocks.values())


def _open_gaps(ordered: Group) -> None:
    """Leave out what lies near a more protected subset. With no times, the order of the names serves."""
    timed = all(entry.time is not None for entry in ordered) and _time(ordered[-1]) > _time(ordered[0])
    places = np.array([_time(entry) for entry in ordered]) if timed else np.arange(len(ordered))
    frames = max(1, round(_GAP_FRACTION * len(ordered)), min(_GAP_FRAMES, len(ordered) // 24))
    gap = min(_GAP_S, 2 * _GAP_FRACTION * np.ptp(places)) if timed else frames
    for rank, subset in enumerate(SUBSETS[1:], 1):
        guarded = places[[entry.subset in SUBSETS[:rank] and not entry.removed for entry in ordered]]
        near = np.searchsorted(guarded, places + gap, "right") > np.searchsorted(guarded, places - gap)
        for entry in (ordered[index] for index in np.flatnonzero(near)):
            entry.removed = GAP if entry.subset == subset else entry.removed


def _time(entry: Entry) -> float:
    return entry.time or 0
