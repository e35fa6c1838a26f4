"""A box around a product, and the form in which a review log holds the boxes of a frame."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from retailkit._core.paths import clean_name, name_key

Corners = tuple[float, float, float, float]

REVIEWED = "review"
"""The origin of a box that a user has accepted, relabelled or drawn."""
_STORED_TYPES = {"confidence": (int, float), "difficult": (bool,), "crowd": (bool,), "origin": (str,), "track": (int,)}


@dataclass(frozen=True, slots=True)
class Box:
    """`corners` are (left, top, right, bottom) in pixels of the upright image. A detector's box has a `confidence`.

    `polygons` outline the visible part, each as x, y, x, y, …; only COCO stores them, and that a box is a `crowd`
    of several products. `origin` says how a box got its label, and boxes with one `track` are one pack in the frames
    of a video; only VOC stores those two.
    """

    label: str
    corners: Corners
    confidence: float | None = None
    difficult: bool = False
    polygons: tuple[tuple[float, ...], ...] = ()
    crowd: bool = False
    origin: str | None = None
    track: int | None = None


class BoxHistory(NamedTuple):
    """A frame's decisions on boxes, the oldest first: the `boxes` that each left, and a digest of the label file's
    boxes that each `replaced`. `time` is that of the last."""

    boxes: list[tuple[Box, ...]]
    replaced: set[str | None]
    time: float


def boxes_to_json(boxes: Iterable[Box]) -> list[dict[str, Any]]:
    listed = []
    for box in boxes:
        values = {key: getattr(box, key) for key in _STORED_TYPES}
        known = {key: value for key, value in values.items() if value is not None and value is not False}
        listed.append({"label": box.label, "box": list(box.corners), **known})
    return listed


def boxes_from_json(listed: Any) -> tuple[Box, ...]:
    """Raises ValueError for what is no list of boxes."""
    if not isinstance(listed, list):
        raise ValueError("the boxes must be a list")
    return tuple(map(_box, listed))


def _box(values: Any) -> Box:
    match values:
        case {"label": str(label), "box": [left, top, right, bottom]} if clean_name(label):
            corners = left, top, right, bottom
            known = {key: values[key] for key in _STORED_TYPES if values.get(key) is not None}
            is_typed = all(isinstance(value, _STORED_TYPES[key]) for key, value in known.items())
            are_numbers = all(isinstance(value, int | float) and math.isfinite(value) for value in corners)
            if is_typed and are_numbers and left < right and top < bottom:
                return Box(name_key(label), corners, **known)
    raise ValueError("a box needs a label, and a left, top, right and bottom that enclose an area")
