"""The crops under review, and what the page asks about them."""

import math
from collections import Counter
from typing import Any

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset
from retailkit.data.decisions import Decisions
from retailkit.data.sample import DIFFICULTIES
from retailkit.imaging.images import encode_image, shrink
from retailkit.measure.grade import Grade, grade, graded, recalibrated
from retailkit.measure.measurements import Measurements
from retailkit.store.paths import clean_name, folder_name, name_key

_PAGE = 60
_IMAGE_PX = 640
_CONFIDENT = 0.95


class Session:
    """A crop's `id` is its index in the measurements. A senseless request raises ValueError or LookupError."""

    def __init__(self, dataset: Dataset, measured: Measurements, decisions: Decisions) -> None:
        self._dataset, self._measured, self._decisions = dataset, measured, decisions
        self._ids: dict[str | None, list[int]] = {}
        for index, sample in enumerate(measured.samples):
            self._ids.setdefault(sample.hash, []).append(index)
        self._grades = grade(measured, self._decisions)

    def summary(self) -> dict[str, Any]:
        counts = Counter((item.label or "", _shelf(item)) for item in self._grades)
        labels = merge_classes(self._dataset.classes, sorted({label for label, _ in counts}))
        products = [
            {"label": label, **{name: counts[label, name] for name in (*DIFFICULTIES, "rejected")}} for label in labels
        ]
        reviewed = sum(item.reviewed or item.rejected for item in self._grades)
        return {
            "name": self._dataset.root.resolve().name,
            "products": products,
            "reviewed": reviewed,
            "thresholds": self._decisions.thresholds(),
        }

    def order(self, label: str | None, shelf: str) -> dict[str, Any]:
        """The ids of one product (None: all) and one difficulty, or "all" or "rejected". Unreviewed crops come first:
        those with a doubtful label from matching, then the nearest to a threshold of blur."""
        low, high = (math.log(value + 1) for value in self._decisions.thresholds())

        def doubt(index: int) -> tuple[bool, float, float]:
            blur = math.log(self._grades[index].blur_348 + 1)
            confidence = min(self._match_confidence(index) or 1, _CONFIDENT)
            return self._grades[index].reviewed, confidence, min(abs(blur - low), abs(blur - high))

        shelves = DIFFICULTIES if shelf == "all" else (shelf,)
        ids = (
            i for i, item in enumerate(self._grades) if label in (None, item.label or "") and _shelf(item) in shelves
        )
        return {"ids": sorted(ids, key=doubt), "page": _PAGE}

    def crops(self, ids: list[int]) -> dict[str, Any]:
        return {"crops": [self._crop(index) for index in ids[:_PAGE]]}

    def image(self, index: int) -> bytes:
        """Always a JPEG of our own making, whatever the file holds."""
        return encode_image(shrink(self._dataset.read(self._measured.samples[index]), _IMAGE_PX))

    def decide(self, request: dict[str, Any]) -> dict[str, Any]:
        index = request["id"]
        change: dict[str, Any] = {key: request[key] for key in ("difficulty", "label", "rejected") if key in request}
        sample = self._measured.samples[index]
        if not change or index < 0 or request.get("hash") != sample.hash:
            raise ValueError("the page is out of date; reload it")
        if "label" in change:
            name = folder_name(clean_name(str(change["label"]))[:60])
            known = (
                other for other in self._dataset.classes if name_key(other) in (name_key(str(change["label"])), name)
            )
            change["label"] = next(known, name)
        self._decisions.decide(sample, **change)
        return self._changed(sample.hash)

    def undo(self) -> dict[str, Any]:
        undone = self._decisions.undo()
        if undone and undone.get("hash") not in self._ids:  # the thresholds, or an image whose metadata has changed
            self._grades = grade(self._measured, self._decisions)
        return {**self._changed(undone.get("hash") if undone else None), "undone": undone}

    def recalibrate(self) -> dict[str, Any]:
        self._decisions.add({"thresholds": list(recalibrated(self._grades))})
        self._grades = grade(self._measured, self._decisions)
        return {"thresholds": self._decisions.thresholds()}

    def _match_confidence(self, index: int) -> float | None:
        """None unless the crop's label is from matching, and nobody has changed it."""
        sample = self._measured.samples[index]
        from_matching = sample.fields.get("labelled_by") in ("match", "track") and not self._decisions.of(sample).label
        return sample.confidence if from_matching else None

    def _changed(self, digest: str | None) -> dict[str, Any]:
        """Bring one crop's grade, and that of any identical file, up to date without grading all again."""
        for index in self._ids.get(digest, ()):
            sample, old = self._measured.samples[index], self._grades[index]
            self._grades[index] = graded(sample, self._decisions.of(sample), old.blur_px, old.blur_348, old.estimated)
        return self.crops(self._ids.get(digest, []))

    def _crop(self, index: int) -> dict[str, Any]:
        item = self._grades[index]
        shown = {key: getattr(item, key) for key in ("file", "label", "blur_348", "difficulty", "reviewed", "rejected")}
        return {
            "id": index,
            "hash": self._measured.samples[index].hash,
            "match": self._match_confidence(index),
            **shown,
        }


def _shelf(item: Grade) -> str:
    return "rejected" if item.rejected else item.difficulty
