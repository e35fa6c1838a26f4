"""Holds the boxes of a label file against their image, and against another file's."""

from collections.abc import Sequence

from retailkit.errors import Problem
from retailkit.labels.boxes import Box, LabelledImage
from retailkit.labels.formats import label_format
from retailkit.labels.formats.base import Entry
from retailkit.labels.label_files import LabelEntry

_SLACK = 0.01
"""A box may pass the edge by this fraction of the image's side, or by a pixel, and is then clipped without a word."""
_SAME_PX = 1.6
"""labelImg cuts corners to whole pixels in two of its formats, so the same box differs by about a pixel."""


def fit(item: LabelEntry, file: str, size_wh: tuple[int, int] | None, problems: list[Problem]) -> LabelledImage:
    """The item's boxes in pixels, inside the image. `size_wh` is None where there is no image to read."""
    entry, found = item.entry, size_wh is not None
    whose = f"{entry.image_name}: " if label_format(item.format).names_images and entry.image_name else ""

    def report(cause: str, line: int | None) -> None:
        problems.append(Problem(item.label_file, whose + cause, line))

    sound = not entry.faults
    for cause, line in entry.faults:
        report(f"{cause}; the box is left out", line)
    if size_wh and entry.size_wh and entry.size_wh != size_wh:
        rotated = entry.size_wh == size_wh[::-1]
        why = "the labels may ignore its EXIF rotation" if rotated else "it may have been resized since"
        stated, real = "{}×{}".format(*entry.size_wh), "{}×{}".format(*size_wh)
        report(f"states the size {stated}, but {file} is {real}; {why}", entry.line)
        sound = False
    size_wh = size_wh or entry.size_wh
    width, height = size_wh or (1e12, 1e12)
    if in_fractions := bool(size_wh) and not entry.relative and _look_like_fractions(entry):
        report("has coordinates from 0 to 1 where pixels are expected; they are read as fractions", entry.line)
    across, down = (width, height) if entry.relative or in_fractions else (1, 1)
    slack_x, slack_y = (max(1, _SLACK * width), max(1, _SLACK * height)) if size_wh else (1, 1)
    boxes: list[Box] = []
    seen: dict[tuple[str, int, int, int, int], int | None] = {}
    for box, line in entry.boxes if size_wh or not entry.relative else ():
        left, top, right, bottom = box.corners
        left, top, right, bottom = left * across, top * down, right * across, bottom * down
        if right < left or bottom < top:
            report(f"the {box.label} box has its corners the wrong way round; they are swapped", line)
            left, top, right, bottom = min(left, right), min(top, bottom), max(left, right), max(top, bottom)
        inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        if right - left < 0.01 or bottom - top < 0.01:
            report(f"the {box.label} box has zero size; it is left out", line)
        elif inside[2] - inside[0] < 0.01 or inside[3] - inside[1] < 0.01:
            report(f"the {box.label} box lies outside the image; it is left out", line)
            sound = False
        else:
            if max(-left, right - width) > slack_x or max(-top, bottom - height) > slack_y:
                report(f"the {box.label} box lies partly outside the image; it is clipped", line)
            key = box.label, round(inside[0]), round(inside[1]), round(inside[2]), round(inside[3])
            if key in seen:
                report(f"the {box.label} box is a duplicate of that on line {seen[key]}", line)
            seen.setdefault(key, line)
            boxes.append(Box(box.label, inside, box.confidence, box.difficult, crowd=box.crowd))
    sound &= bool(boxes or not entry.boxes)  # else it would pass for background
    return LabelledImage(
        file, size_wh, tuple(boxes), entry.verified, item.label_file, found, sound, entry.model_labelled
    )


def _look_like_fractions(entry: Entry) -> bool:
    values = [value for box, _ in entry.boxes for value in box.corners]
    return bool(values) and max(values) <= 1 + _SLACK and any(value % 1 for value in values)


def disagreement(first: Sequence[Box], second: Sequence[Box]) -> str | None:
    """How the second list differs from the first, in any order, or None."""
    if len(first) != len(second):
        return f"it has {len(second)} boxes, not {len(first)}"
    left = list(first)
    for box in second:
        distances = [
            max(abs(a - b) for a, b in zip(box.corners, other.corners, strict=True)) + 1e9 * (other.label != box.label)
            for other in left
        ]
        if min(distances) > _SAME_PX:
            return f"its {box.label} box at {', '.join(f'{value:.0f}' for value in box.corners)} has no counterpart"
        del left[distances.index(min(distances))]
    return None
