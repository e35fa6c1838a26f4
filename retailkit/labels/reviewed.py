"""Decides between a frame's label file and the boxes that it was given in review. The later of the two holds."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from retailkit._core.fingerprint import digest, file_status
from retailkit.data.boxes import REVIEWED, Box, BoxHistory
from retailkit.labels.boxes import LabelledImage, pixel_box

_CLOCK_SLACK_S = 2  # some disks keep a file's time no more exactly


def with_review(root: Path, stored: LabelledImage, history: BoxHistory | None) -> LabelledImage:
    """The image with the boxes of its last decision, unless somebody has edited its label file since.

    It stays model-labelled while any of its boxes is unchecked.
    """
    if history is None or not stored.found or _was_edited_since(root, stored, history):
        return stored
    boxes, label_file = history.boxes[-1], stored.label_file or stored.file
    is_by_model = stored.model_labelled and any(box.origin != REVIEWED for box in boxes)
    return replace(stored, boxes=boxes, label_file=label_file, sound=True, model_labelled=is_by_model, reviewed=True)


def boxes_digest(boxes: Iterable[Box], size_wh: tuple[int, int] | None) -> str:
    """Of the classes and whole pixels, which is what survives a copy in another format."""
    return digest(sorted((box.label, pixel_box(box.corners, size_wh), box.difficult) for box in boxes))


def _was_edited_since(root: Path, stored: LabelledImage, history: BoxHistory) -> bool:
    """Copying a file renews its time, so it must also hold boxes that review has neither replaced nor made."""
    if stored.model_labelled or stored.label_file in (None, stored.file):
        return False
    known = history.replaced | {boxes_digest(boxes, stored.size_wh) for boxes in history.boxes}
    status = file_status(f"{root}/{stored.label_file}")
    is_newer = status is not None and status[1] / 1e9 > history.time - _CLOCK_SLACK_S
    return is_newer and boxes_digest(stored.boxes, stored.size_wh) not in known
