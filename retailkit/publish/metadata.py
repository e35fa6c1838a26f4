"""The line of `metadata.jsonl` that goes with each image."""

import posixpath
from functools import lru_cache
from pathlib import Path
from typing import Any

from retailkit._core.paths import shown_name, stays_inside
from retailkit.data.manifest import made_by
from retailkit.measure.groups import is_captured
from retailkit.project.details import ProductDetails
from retailkit.publish.contents import Contents, Item

_MISSING: dict[str, Any] = {
    **dict.fromkeys(("barcode", "category", "take", "camera", "difficulty", "origin", "level", "labelled_by"), ""),
    "box": [-1, -1, -1, -1],
    "synthetic": False,
}
"""No value is null: Hugging Face infers each subset's column types by itself, and refuses them if they differ."""
COLUMN_TYPES = {
    **{key: {"dtype": "string"} for key in ("product", *_MISSING)},
    "box": {"sequence": "int64"},
    "synthetic": {"dtype": "bool"},
}
BY_A_MODEL = {"match": "catalogue matching", "track": "catalogue matching", "detector": "a detector"}
"""The values of `labelled_by` that mean model-labelled, with the kind of model."""


def labelled_by(item: Item) -> str:
    if item.boxes:
        return "detector" if item.boxes.model_labelled else "label file"
    if item.sample.review.label:
        return "review"
    return str(item.sample.fields.get("labelled_by") or ("capture" if is_captured(item.sample) else "folder"))


class Metadata:
    def __init__(self, contents: Contents) -> None:
        self._root, self._ids = contents.root, {name: index for index, name in enumerate(contents.classes)}
        self._details = ProductDetails(contents.root, (item.sample for item in contents.items))

    def line(self, item: Item, file_name: str) -> dict[str, Any]:
        sample = self._details.added_to(item.sample)
        known = {key: getattr(sample, key) for key in ("barcode", "category", "take", "camera", "difficulty")}
        origin = (sample.origin or sample.file).replace("\\", "/")
        known["origin"] = origin if stays_inside(origin) and ":" not in origin else posixpath.basename(origin)
        known["box"] = sample.box and [round(value) for value in sample.box]
        known |= {"labelled_by": labelled_by(item), "synthetic": item.sample.is_synthetic, "level": self.level(item)}
        label = {"label": self._ids[sample.label], "product": shown_name(sample.label)} if sample.label else {}
        return {"file_name": file_name, **label, **{key: known[key] or missing for key, missing in _MISSING.items()}}

    def level(self, item: Item) -> str:
        """The name of the dataset that synthesis wrote it to."""
        folder = posixpath.dirname(item.sample.file)
        return _level_around(self._root / folder) if item.sample.is_synthetic else ""


@lru_cache(1024)
def _level_around(folder: Path) -> str:
    real = folder.resolve()
    return next((each.name for each in (real, *real.parents) if made_by(each)[0] == "synth"), "")
