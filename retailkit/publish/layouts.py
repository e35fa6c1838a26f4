"""Where each consumer wants the images, and the files that it wants beside them."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from retailkit._core.fingerprint import digest
from retailkit._core.paths import folder_name, shown_name, stays_inside
from retailkit.data.classes import CLASSES, class_list
from retailkit.data.manifest import made_by
from retailkit.labels.convert import DATA_YAML, data_yaml
from retailkit.labels.formats import yolo
from retailkit.measure.takes import is_captured
from retailkit.project.details import ProductDetails
from retailkit.publish.contents import Contents, Item

CONSUMERS = ("huggingface", "ultralytics", "imagefolder")

_TEXT_COLUMNS = ("barcode", "category", "take", "camera", "difficulty", "origin", "level", "labelled_by")
_WHEN_UNKNOWN: dict[str, Any] = {**dict.fromkeys(_TEXT_COLUMNS, ""), "box": [-1, -1, -1, -1], "synthetic": False}
"""No value is null: Hugging Face infers each subset's column types by itself, and refuses them if they differ."""


class Layout:
    """`kind` is one of the `CONSUMERS`, or "detection" for a detection set in ultralytics' layout."""

    def __init__(self, contents: Contents, consumer: str) -> None:
        self.contents = contents
        self.kind = "detection" if contents.has_boxes else consumer
        self._ids = {name: index for index, name in enumerate(contents.classes)}
        self._class_folders = dict(zip(contents.classes, _in_sorted_order(contents.classes), strict=True))
        self._details = ProductDetails(contents.root, (item.sample for item in contents.items))
        self._level_in = cache(self._find_level)

    def subset_folder(self, subset: str) -> str:
        if self.kind == "detection":
            return f"images/{subset}"
        return "validation" if (self.kind, subset) == ("huggingface", "val") else subset

    def image_stem(self, item: Item) -> str:
        """Its path in the subset's folder, without a suffix. It is a hash, as a loader may read meaning into a name."""
        name = digest([item.sample.hash, item.sample.label])[:20]
        if self.kind == "huggingface":  # the Hub allows 10,000 files in a folder
            return f"{str(item.sample.hash)[:2]}/{name}"
        return name if self.kind == "detection" else f"{self._class_folders[str(item.sample.label)]}/{name}"

    def further_files(self) -> Iterator[tuple[str, bytes]]:
        contents = self.contents
        if self.kind == "huggingface":
            yield CLASSES, class_list(contents.classes)
        elif self.kind == "detection":
            for item in contents.items:
                label_file = yolo.write([item.boxes] if item.boxes else [], self._ids)
                yield f"labels/{item.subset}/{self.image_stem(item)}.txt", label_file
            subsets = {subset: self.subset_folder(subset) for subset in contents.counts}
            yield DATA_YAML, data_yaml(subsets, contents.classes, contents.notes)
        else:  # every subset needs every class's folder, and archives and git drop an empty one
            filled = {(item.subset, item.sample.label) for item in contents.items}
            for subset in contents.counts:
                empty = (folder for name, folder in self._class_folders.items() if (subset, name) not in filled)
                yield from ((f"{subset}/{folder}/.keep", b"") for folder in empty)
            yield CLASSES, class_list(self._class_folders.values())

    def metadata(self, item: Item, file_name: str) -> dict[str, Any]:
        """Its line in `metadata.jsonl`."""
        sample = self._details.added_to(item.sample)
        known = {key: getattr(sample, key) for key in ("barcode", "category", "take", "camera", "difficulty")}
        origin = (sample.origin or sample.file).replace("\\", "/")
        known["origin"] = origin if stays_inside(origin) and ":" not in origin else posixpath.basename(origin)
        known["box"] = sample.box and [round(value) for value in sample.box]
        known |= {"labelled_by": labelled_by(item), "synthetic": sample.is_synthetic, "level": self.level(item)}
        label = {"label": self._ids[sample.label], "product": shown_name(sample.label)} if sample.label else {}
        return {"file_name": file_name, **label, **{key: known[key] or value for key, value in _WHEN_UNKNOWN.items()}}

    def front_matter(self) -> dict[str, Any]:
        """For Hugging Face, the card declares one `ClassLabel` for all splits."""
        names = [shown_name(name) for name in self.contents.classes]
        names = names if len(set(names)) == len(names) else list(self.contents.classes)
        features = [
            {"name": "image", "dtype": "image"},
            {"name": "label", "dtype": {"class_label": {"names": {str(at): name for at, name in enumerate(names)}}}},
            *({"name": name, "dtype": "string"} for name in ("product", *_TEXT_COLUMNS)),
            {"name": "box", "sequence": "int64"},
            {"name": "synthetic", "dtype": "bool"},
        ]
        files = [{"split": split, "path": f"{split}/**"} for split in map(self.subset_folder, self.contents.counts)]
        config = {"config_name": "default", "data_files": files, "features": features}
        return {"task_categories": ["image-classification"], "configs": [config]}

    def level(self, item: Item) -> str:
        """The name of the dataset that synthesis wrote it to, if it did."""
        return self._level_in(posixpath.dirname(item.sample.file)) if item.sample.is_synthetic else ""

    def _find_level(self, folder: str) -> str:
        real = (self.contents.root / folder).resolve()
        return next((each.name for each in (real, *real.parents) if made_by(each)[0] == "synth"), "")


def labelled_by(item: Item) -> str:
    if item.boxes:
        return "detector" if item.boxes.model_labelled else "label file"
    if item.sample.review.label:
        return "review"
    return str(item.sample.fields.get("labelled_by") or ("capture" if is_captured(item.sample) else "folder"))


def _in_sorted_order(classes: Sequence[str]) -> list[str]:
    """torchvision and ultralytics number the classes by their sorted folders, so these start with their ids where the
    names would sort otherwise."""
    names = [folder_name(name) for name in classes]
    if names == sorted(names) and len({name.casefold() for name in names}) == len(names):
        return names
    return [f"{index:0{len(str(len(names) - 1))}}_{name}" for index, name in enumerate(names)]
