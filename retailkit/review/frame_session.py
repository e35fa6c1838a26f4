"""What the page that corrects boxes asks, and its decisions."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from retailkit.data.boxes import REVIEWED, Box, Corners
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import StageInput
from retailkit.labels.boxes import UNKNOWN_PRODUCT
from retailkit.review.frames import SHOWS, Frame, Frames
from retailkit.review.products import Products, requested_label
from retailkit.review.session import Conflict, Request, Session, Step


class FrameSession(Session):
    """A request names a frame by its `file` and `hash`. An edit also gives the `version` that the page shows."""

    routes = (*Session.routes, "summary", "order", "frame", "edit")

    def __init__(self, dataset: StageInput, frames: Frames, products: Products) -> None:
        super().__init__(dataset)
        self._frames, self._products = frames, products

    def summary(self, _: Request) -> dict[str, Any]:
        counts = self._frames.box_counts()
        return {
            "name": self._dataset.root.resolve().name,
            "has_labels": any(sample.label for sample in self._dataset),
            "products": [
                self._products.describe(label) | {"boxes": counts[label, False] + counts[label, True]}
                for label in self._labels(label for label, _ in counts)
            ],
            "shows": {name: sum(map(test, self._frames.by_file.values())) for name, test in SHOWS.items()},
            "boxes": counts.total(),
            "checked": sum(number for (_, is_checked), number in counts.items() if is_checked),
        }

    def order(self, request: Request) -> dict[str, Any]:
        frames = [_name(frame) | {"checked": frame.checked} for frame in self._frames.order(request)]
        return {"frames": frames, "revision": self._revision}

    def frame(self, request: Request) -> dict[str, Any]:
        frame = self._named(request)
        boxes = [
            {key: getattr(box, key) for key in ("label", "corners", "confidence", "origin")}
            | {"checked": box.origin == REVIEWED, "track_frames": len(self._frames.track(frame, box))}
            for box in frame.boxes
        ]
        state = {"checked": frame.checked, "rejected": frame.rejected, "labelled": bool(frame.image.label_file)}
        return _name(frame) | state | {"version": frame.version, "size": frame.size_wh, "boxes": boxes}

    def edit(self, request: Request) -> dict[str, Any]:
        """Make one `edit` as one step. It may need the index of a `box`, a `label`, `corners` or `rejected`."""
        frame = self._named(request)
        if request["version"] != frame.version:
            raise Conflict("Not saved: another tab or program has changed this frame. Look again, and repeat it.")
        if request["edit"] == "reject":
            step = [self._decisions.about(frame.sample) | {"rejected": request["rejected"]}]
        elif frame.rejected:
            raise ValueError("Not saved: this frame is rejected. Take it back first.")
        else:
            boxes = self._edited(frame, request)
            step = self._along_track(frame, boxes[request["box"]]) if request["edit"] == "relabel_track" else []
            step.append(self._frames.labels.decision(frame.sample, boxes))
        return self._decide(step, request) | {"frame": self.frame(request)}

    def _edited(self, frame: Frame, request: Request) -> list[Box]:
        """Moving a box says nothing of its label, so it leaves the box as doubtful as it was."""
        boxes = list(frame.boxes)
        match request:
            case {"edit": "accept_frame"}:
                boxes = [_checked(box) for box in boxes]
            case {"edit": "draw", "corners": corners}:
                boxes.append(_checked(Box(self._label(request), _inside(corners, frame))))
            case {"edit": "accept", "box": int(index)} if index >= 0:
                boxes[index] = _checked(boxes[index])
            case {"edit": "relabel" | "relabel_track", "box": int(index)} if index >= 0:
                boxes[index] = _checked(replace(boxes[index], label=self._label(request)))
            case {"edit": "place", "box": int(index), "corners": corners} if index >= 0:
                boxes[index] = replace(boxes[index], corners=_inside(corners, frame))
            case {"edit": "delete", "box": int(index)} if index >= 0:
                del boxes[index]
            case _:
                raise ValueError("the page is out of date; reload it")
        return boxes

    def _along_track(self, frame: Frame, named: Box) -> list[dict[str, Any]]:
        """The track's other boxes get the label. Nobody has looked at them, so they do not count as checked."""

        def follow(box: Box) -> Box:
            origin = REVIEWED if box.origin == REVIEWED else "track"
            return replace(box, label=named.label, confidence=1.0, origin=origin) if box.track == named.track else box

        others = (other for other in self._frames.track(frame, named) if other is not frame)
        return [self._frames.labels.decision(other.sample, map(follow, other.boxes)) for other in others]

    def _named(self, request: Request) -> Frame:
        frame = self._frames.by_file.get(request["file"])
        if frame is None or frame.sample.hash != request["hash"]:
            raise Conflict(f"Not done: {request['file']} has been changed or removed. Look again.")
        return frame

    def _labels(self, in_use: Iterable[str]) -> tuple[str, ...]:
        """A new product is listed only while a box has it. The folders of frames are no products."""
        return merge_classes(self._frames.labels.classes, self._products.listed, sorted(in_use), [UNKNOWN_PRODUCT])

    def _label(self, request: Request) -> str:
        return requested_label(request, self._labels(label for label, _ in self._frames.box_counts()))

    def _refresh(self) -> bool:
        return super()._refresh() | self._frames.labels.refresh()

    def _update(self, step: Step | None) -> dict[str, Any]:
        changes = self._frames.update(step)
        return {"frames": [_name(new) | {"box": _first_change(old, new)} for old, new in changes]}


def _name(frame: Frame) -> dict[str, Any]:
    return {"file": frame.sample.file, "hash": frame.sample.hash}


def _checked(box: Box) -> Box:
    return replace(box, confidence=1.0, origin=REVIEWED)


def _inside(corners: Sequence[float], frame: Frame) -> Corners:
    """The log refuses what then has no area."""
    sides = frame.size_wh * 2
    left, top, right, bottom = (round(min(max(at, 0), side)) for at, side in zip(corners, sides, strict=True))
    return left, top, right, bottom


def _first_change(old: Frame, new: Frame) -> int | None:
    pairs = enumerate(itertools.zip_longest(old.boxes, new.boxes))
    return next((index for index, (before, after) in pairs if before != after), None)
