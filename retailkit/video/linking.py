"""Links the boxes of key frames into passes: each is one product, for as long as it is handled."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from retailkit._core.types import Array, Boxes, Features, Scores
from retailkit.labels.boxes import PRODUCT, Box, containment, overlaps
from retailkit.video.key_frames import REACH, KeyFrame, colour_similarity

# A chain's worth is the sum of its boxes' log ranks, less these costs.
_NEUTRAL_RANK = 0.012  # a box of this rank neither adds to the worth nor takes from it
_START_COST = 1.5  # of each chain, so that one stray box makes none
_GAP_COST = 0.4  # of each key frame that is skipped
_DRIFT_COST = 2.0  # of a link, times what its IoU lacks of 1
_BRIDGE_COST = 3.5  # a chain that loses this much on its way has left one object for the next

_MIN_IOU = 0.15  # boxes that overlap less are not linked
_AGREED_IOU = 0.5  # boxes that overlap more are the same
_SNATCHED = 2.5  # box sizes by which a snatched product may move from one key frame to the next
_MOVING = 0.08  # box sizes by which a product must move in that time to count fully as moving
_STIRRING = 0.3  # the mean motion above which a product is not merely standing while a hand passes
_TURNING = 0.45  # the mean motion of a product in a hand; a take holds it still for up to half of its time
_SAME_PLACE = 0.8  # a box that lies this far inside its usual place has not left it
_PAUSE_KEYS = 4  # a product that stands untouched for more key frames has ended its pass
_SECOND_RANK = 0.5  # of the best product's rank, which a second one at the same time needs
_STANDING_SCORE = 0.1  # the mean score that a product needs if nobody handles it
_SIMILAR_SCORE = 0.5  # of a product's score; a box in the next key frame with less is not the same product
_SAME_LOOK = 0.6  # a followed box that is less like its first look has lost the product
_SAME_COLOURS = 0.5  # the least similarity of one product in two cameras, which see other sides in other light
_SLACK_S = 0.2  # cameras' key frames do not fall at the same moments

Chain = list[tuple[int, int]]
"""One product in a series of key frames: the number of each, and the product's row there."""


@dataclass
class Pass:
    """One product in one camera, from `start_s` to `end_s`.

    Attributes:
        boxes: By the frame's index, as fractions of the frame. Frames in which the product is hidden have none.
        sure: The frames in which the detector saw it, or following it forwards and backwards gave the same box.
        usual_area: That of its box while the whole product shows, as a fraction of the frame.
        colours: Its histogram in each key frame.
    """

    boxes: dict[int, Box]
    sure: set[int]
    usual_area: float
    start_s: float
    end_s: float
    colours: Features


def handled_passes(keys: Sequence[KeyFrame]) -> list[Pass]:
    """The passes of the products that are moved or held, one or two at a time, in order of time."""
    moving = _motion(keys)
    touched = [key.seen.touched() for key in keys]
    ranks = [key.seen.products[:, 4] * (0.02 + m + 0.2 * t) for key, m, t in zip(keys, moving, touched, strict=True)]
    parts = [part for chain in _chains(keys, ranks) for part in _handled_parts(keys, chain, moving, touched)]
    parts.sort(key=lambda part: -sum(ranks[key][row] for key, row in part))
    chosen: list[Chain] = []
    for part in parts:
        rivals = [other for other in chosen if _shared_keys(part, other) > 1]
        is_held = _mean(touched, part) > 0.5
        is_as_good = all(_mean(ranks, part) > _SECOND_RANK * _mean(ranks, other) for other in rivals)
        at_once = max(sum(_shared_keys([node], other) for other in rivals) for node in part)
        if not rivals or (is_held and is_as_good and at_once < 2):
            chosen.append(part)
    return [_as_pass(keys, part) for part in sorted(chosen)]


def all_passes(keys: Sequence[KeyFrame]) -> list[Pass]:
    """The passes of every likely product, handled or standing."""
    scores = [key.seen.products[:, 4] for key in keys]
    return [_as_pass(keys, chain) for chain in sorted(_chains(keys, scores)) if _mean(scores, chain) > _STANDING_SCORE]


def central_passes(keys: Sequence[KeyFrame]) -> list[Pass]:
    """The passes of the one product that a moving camera keeps large and in the middle."""
    ranks = []
    for key in keys:
        low, high = np.hsplit(key.seen.products[:, :4] / np.tile(key.size_wh, 2), 2)
        central = np.exp(-(((low + high - 1) ** 2).sum(axis=1) / 0.25))
        ranks.append(key.seen.products[:, 4] * central * np.sqrt((high - low).prod(axis=1)).clip(0, 0.5) * 2)
    return _one_at_a_time(keys, _chains(keys, ranks))


def matching_passes(keys: Sequence[KeyFrame], others: Sequence[Pass]) -> list[Pass]:
    """The passes of what moves while other cameras have their passes, and has the same colours."""
    moving = _motion(keys)
    ranks = []
    for key in keys:
        at_once = [each.colours for each in others if each.start_s - _SLACK_S <= key.time_s <= each.end_s + _SLACK_S]
        is_alike = colour_similarity(key.colours, np.vstack(at_once)) > _SAME_COLOURS if at_once else 0
        ranks.append(key.seen.products[:, 4] * is_alike)
    return _one_at_a_time(keys, (chain for chain in _chains(keys, ranks) if _mean(moving, chain) > _STIRRING))


def _one_at_a_time(keys: Sequence[KeyFrame], chains: Iterable[Chain]) -> list[Pass]:
    """Of chains that overlap in time, the first."""
    chosen: list[Chain] = []
    for chain in chains:
        if not any(_shared_keys(chain, other) for other in chosen):
            chosen.append(chain)
    return [_as_pass(keys, chain) for chain in sorted(chosen)]


def _shared_keys(first: Chain, second: Chain) -> int:
    return max(min(first[-1][0], second[-1][0]) - max(first[0][0], second[0][0]) + 1, 0)


def _mean(values: Sequence[Scores], chain: Chain) -> float:
    return float(np.mean([values[key][row] for key, row in chain]))


def _sizes(corners: Boxes) -> Array:
    return np.sqrt((corners[..., 2:4] - corners[..., :2]).prod(axis=-1))


def _motion(keys: Sequence[KeyFrame]) -> list[Scores]:
    """From 0 to 1 for each product of each key frame: how clearly it moves between the key frames on either side."""
    motion = []
    for number, key in enumerate(keys):
        near = keys[max(number - 1, 0) : number + 2]
        path = np.array([key.products_in[index][:, :2] for index in key.frames_between(near[0], near[-1])])
        travel = np.linalg.norm(path - key.products_in[key.index][:, :2], axis=2).max(axis=0)
        motion.append((travel / (_MOVING * _sizes(key.seen.products) + 1)).clip(0, 1) ** 2)
    return motion


def _link_costs(keys: Sequence[KeyFrame], moving: Sequence[Scores], start: int, end: int) -> Array:
    """What it costs to take each product of the key frame `start` for each of the key frame `end`."""
    first, second = keys[start], keys[end]
    old, new = first.seen.products[:, :4], second.seen.products[:, :4]
    forwards, backwards = first.products_in[second.index][:, :4], second.products_in[first.index][:, :4]
    iou = np.maximum.reduce([overlaps(forwards, new), overlaps(old, backwards), 0.8 * overlaps(old, new)])
    # A product that crosses the picture's edge shows only in part, so there the smaller box need only lie in the other.
    growth = _sizes(new) / _sizes(old)[:, None]
    is_cut = np.where(growth > 1, _at_edge(old, first.size_wh)[:, None], _at_edge(new, first.size_wh))
    inside = np.maximum(containment(forwards, new), containment(old, backwards))
    iou = np.maximum(iou, is_cut * np.minimum(0.7 * inside, 3 * iou))
    skipped = end - start - 1
    if skipped:  # only a product that was lost may skip key frames, or the next pack in its place would be taken for it
        iou *= np.outer(_is_lost(first, keys[start + 1]), _is_lost(second, keys[end - 1]))
    else:  # optical flow loses a product that is snatched or shaken, so a moving box nearby may be it
        apart = np.linalg.norm(old[:, None] - new, axis=2) / np.maximum(_sizes(old)[:, None], _sizes(new))
        both_move = np.minimum.outer(moving[start], moving[end]) > 0.9
        iou = np.maximum(iou, (both_move & (apart < _SNATCHED) & (np.abs(np.log(growth)) < 0.45)) * 1.1 * _MIN_IOU)
    return np.where(iou > _MIN_IOU, _DRIFT_COST * (1 - iou) + _GAP_COST * skipped, np.inf)


def _is_lost(key: KeyFrame, neighbour: KeyFrame) -> Array:
    """For each product: whether following it to the neighbouring key frame leads to no box of a similar score."""
    there = neighbour.seen.products
    is_there = overlaps(key.products_in[neighbour.index][:, :4], there[:, :4]) > _AGREED_IOU
    return (is_there & (there[:, 4] > _SIMILAR_SCORE * key.seen.products[:, 4:])).sum(axis=1) == 0


def _at_edge(corners: Boxes, size_wh: tuple[int, int]) -> Array:
    return np.minimum(corners[:, :2], size_wh - corners[:, 2:]).min(axis=1) < 2


def _chains(keys: Sequence[KeyFrame], ranks: Sequence[Scores]) -> Iterator[Chain]:
    """Chains of boxes through the key frames, the best first. No two share an object."""
    worths = [np.log(rank / _NEUTRAL_RANK + 0.3) for rank in ranks]
    moving = _motion(keys)
    links = [
        {start: _link_costs(keys, moving, start, end) for start in reversed(range(max(end - REACH, 0), end))}
        for end in range(len(keys))
    ]
    while True:
        chain, totals = _best_chain(worths, links)
        if not chain:
            return
        bridges = _bridges(chain, totals)
        for key, row in bridges:
            worths[key][row] = -np.inf
        if not bridges:
            yield chain
            for key, row in chain:
                corners = keys[key].seen.products[:, :4]
                worths[key][containment(corners, corners[row])[:, 0] > 0.6] = -np.inf


def _best_chain(worths: Sequence[Scores], links: Sequence[dict[int, Array]]) -> tuple[Chain, list[Scores]]:
    """By the Viterbi algorithm. It comes with the worth of the best chain that ends at each box."""
    totals: list[Scores] = []
    origins: list[Array] = []
    for worth, links_here in zip(worths, links, strict=True):
        best, origin = np.full(len(worth), -_START_COST), np.full((len(worth), 2), -1)
        for start, costs in links_here.items():
            if costs.size:
                through = totals[start][:, None] - costs
                better = through.max(axis=0) > best
                best[better] = through.max(axis=0)[better]
                origin[better] = np.column_stack([np.full(len(worth), start), through.argmax(axis=0)])[better]
        totals.append(best + worth)
        origins.append(origin)
    ends = [total.max(initial=0) for total in totals]
    chain: Chain = []
    if max(ends, default=0) > 0:
        key = int(np.argmax(ends))
        row = int(totals[key].argmax())
        while key >= 0:
            chain.append((key, row))
            key, row = origins[key][row].tolist()
    return chain[::-1], totals


def _bridges(chain: Chain, totals: Sequence[Scores]) -> Chain:
    """The poor boxes over which a chain leaves one object, to gain the worth of the next."""
    bridges, peak = [], -np.inf
    for key, row in chain:
        if totals[key][row] < peak - _BRIDGE_COST:
            bridges.append((key, row))
            peak = -np.inf
        peak = max(peak, totals[key][row])
    return bridges


def _handled_parts(
    keys: Sequence[KeyFrame], chain: Chain, moving: Sequence[Scores], touched: Sequence[Scores]
) -> Iterator[Chain]:
    """A chain without the stretches in which its product stands untouched. The product must also leave its place,
    or keep moving in a hand: one that passes before a standing product makes that seem to move for a moment."""
    active = [at for at, (key, row) in enumerate(chain) if max(moving[key][row], touched[key][row]) > 0.5]
    breaks = np.flatnonzero(np.diff([chain[at][0] for at in active]) > _PAUSE_KEYS) + 1
    for run in np.split(active, breaks) if active else ():
        part = chain[run[0] : run[-1] + 1]
        corners = np.array([keys[key].seen.products[row, :4] for key, row in part])
        # A hand that covers a product leaves a box inside the old one.
        has_left = containment(corners, np.percentile(corners, (25, 25, 75, 75), axis=0).diagonal()).min() < _SAME_PLACE
        is_turned = len(part) > REACH and _mean(moving, part) > _TURNING and _mean(touched, part) > 0.6
        if has_left or is_turned:
            yield part


def _as_pass(keys: Sequence[KeyFrame], chain: Chain) -> Pass:
    """With a box for the frames between its key frames, and for those just before and after while it looks the same."""
    rows = {keys[key].index: keys[key].seen.products[row] for key, row in chain}  # corners and score, by frame
    sure = set(rows)
    for (old, old_row), (new, new_row) in itertools.pairwise(chain):
        for index, found, is_agreed in _interpolate(keys[old], old_row, keys[new], new_row):
            rows[index] = found
            if is_agreed and new == old + 1:
                sure.add(index)
    for (number, row), direction in (chain[0], -1), (chain[-1], 1):
        key, beyond = keys[number], keys[min(max(number + direction, 0), len(keys) - 1)]
        indices = key.frames_between(key, beyond) if direction > 0 else key.frames_between(beyond, key)[::-1]
        for index in indices[1:-1]:
            *corners, similarity = key.products_in[index][row]
            if similarity <= _SAME_LOOK:
                break
            rows[index] = np.array([*corners, key.seen.products[row, 4]])
    fractions = {index: rows[index][:4] / np.tile(keys[0].size_wh, 2) for index in sorted(rows)}
    boxes = {i: Box(PRODUCT, tuple(each.clip(0, 1).tolist()), float(rows[i][4])) for i, each in fractions.items()}
    usual_area = float(np.percentile([_sizes(each) ** 2 for each in fractions.values()], 60))
    colours = np.array([keys[key].colours[row] for key, row in chain])
    return Pass(boxes, sure, usual_area, keys[chain[0][0]].time_s, keys[chain[-1][0]].time_s, colours)


def _interpolate(first: KeyFrame, first_row: int, last: KeyFrame, last_row: int) -> Iterator[tuple[int, Array, bool]]:
    """For each frame between two key frames in which a product shows: its index, the product's corners and score, and
    whether following it forwards and backwards gave the same box."""
    indices = first.frames_between(first, last)
    forwards = np.array([first.products_in[index][first_row] for index in indices])
    backwards = np.array([last.products_in[index][last_row] for index in indices])
    along = np.linspace(0, 1, len(indices))[:, None]
    # Each path is bent to end on the detector's box. The one that needed less bending counts for more.
    errors = backwards[-1, :4] - forwards[-1, :4], forwards[0, :4] - backwards[0, :4]
    bent = forwards[:, :4] + along * errors[0], backwards[:, :4] + (1 - along) * errors[1]
    corners = np.average(bent, axis=0, weights=[1 / (np.abs(error).sum() + 2) ** 2 for error in errors])
    scores = np.interp(along[:, 0], (0, 1), (first.seen.products[first_row, 4], last.seen.products[last_row, 4]))
    for step in range(1, len(indices) - 1):
        is_agreed = overlaps(forwards[step, :4], backwards[step, :4])[0, 0] > _AGREED_IOU
        if is_agreed or max(forwards[step, 4], backwards[step, 4]) > _SAME_LOOK:
            yield indices[step], np.append(corners[step], scores[step]), is_agreed
