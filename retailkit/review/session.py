"""What the review page asks, and its decisions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import StageInput
from retailkit.data.sample import DIFFICULTIES
from retailkit.imaging.images import encode_image, read_image, shrink
from retailkit.measure.grade import recalibrated
from retailkit.review.crops import Crops, Products, label_for

Request = dict[str, Any]
_PAGE = 60  # crops in one answer, which fill a screen
_SIDES_PX = {"thumbnail": 240, "image": 640, "full": 8192, "packshot": 320}


class Conflict(Exception):
    """A request would change what another tab has changed since this one last looked."""


class Session:
    """A senseless request raises ValueError or LookupError.

    Each change raises the `revision`. A tab sends its name as `tab`, and as `seen` the revision at which it last loaded
    its crops.
    """

    def __init__(self, dataset: StageInput, crops: Crops, products: Products) -> None:
        self._dataset, self._decisions = dataset, dataset.decisions
        self._crops, self._products = crops, products
        self._revision = 0
        self._changed_by: dict[int, tuple[int, object]] = {}
        self._last_tab: object = None
        self._undone: list[list[dict[str, Any]]] = []

    def summary(self, _: Request) -> dict[str, Any]:
        about = self._crops.summary()
        counts, labels = about.pop("shelves"), self._labels()
        products = [
            self._products.describe(label) | {name: counts[label, name] for name in (*DIFFICULTIES, "rejected")}
            for label in (*labels, *([""] if about["shows"]["unlabelled"] else []))
        ]
        about |= {"name": self._dataset.root.resolve().name, "products": products}
        return about | {"reviewed": about["shows"]["reviewed"], "thresholds": self._decisions.thresholds()}

    def order(self, request: Request) -> dict[str, Any]:
        self._follow_other_programs()
        return {"ids": self._crops.order(request), "page": _PAGE, "revision": self._revision}

    def crops(self, request: Request) -> dict[str, Any]:
        return {"crops": [self._crops.describe(index) for index in request["ids"][:_PAGE]], "revision": self._revision}

    def track(self, request: Request) -> dict[str, Any]:
        return {"ids": self._crops.track(request["id"])}

    def picture(self, kind: str, key: str) -> bytes:
        """Always a JPEG of our own making, whatever the file holds. The `key` is a crop's id, or a product's label."""
        path = self._products.packshot(key) if kind == "packshot" else self._dataset.path(self._crops.samples[int(key)])
        return encode_image(shrink(read_image(path), _SIDES_PX[kind]))

    def change(self, request: Request) -> dict[str, Any]:
        """Any of `difficulty`, `label` and `rejected` for the crops `ids`, as one step. A product that is not known
        needs `new`. With `confirm`, each crop keeps its difficulty, and a suspect its label."""
        ids = request["ids"]
        change = {key: request[key] for key in ("difficulty", "label", "rejected") if key in request}
        if not ids or min(ids) < 0 or not (change or request.get("confirm")):
            raise ValueError("the page is out of date; reload it")
        if "label" in change:
            change["label"], is_known = label_for(str(change["label"]), self._labels())
            if not is_known and not request.get("new"):
                raise ValueError(f"{request['label']} is not a product yet; create it first")
        self._require_seen(ids, request)
        step = [self._decisions.about(self._crops.samples[index]) | (change or self._as_it_is(index)) for index in ids]
        return self._decide(step, request)

    def undo(self, request: Request) -> dict[str, Any]:
        self._require_last_step_seen(request)
        step = self._decisions.undo()
        if step:
            self._undone.append(step)
        return self._changed(step, request) | {"undone": step[-1] if step else None, "count": len(step)}

    def redo(self, request: Request) -> dict[str, Any]:
        self._require_last_step_seen(request)
        step = self._undone[-1] if self._undone else []
        if step:
            self._decisions.add(*step)
            self._undone.pop()
        return self._changed(step, request) | {"count": len(step)}

    def recalibrate(self, request: Request) -> dict[str, Any]:
        """With `preview`, only say what would change. `moves` counts the crops by their old and new difficulty."""
        before, thresholds = self._decisions.thresholds(), recalibrated(self._crops.grades)
        free = [item for item in self._crops.grades if not item.reviewed and not item.rejected]
        levels = np.searchsorted(thresholds, [item.blur_348 for item in free], side="right")
        moves = Counter((item.difficulty, DIFFICULTIES[level]) for item, level in zip(free, levels, strict=True))
        if not request.get("preview"):
            self._decide([{"thresholds": list(thresholds)}], request)
        listed = [{"from": old, "to": new, "crops": number} for (old, new), number in moves.items() if old != new]
        return {"thresholds": thresholds, "before": before, "moves": listed}

    def _labels(self) -> tuple[str, ...]:
        return merge_classes(self._products.labels, sorted({item.label for item in self._crops.grades if item.label}))

    def _as_it_is(self, index: int) -> dict[str, Any]:
        crop = self._crops.describe(index)
        return {key: crop[key] for key in ("difficulty", "label") if crop[key] and (key != "label" or crop["suspect"])}

    def _follow_other_programs(self) -> None:
        if self._decisions.refresh():
            self._undone.clear()
            self._note(self._crops.regrade(), None)

    def _require_seen(self, ids: Sequence[int], request: Request) -> None:
        self._follow_other_programs()
        if "tab" in request:
            changes = (self._changed_by.get(index, (0, None)) for index in ids)
            unseen = sum(revision > request["seen"] and tab != request["tab"] for revision, tab in changes)
            if unseen:
                raise Conflict(f"Not saved: another tab has changed {unseen:,} of these. Look again, and repeat it.")

    def _require_last_step_seen(self, request: Request) -> None:
        self._follow_other_programs()
        if "tab" in request and self._last_tab != request["tab"] and self._revision > request["seen"]:
            raise Conflict("Not done: the last change was made in another tab. Look again, and repeat it.")

    def _decide(self, step: Sequence[dict[str, Any]], request: Request) -> dict[str, Any]:
        self._decisions.add(*step)
        self._undone.clear()
        return self._changed(step, request)

    def _changed(self, step: Sequence[dict[str, Any]], request: Request) -> dict[str, Any]:
        ids = self._crops.update(step)
        if step:
            self._note(ids, request.get("tab"))
        return self.crops({"ids": ids}) | {"ids": ids}

    def _note(self, ids: Sequence[int], tab: object) -> None:
        self._revision, self._last_tab = self._revision + 1, tab
        self._changed_by |= dict.fromkeys(ids, (self._revision, tab))
