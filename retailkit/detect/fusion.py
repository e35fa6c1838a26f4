"""Fuses several opinions on one frame's packs: of a detector at several scales, or of several detectors.

An opinion is an array with a row (left, top, right, bottom, score) for each box.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from retailkit._core.types import Array, Boxes
from retailkit.labels.boxes import PRODUCT, Box, containment, overlaps

_SAME_IOU = 0.55  # boxes that overlap more are two opinions on one pack
_RIVAL_IOU = 0.4  # of two packs that overlap more, only the surer is kept
_INSIDE = 0.75  # a box that lies this far inside another is a part of that pack, or hidden behind it
_MEMBER_AREA = 0.65  # of a box's area; a larger box inside it is no member of a group
_MEMBER_SCORE = 0.5  # of a box's score, which the members of a group must reach
_GROUP_COVER = 0.7  # of a box's area; where its members add up to this, it is a group and no pack
_EDGE = 0.008  # of the frame's side; a box that is closer to the edge has been cut off
_NEIGHBOURS = 5  # whole packs, from which a cut one's size is guessed
_SLIVER = 0.6  # of that size


def fuse(opinions: Sequence[Array]) -> Array:
    """Weighted box fusion (Solovyev et al., 2021), the surest first. An opinion that lacks a pack counts as 0."""
    rows = np.vstack(opinions)
    weights = (overlaps(rows[:, :4], rows[:, :4]) > _SAME_IOU) * rows[:, 4]
    corners = weights @ rows[:, :4] / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    scores = [((overlaps(corners, each[:, :4]) > _SAME_IOU) * each[:, 4]).max(axis=1, initial=0) for each in opinions]
    return suppress(_without_groups(np.column_stack([corners, np.mean(scores, axis=0)])))


def suppress(rows: Array) -> Array:
    """Non-maximum suppression that also drops a box which lies inside a surer one, or around it."""
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    corners = rows[:, :4]
    are_rivals = (overlaps(corners, corners) > _RIVAL_IOU) | (containment(corners, corners) > _INSIDE)
    kept: list[int] = []
    for number in range(len(rows)):
        if not are_rivals[number, kept].any():
            kept.append(number)
    return rows[kept]


def _without_groups(rows: Array) -> Array:
    """An open-vocabulary detector often puts one box around several facings of a product."""
    sizes, scores = areas(rows), rows[:, 4]
    members = containment(rows[:, :4], rows[:, :4]) > _INSIDE
    members &= (sizes < _MEMBER_AREA * sizes[:, None]) & (scores > _MEMBER_SCORE * scores[:, None])
    covered = [areas(suppress(rows[own])).sum() if own.sum() > 1 else 0 for own in members]
    return rows[covered <= _GROUP_COVER * sizes]


def without_slivers(rows: Array, size_wh: tuple[int, int]) -> Array:
    """A pack that the frame's edge cuts to far less than its whole neighbours' size is left out, as people leave it."""
    size = np.array(size_wh)
    is_cut = np.minimum(rows[:, :2], size - rows[:, 2:4]) < _EDGE * size
    whole = rows[~is_cut.any(axis=1)]
    if len(whole) < _NEIGHBOURS:
        return rows
    nearest = np.linalg.norm(rows[:, None, :4] - whole[:, :4], axis=2).argsort(axis=1)[:, :_NEIGHBOURS]
    usual_wh = np.median((whole[:, 2:4] - whole[:, :2])[nearest], axis=1)
    return rows[~(is_cut & (rows[:, 2:4] - rows[:, :2] < _SLIVER * usual_wh)).any(axis=1)]


def areas(corners: Boxes) -> Array:
    return (corners[:, 2:4] - corners[:, :2]).prod(axis=1)


def as_rows(boxes: Iterable[Box]) -> Array:
    """A box with no confidence is a person's, and so is sure."""
    return np.array([(*box.corners, 1 if box.confidence is None else box.confidence) for box in boxes]).reshape(-1, 5)


def as_boxes(rows: Array, least_score: float = 0) -> list[Box]:
    sure = rows[rows[:, 4] >= least_score].tolist()
    return [Box(PRODUCT, (left, top, right, bottom), score) for left, top, right, bottom, score in sure]
