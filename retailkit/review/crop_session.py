"""What the page that corrects crops asks, and its decisions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import StageInput
from retailkit.data.sample import DIFFICULTIES
from retailkit.measure.grade import recalibrated
from retailkit.review.crops import Crops
from retailkit.review.products import Products, requested_label
from retailkit.review.session import Conflict, Request, Session, Step

_PAGE = 60  # crops in one answer, which fill a screen


class CropSession(Session):
    routes = (*Session.routes, "summary", "order", "crops", "track", "change", "recalibrate")

    def __init__(self, dataset: StageInput, crops: Crops, products: Products) -> None:
        super().__init__(dataset)
        self._crops, self._products = crops, products
        self._changed_by: dict[int, tuple[int, object]] = {}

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
        return {"ids": self._crops.order(request), "page": _PAGE, "revision": self._revision}

    def crops(self, request: Request) -> dict[str, Any]:
        return {"crops": [self._crops.describe(index) for index in request["ids"][:_PAGE]], "revision": self._revision}

    def track(self, request: Request) -> dict[str, Any]:
        return {"ids": self._crops.track(request["id"])}

    def change(self, request: Request) -> dict[str, Any]:
        """Any of `difficulty`, `label` and `rejected` for the crops `ids`, as one step. A product that is not known
        needs `new`. With `confirm`, each crop keeps its difficulty, and a suspect its label."""
        ids = request["ids"]
        change = {key: request[key] for key in ("difficulty", "label", "rejected") if key in request}
        if not ids or min(ids) < 0 or not (change or request.get("confirm")):
            raise ValueError("the page is out of date; reload it")
        if "label" in change:
            change["label"] = requested_label(request, self._labels())
        self._require_seen(ids, request)
        step = [self._decisions.about(self._crops.samples[index]) | (change or self._as_it_is(index)) for index in ids]
        return self._decide(step, request)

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
        in_use = sorted({item.label for item in self._crops.grades if item.label})
        return merge_classes(self._dataset.classes, self._products.listed, in_use)

    def _as_it_is(self, index: int) -> dict[str, Any]:
        crop = self._crops.describe(index)
        return {key: crop[key] for key in ("difficulty", "label") if crop[key] and (key != "label" or crop["suspect"])}

    def _require_seen(self, ids: Sequence[int], request: Request) -> None:
        if "tab" in request:
            changes = (self._changed_by.get(index, (0, None)) for index in ids)
            unseen = sum(revision > request["seen"] and tab != request["tab"] for revision, tab in changes)
            if unseen:
                raise Conflict(f"Not saved: another tab has changed {unseen:,} of these. Look again, and repeat it.")

    def _update(self, step: Step | None) -> dict[str, Any]:
        ids = self._crops.regrade() if step is None else self._crops.update(step)
        self._changed_by |= dict.fromkeys(ids, (self._revision, self._last_tab))
        return self.crops({"ids": ids}) | {"ids": ids}
