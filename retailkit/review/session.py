"""The crops under review, and what the page asks about them."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset
from retailkit.data.decisions import DIFFICULTIES, Decisions
from retailkit.imaging.images import encode_image, shrink
from retailkit.measure.grade import Grade, grade, recalibrated
from retailkit.measure.measurements import Measurements
from retailkit.store.paths import clean_name, folder_name, name_key

_PAGE = 60
_IMAGE_PX = 640
_SURE = 0.95


class Session:
    """A crop's `id` is its place in the survey. Methods raise ValueError or LookupError for a request that makes no
    sense."""

    def __init__(self, dataset: Dataset, measured: Measurements) -> None:
        self._dataset, self._measured, self._decisions = dataset, measured, Decisions(dataset.root)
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
            "thresholds": self._thresholds(),
        }

    def order(self, label: str | None, shelf: str) -> dict[str, Any]:
        """The ids of one product (None: all) and one difficulty, or "all" or "rejected". Unreviewed crops come first:
        those with a doubtful label from matching, then the nearest to a threshold of blur."""
        low, high = (math.log(value + 1) for value in self._thresholds())

        def doubt(index: int) -> tuple[bool, float, float]:
            blur = math.log(self._grades[index].blur_348 + 1)
            sureness = min(self._match_confidence(index) or 1, _SURE)
            return self._grades[index].reviewed, sureness, min(abs(blur - low), abs(blur - high))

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
        self._decisions.add({"hash": sample.hash, "file": sample.file, **change})
        return self._changed(sample.hash)

    def undo(self) -> dict[str, Any]:
        undone = self._decisions.undo()
        if undone and "thresholds" in undone:
            self._grades = grade(self._measured, self._decisions)
        return {**self._changed(undone.get("hash") if undone else None), "undone": undone}

    def recalibrate(self) -> dict[str, Any]:
        self._decisions.add({"thresholds": list(recalibrated(self._grades))})
        self._grades = grade(self._measured, self._decisions)
        return {"thresholds": self._thresholds()}

    def _match_confidence(self, index: int) -> float | None:
        """None unless the crop's label is from matching, and nobody has changed it."""
        sample = self._measured.samples[index]
        confidence = sample.fields.get("confidence") if sample.fields.get("labelled_by") else None
        stands = "label" not in self._decisions.of(sample.hash)
        return confidence if stands and isinstance(confidence, int | float) else None

    def _thresholds(self) -> tuple[float, float]:
        return self._decisions.thresholds()

    def _changed(self, digest: str | None) -> dict[str, Any]:
        """Bring one crop's grade, and that of any identical file, up to date without grading all again."""
        said, thresholds = self._decisions.of(digest), self._thresholds()
        for index in self._ids.get(digest, ()):
            item = self._grades[index]
            self._grades[index] = replace(
                item,
                label=said.get("label", self._measured.samples[index].label),
                difficulty=said.get("difficulty", DIFFICULTIES[sum(item.blur_348 >= value for value in thresholds)]),
                reviewed="difficulty" in said,
                rejected=said.get("rejected", False),
            )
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
