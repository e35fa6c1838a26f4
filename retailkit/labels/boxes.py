"""Boxes, and the images that carry them."""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from retailkit.data.classes import merge_classes
from retailkit.errors import Problem, RetailkitError
from retailkit.imaging.images import Pixels
from retailkit.store.paths import clean_name, name_key

LabelFormat = Literal["voc", "yolo", "createml", "coco"]
Corners = tuple[float, float, float, float]

PRODUCT = "product"
"""The name of the one class of a detector that only finds products."""


@dataclass(frozen=True, slots=True)
class Box:
    """`corners` are (left, top, right, bottom) in pixels of the upright image. A detector's box has a `confidence`."""

    label: str
    corners: Corners
    confidence: float | None = None
    difficult: bool = False


@dataclass(frozen=True, slots=True)
class LabelledImage:
    """One image and its boxes. `file` and `label_file` are relative to the folder read.

    `label_file` is None where the image has no labels, which is not the same as no boxes. `found` is False for labels
    whose image is absent or unreadable; `size_wh` is then None unless they state it. `sound` is False where a box could
    not be read or the boxes may not fit the image: a detector must not learn that the rest is background.
    """

    file: str
    size_wh: tuple[int, int] | None
    boxes: tuple[Box, ...] = ()
    verified: bool = False
    label_file: str | None = None
    found: bool = True
    sound: bool = True


@dataclass(frozen=True)
class LabelSet:
    """A folder's labels. `formats` are those found in it."""

    root: Path
    images: tuple[LabelledImage, ...]
    classes: tuple[str, ...]
    formats: tuple[LabelFormat, ...] = ()
    problems: tuple[Problem, ...] = ()

    def renamed(self, names: Mapping[str, str]) -> "LabelSet":
        """With classes renamed; those given one name merge. The key "*" stands for every class not named."""
        new = {name_key(old): clean_name(name) for old, name in names.items()}
        known = [name_key(name) for name in self.classes]
        for old, name in new.items():
            if not name:
                raise RetailkitError(f"the new name for the class {old!r} is empty")
            if old != "*" and old not in known:
                close = ", ".join(difflib.get_close_matches(old, known, 8, 0))
                raise RetailkitError(f"{self.root}: has no class {old!r} to rename; the nearest are {close}")
        to = {name: new.get(name_key(name), new.get("*", name)) for name in self.classes}
        images = (replace(i, boxes=tuple(replace(b, label=to[b.label]) for b in i.boxes)) for i in self.images)
        return replace(self, images=tuple(images), classes=merge_classes(to.values()))


@dataclass(slots=True)
class Entry:
    """What one label file says about one image, before it is held against that image.

    `boxes` and `faults` come with their line numbers. YOLO's boxes are `relative`: fractions of the image's sides.
    """

    image_name: str = ""
    size_wh: tuple[int, int] | None = None
    verified: bool = False
    relative: bool = False
    line: int | None = None
    boxes: list[tuple[Box, int | None]] = field(default_factory=list)
    faults: list[tuple[str, int | None]] = field(default_factory=list)


def number(value: object, what: str) -> float:
    """A finite number, from a number or from text with a decimal point or comma. Raises ValueError."""
    try:
        result = math.nan if isinstance(value, bool) else float(str(value).replace(",", "."))
    except ValueError:
        result = math.nan
    if not abs(result) < 1e12:
        raise ValueError(f"{what} is missing" if value is None else f"{what} is {value!r}, not a usable number")
    return result


def class_name(value: object) -> str:
    if not isinstance(value, str | int) or not (name := name_key(str(value))):
        raise ValueError("the class name is missing")
    return name


def is_yes(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "yes", "true")


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    """None where it is absent or 0×0, as labelImg writes it for some images."""
    try:
        size = round(number(width, "width")), round(number(height, "height"))
    except ValueError:
        return None
    return size if min(size) > 0 else None


def pixel_box(corners: Corners, size_wh: tuple[int, int] | None, margin: float = 0) -> tuple[int, int, int, int]:
    """Rounded, widened on each side by `margin` times the box's own size, inside the image, and never empty."""
    spans = []
    for low, high, side in zip(corners[:2], corners[2:], size_wh or (2**40, 2**40), strict=True):
        start = min(max(round(low - margin * (high - low)), 0), side - 1)
        spans.append((start, max(min(round(high + margin * (high - low)), side), start + 1)))
    return spans[0][0], spans[1][0], spans[0][1], spans[1][1]


def overlaps(first: Sequence[Corners], second: Sequence[Corners]) -> Pixels:
    """Intersection over union, of shape (len(first), len(second))."""
    a, b = np.array(first, float).reshape(-1, 1, 4), np.array(second, float).reshape(1, -1, 4)
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=2)
    areas = (a[..., 2:] - a[..., :2]).prod(axis=2) + (b[..., 2:] - b[..., :2]).prod(axis=2)
    return shared / np.maximum(areas - shared, 1e-9)
