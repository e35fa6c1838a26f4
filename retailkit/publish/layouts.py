"""Where each consumer wants the images, and the files that it wants beside them."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from retailkit._core.paths import folder_name, shown_name, stays_inside
from retailkit.data.classes import CLASSES, class_list
from retailkit.data.manifest import made_by
from retailkit.data.subsets import Subset
from retailkit.labels.convert import DATA_YAML, data_yaml
from retailkit.labels.formats import yolo
from retailkit.measure.takes import is_captured
from retailkit.project.details import ProductDetails
from retailkit.publish.contents import Contents, Item

Files = Iterator[tuple[str, bytes]]


class Layout:
    """An image goes to `<subset_folder>/<inner_folder>/`, named by its hash: a loader may read meaning into a name."""

    loading: str
    """Python that loads the dataset from inside its folder, for the card."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    def subset_folder(self, subset: Subset) -> str:
        return subset

    def inner_folder(self, item: Item) -> str:
        """With a final slash, or empty."""
        return ""

    def beside_image(self, item: Item, stem: str) -> Files:
        yield from ()

    def further_files(self) -> Files:
        yield CLASSES, class_list(self.contents.classes)

    def front_matter(self) -> dict[str, Any]:
        return {}


class ImageFolder(Layout):
    """torchvision and ultralytics number the classes by their sorted folders. So every subset has every class's folder,
    and the folders start with their ids where the names would sort otherwise."""

    loading = 'from torchvision.datasets import ImageFolder\n\ntrain = ImageFolder("train", allow_empty=True)'

    def __init__(self, contents: Contents) -> None:
        super().__init__(contents)
        self._folders = dict(zip(contents.classes, _in_sorted_order(contents.classes), strict=True))

    def inner_folder(self, item: Item) -> str:
        return f"{self._folders[str(item.sample.label)]}/"

    def further_files(self) -> Files:
        filled = {(item.subset, item.sample.label) for item in self.contents.items}
        for subset in self.contents.subsets:  # archives and git drop an empty folder
            yield from (
                (f"{subset}/{own}/.keep", b"") for name, own in self._folders.items() if (subset, name) not in filled
            )
        yield CLASSES, class_list(self._folders.values())


def _in_sorted_order(classes: Sequence[str]) -> list[str]:
    names = [folder_name(name) for name in classes]
    if names == sorted(names) and len({name.casefold() for name in names}) == len(names):
        return names
    return [f"{index:0{len(str(len(names) - 1))}}_{name}" for index, name in enumerate(names)]


class UltralyticsClassification(ImageFolder):
    loading = 'from ultralytics import YOLO\n\nYOLO("yolo11n-cls.pt").train(data=".")'


class UltralyticsDetection(Layout):
    loading = f'from ultralytics import YOLO\n\nYOLO("yolov5nu.pt").train(data="{DATA_YAML}")'

    def __init__(self, contents: Contents) -> None:
        super().__init__(contents)
        self._ids = {name: index for index, name in enumerate(contents.classes)}

    def subset_folder(self, subset: Subset) -> str:
        return f"images/{subset}"

    def beside_image(self, item: Item, stem: str) -> Files:
        yield f"labels/{item.subset}/{stem}.txt", yolo.write(list(filter(None, [item.boxes])), self._ids)

    def further_files(self) -> Files:
        subsets: dict[str, str] = {subset: self.subset_folder(subset) for subset in self.contents.subsets}
        yield DATA_YAML, data_yaml(subsets, self.contents.classes, self.contents.notes)


class HuggingFace(Layout):
    """The card's front matter declares one `ClassLabel` for all splits. The Hub allows 10,000 files in a folder."""

    loading = 'from datasets import load_dataset\n\ndataset = load_dataset(".")'

    def subset_folder(self, subset: Subset) -> str:
        return "validation" if subset == "val" else subset

    def inner_folder(self, item: Item) -> str:
        return f"{str(item.sample.hash)[:2]}/"

    def front_matter(self) -> dict[str, Any]:
        names = [shown_name(name) for name in self.contents.classes]
        names = names if len(set(names)) == len(names) else list(self.contents.classes)
        features = [
            {"name": "image", "dtype": "image"},
            {"name": "label", "dtype": {"class_label": {"names": {str(at): name for at, name in enumerate(names)}}}},
            *({"name": name, **kind} for name, kind in COLUMN_TYPES.items()),
        ]
        files = [{"split": split, "path": f"{split}/**"} for split in map(self.subset_folder, self.contents.subsets)]
        return {
            "task_categories": ["image-classification"],
            "configs": [{"config_name": "default", "data_files": files, "features": features}],
        }


LAYOUTS: dict[str, type[Layout]] = {
    "huggingface": HuggingFace,
    "ultralytics": UltralyticsClassification,
    "imagefolder": ImageFolder,
}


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
