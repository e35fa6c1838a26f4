"""Sets frames aside to validate a detector."""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_GAP = 0.05


class FrameSplit(NamedTuple):
    train: list[str]
    val: list[str]
    warning: str | None


def choose_validation(
    takes: Sequence[Sequence[str]], has_boxes: Mapping[str, bool], fraction: float, seed: int
) -> FrameSplit:
    """Hold out whole takes that come nearest to a `fraction` of the frames with boxes, or else the end of one take."""
    sizes = [sum(has_boxes[file] for file in take) for take in takes]
    total, held, chosen = sum(sizes), 0, set()
    order = random.Random(seed).sample(range(len(takes)), len(takes))
    for index in order:
        if abs(held + sizes[index] - fraction * total) < abs(held - fraction * total) and held + sizes[index] < total:
            held += sizes[index]
            chosen.add(index)
    smallest = min((index for index in order if sizes[index]), key=lambda index: sizes[index])
    if not chosen and sizes[smallest] < total:
        chosen.add(smallest)
    if chosen:
        train, val = ([f for at, take in enumerate(takes) if (at in chosen) == side for f in take] for side in (0, 1))
        return FrameSplit(train, val, None)
    take = takes[smallest]
    boxed = [at for at, file in enumerate(take) if has_boxes[file]]
    start = boxed[-min(max(1, round(fraction * total)), total - 1)]
    end = max(boxed[0] + 1, start - max(1, round(_GAP * len(take))))
    others = [file for other in takes if other is not take for file in other]
    warning = (
        f"all frames seem to be of one take, so its end validates, after a gap of {start - end} unused; "
        "the figures will be too high until you label a second take"
    )
    return FrameSplit([*others, *take[:end]], list(take[start:]), warning)
