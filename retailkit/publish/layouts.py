"""Where each consumer wants the images, and the files that it wants beside them."""

from collections.abc import Iterator, Sequence
from typing import Any

from retailkit._core.paths import folder_name, shown_name
from retailkit.data.classes import CLASSES, class_list
from retailkit.data.subsets import Subset
from retailkit.labels.data_yaml import DATA_YAML, data_yaml
from retailkit.labels.formats import yolo
from retailkit.publish.contents import Contents, Item
from retailkit.publish.metadata import COLUMN_TYPES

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
