"""Sets frames aside to validate a detector."""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_GAP = 0.05


class Sides(NamedTuple):
    train: list[str]
    val: list[str]
    warning: str | None


def choose_validation(takes: Sequence[Sequence[str]], has_boxes: Mapping[str, bool], share: float, seed: int) -> Sides:
    """Whole takes that come nearest to `share` of the frames with boxes. Failing that, the end of the longest take."""
    sizes = [sum(has_boxes[file] for file in take) for take in takes]
    total, held, chosen = sum(sizes), 0, set()
    order = random.Random(seed).sample(range(len(takes)), len(takes))
    for index in order:
        if abs(held + sizes[index] - share * total) < abs(held - share * total) and held + sizes[index] < total:
            held += sizes[index]
            chosen.add(index)
    smallest = min((index for index in order if sizes[index]), key=lambda index: sizes[index])
    if not chosen and sizes[smallest] < total:
        chosen.add(smallest)
    if chosen:
        train, val = ([f for at, take in enumerate(takes) if (at in chosen) == side for f in take] for side in (0, 1))
        return Sides(train, val, None)
    take = takes[smallest]
    boxed = [at for at, file in enumerate(take) if has_boxes[file]]
    start = boxed[-min(max(1, round(share * total)), total - 1)]
    end = max(boxed[0] + 1, start - max(1, round(_GAP * len(take))))
    others = [file for other in takes if other is not take for file in other]
    warning = (
        f"all frames seem to be of one take, so its end validates, after a gap of {start - end} unused; "
        "the figures will flatter the detector until you label a second take"
    )
    return Sides([*others, *take[:end]], list(take[start:]), warning)
