"""Links the boxes of key frames into passes: each is one product, for as long as it is handled."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retailkit._core.types import Pixels
from retailkit.detect.key_frames import REACH, KeyFrame
from retailkit.labels.boxes import containment, overlaps
from retailkit.video.flow import likeness

_NEUTRAL_RANK = 0.012  # a box of this rank neither adds to a chain's worth nor takes from it
_START_COST, _GAP_COST, _DRIFT_COST, _LEAST_IOU = 1.5, 0.4, 2.0, 0.15
_MOVING = 0.08  # of the box's size, from one key frame to the next
_BRIDGE_COST, _SNATCHED = 3.5, 2.5
_SAME_PLACE = 0.8
_PAUSE_KEYS = 4
_SECOND_RANK, _STANDING_SCORE = 0.5, 0.1
_SAME_LOOK = 0.6  # a followed box that is less like its first look has lost the product
_AGREED_IOU = 0.5  # between the boxes followed forwards and backwards
_SAME_COLOURS = 0.5  # the least likeness of one product in two cameras, which see other sides in other light
_TURNING = 0.45  # the mean of `_moving` of a product in a hand; a take holds it still for up to half of its time
_SIMILAR_SCORE = 0.5  # of a product's score in the key frame beside
_SLACK_S = 0.2  # cameras' key frames do not fall at the same moments
_STIRRING = 0.3  # the mean of `_moving` above which a product is not merely standing while a hand passes


class Place(NamedTuple):
    """Where a product is in one frame, as fractions of the frame. It is `sure` where the detector saw it there, or
    where following it forwards and backwards gave the same box."""

    corners: Pixels
    confidence: float
    sure: bool


class _Node(NamedTuple):
    key: int
    row: int


@dataclass
class Pass:
    """`places` are by the frames' positions. Frames in which the product is hidden have none. `colours` has the
    product's histogram in each key frame."""

    places: dict[int, Place]
    start_s: float
    end_s: float
    colours: Pixels

    @property
    def usual_area(self) -> float:
        """That of its box while the whole product shows, as a fraction of the frame."""
        return float(np.percentile([_sizes(place.corners) ** 2 for place in self.places.values()], 60))


def handled_passes(keys: Sequence[KeyFrame]) -> list[Pass]:
    """The passes of the products that are moved or held, one or two at a time, in order of time."""
    moving = [_moving(keys, index) for index in range(len(keys))]
    touched = [key.seen.touched() for key in keys]
    ranks = [key.seen.products[:, 4] * (0.02 + m + 0.2 * t) for key, m, t in zip(keys, moving, touched, strict=True)]
    parts = [part for chain in _chains(keys, ranks) for part in _handled_parts(keys, chain, moving, touched)]
    parts.sort(key=lambda part: -sum(ranks[key][row] for key, row in part))
    chosen: list[list[_Node]] = []
    for part in parts:
        rivals = [other for other in chosen if min(other[-1].key, part[-1].key) > max(other[0].key, part[0].key)]
        is_held = _mean(touched, part) > 0.5
        is_as_good = all(_mean(ranks, part) > _SECOND_RANK * _mean(ranks, other) for other in rivals)
        at_once = max(sum(other[0].key <= node.key <= other[-1].key for other in rivals) for node in part)
        if not rivals or (is_held and is_as_good and at_once < 2):
            chosen.append(part)
    return [_filled(keys, part) for part in sorted(chosen)]


def all_passes(keys: Sequence[KeyFrame]) -> list[Pass]:
    """The passes of every likely product, handled or standing."""
    scores = [key.seen.products[:, 4] for key in keys]
    return [_filled(keys, chain) for chain in sorted(_chains(keys, scores)) if _mean(scores, chain) > _STANDING_SCORE]


def central_passes(keys: Sequence[KeyFrame]) -> list[Pass]:
    """The passes of the one product that a moving camera keeps large and in the middle."""
    ranks = []
    for key in keys:
        low, high = np.hsplit(key.seen.products[:, :4] / np.tile(key.size_wh, 2), 2)
        central = np.exp(-(((low + high - 1) ** 2).sum(axis=1) / 0.25))
        ranks.append(key.seen.products[:, 4] * central * np.sqrt((high - low).prod(axis=1)).clip(0, 0.5) * 2)
    return _one_at_a_time(keys, _chains(keys, ranks))


def matching_passes(keys: Sequence[KeyFrame], others: Sequence[Pass]) -> list[Pass]:
    """For a camera that sees no product handled by itself: the passes of what moves while other cameras have their
    passes, and has the same colours."""
    moving = [_moving(keys, index) for index in range(len(keys))]
    ranks = []
    for key in keys:
        at_once = [each.colours for each in others if each.start_s - _SLACK_S <= key.time_s <= each.end_s + _SLACK_S]
        is_alike = likeness(key.colours, np.vstack(at_once)) > _SAME_COLOURS if at_once else 0
        ranks.append(key.seen.products[:, 4] * is_alike)
    return _one_at_a_time(keys, (chain for chain in _chains(keys, ranks) if _mean(moving, chain) > _STIRRING))


def _one_at_a_time(keys: Sequence[KeyFrame], chains: Iterable[list[_Node]]) -> list[Pass]:
    """Of chains that overlap in time, the first."""
    chosen: list[list[_Node]] = []
    for chain in chains:
        if all(chain[0].key > other[-1].key or chain[-1].key < other[0].key for other in chosen):
            chosen.append(chain)
    return [_filled(keys, chain) for chain in sorted(chosen)]


def _mean(values: Sequence[Pixels], chain: Sequence[_Node]) -> float:
    return float(np.mean([values[key][row] for key, row in chain]))


def _sizes(corners: Pixels) -> Pixels:
    return np.sqrt((corners[..., 2:4] - corners[..., :2]).prod(axis=-1))


def _moving(keys: Sequence[KeyFrame], index: int) -> Pixels:
    """From 0 to 1 for each product: how clearly it moves between the key frames before and after this one."""
    key, count = keys[index], len(keys[index].seen.products)
    before, after = key.position - keys[max(index - 1, 0)].position, keys[min(index + 1, len(keys) - 1)].position
    path = np.array([*key.behind[: before + 1], *key.ahead[: after - key.position + 1]])[:, :count, :2]
    travel = np.linalg.norm(path - path[0], axis=2).max(axis=0)
    return (travel / (_MOVING * _sizes(key.seen.products) + 1)).clip(0, 1) ** 2


def _link_costs(keys: Sequence[KeyFrame], moving: Sequence[Pixels], index: int, gap: int) -> Pixels:
    """What it costs to take each product of the key frame `gap` before for each of this one."""
    first, second = keys[index - gap], keys[index]
    old, new, frames = first.seen.products[:, :4], second.seen.products[:, :4], second.position - first.position
    forwards, backwards = first.ahead[frames][: len(old), :4], second.behind[frames][: len(new), :4]
    iou = np.maximum.reduce([overlaps(forwards, new), overlaps(old, backwards), 0.8 * overlaps(old, new)])
    # A product that crosses the picture's edge shows only in part, so there the smaller box need only lie in the other.
    growth = _sizes(new) / _sizes(old)[:, None]
    is_cut = np.where(growth > 1, _at_edge(old, first.size_wh)[:, None], _at_edge(new, first.size_wh))
    inside = np.maximum(containment(forwards, new), containment(old, backwards))
    iou = np.maximum(iou, is_cut * np.minimum(0.7 * inside, 3 * iou))
    if gap == 1:  # optical flow loses a product that is snatched or shaken, so a moving box nearby may be it
        apart = np.linalg.norm(old[:, None] - new, axis=2) / np.maximum(_sizes(old)[:, None], _sizes(new))
        both_move = np.minimum.outer(moving[index - 1], moving[index]) > 0.9
        iou = np.maximum(iou, (both_move & (apart < _SNATCHED) & (np.abs(np.log(growth)) < 0.45)) * 1.1 * _LEAST_IOU)
    else:  # only a product that was lost may skip key frames, or the next pack in its place would be taken for it
        iou *= np.outer(_is_lost(first, keys[index - gap + 1]), _is_lost(second, keys[index - 1]))
    return np.where(iou > _LEAST_IOU, _DRIFT_COST * (1 - iou) + _GAP_COST * (gap - 1), np.inf)


def _is_lost(key: KeyFrame, neighbour: KeyFrame) -> Pixels:
    """For each product: whether following it to the neighbouring key frame leads to no box of a similar score."""
    products, there = key.seen.products, neighbour.seen.products
    path = key.ahead if neighbour.position > key.position else key.behind
    followed = path[abs(neighbour.position - key.position)][: len(products), :4]
    is_seen = (overlaps(followed, there[:, :4]) > _AGREED_IOU) & (there[:, 4] > _SIMILAR_SCORE * products[:, 4:])
    return is_seen.sum(axis=1) == 0


def _at_edge(corners: Pixels, size_wh: tuple[int, int]) -> Pixels:
    return np.minimum(corners[:, :2], size_wh - corners[:, 2:]).min(axis=1) < 2


def _chains(keys: Sequence[KeyFrame], ranks: Sequence[Pixels]) -> Iterator[list[_Node]]:
    """Chains of boxes through the key frames, the best first, by the Viterbi algorithm. No two share an object."""
    worths = [np.log(rank / _NEUTRAL_RANK + 0.3) for rank in ranks]
    moving = [_moving(keys, index) for index in range(len(keys))]
    links = [
        {gap: _link_costs(keys, moving, index, gap) for gap in range(1, min(REACH, index) + 1)}
        for index in range(len(keys))
    ]
    while (found := _best_chain(worths, links))[0]:
        if bridges := _bridges(*found):
            for key, row in bridges:
                worths[key][row] = -np.inf
            continue
        yield found[0]
        for key, row in found[0]:
            corners = keys[key].seen.products[:, :4]
            worths[key][containment(corners, corners[row])[:, 0] > 0.6] = -np.inf


def _best_chain(worths: Sequence[Pixels], links: Sequence[dict[int, Pixels]]) -> tuple[list[_Node], list[float]]:
    """With its worth so far at each node."""
    totals, origins = list[Pixels](), list[Pixels]()
    for index, worth in enumerate(worths):
        best, origin = np.full(len(worth), -_START_COST), np.full((len(worth), 2), -1)
        for gap, costs in links[index].items():
            if costs.size:
                through = totals[index - gap][:, None] - costs
                better = through.max(axis=0) > best
                best[better] = through.max(axis=0)[better]
                origin[better] = np.column_stack([np.full(len(worth), index - gap), through.argmax(axis=0)])[better]
        totals.append(best + worth)
        origins.append(origin)
    ends = [total.max(initial=0) for total in totals]
    if max(ends, default=0) <= 0:
        return [], []
    chain = [_Node(last := int(np.argmax(ends)), int(totals[last].argmax()))]
    while (before := _Node(*origins[chain[-1].key][chain[-1].row].tolist())).key >= 0:
        chain.append(before)
    return chain[::-1], [float(totals[key][row]) for key, row in reversed(chain)]


def _bridges(chain: list[_Node], totals: list[float]) -> list[_Node]:
    """The poor boxes over which a chain leaves one object, to gain the worth of the next."""
    bridges, peak = [], -np.inf
    for node, total in zip(chain, totals, strict=True):
        if total < peak - _BRIDGE_COST:
            bridges.append(node)
            peak = total
        peak = max(peak, total)
    return bridges


def _handled_parts(
    keys: Sequence[KeyFrame], chain: list[_Node], moving: Sequence[Pixels], touched: Sequence[Pixels]
) -> Iterator[list[_Node]]:
    """A chain without the stretches in which its product stands untouched. The product must also leave its place,
    or keep moving in a hand: one that passes before a standing product makes that seem to move for a moment."""
    active = [at for at, (key, row) in enumerate(chain) if max(moving[key][row], touched[key][row]) > 0.5]
    breaks = [n for n in range(1, len(active)) if chain[active[n]].key - chain[active[n - 1]].key > _PAUSE_KEYS]
    for run in np.split(active, breaks) if active else ():
        part = chain[run[0] : run[-1] + 1]
        corners = np.array([keys[key].seen.products[row, :4] for key, row in part])
        # A hand that covers a product leaves a box inside the old one.
        has_left = containment(corners, np.percentile(corners, (25, 25, 75, 75), axis=0).diagonal()).min() < _SAME_PLACE
        is_turned = len(part) > REACH and _mean(moving, part) > _TURNING and _mean(touched, part) > 0.6
        if has_left or is_turned:
            yield part


def _filled(keys: Sequence[KeyFrame], chain: Sequence[_Node]) -> Pass:
    """With a box for the frames between its key frames, and for those just before and after while it looks the same."""
    places, scale = dict[int, Place](), np.tile(keys[0].size_wh, 2)
    for (old, old_row), (new, new_row) in itertools.pairwise(chain):
        first, second, frames = keys[old], keys[new], keys[new].position - keys[old].position
        forwards, backwards = np.array(first.ahead[: frames + 1]), np.array(second.behind[frames::-1])
        paths, along = (forwards[:, old_row], backwards[:, new_row]), np.linspace(0, 1, frames + 1)[:, None]
        # Each path is bent to end on the detector's box. The one that needed less bending counts for more.
        errors = paths[1][-1, :4] - paths[0][-1, :4], paths[0][0, :4] - paths[1][0, :4]
        bent = paths[0][:, :4] + along * errors[0], paths[1][:, :4] + (1 - along) * errors[1]
        corners = np.average(bent, axis=0, weights=[1 / (np.abs(error).sum() + 2) ** 2 for error in errors])
        scores = np.interp(along[:, 0], (0, 1), (first.seen.products[old_row, 4], second.seen.products[new_row, 4]))
        for step in range(1, frames):
            agreed = overlaps(paths[0][step, :4], paths[1][step, :4])[0, 0] > _AGREED_IOU
            if agreed or max(paths[0][step, 4], paths[1][step, 4]) > _SAME_LOOK:
                sure = agreed and new - old == 1
                places[first.position + step] = Place(corners[step] / scale, float(scores[step]), sure)
    for (index, row), way in (chain[0], -1), (chain[-1], 1):
        key, beyond = keys[index], keys[min(max(index + way, 0), len(keys) - 1)]
        for step in range(1, abs(beyond.position - key.position)):
            followed = (key.ahead if way > 0 else key.behind)[step][row]
            if followed[4] <= _SAME_LOOK:
                break
            places[key.position + way * step] = Place(followed[:4] / scale, key.seen.products[row, 4], False)
    for index, row in chain:
        found = keys[index].seen.products[row]
        places[keys[index].position] = Place(found[:4] / scale, found[4], True)
    colours = np.array([keys[index].colours[row] for index, row in chain])
    return Pass(dict(sorted(places.items())), keys[chain[0].key].time_s, keys[chain[-1].key].time_s, colours)
