"""The products that the review page offers, with their packshots."""

from collections.abc import Sequence
from pathlib import Path

from retailkit._core.paths import clean_name, folder_name, name_key, shown_name
from retailkit._core.types import StrPath
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, as_catalogue
from retailkit.match.unmatched import catalogue_of
from retailkit.project.project import Project

_LONGEST_NAME = 60


class Products:
    """Those of the dataset, the catalogue and the project. With no `catalogue`, that which the dataset was matched
    against serves, or else the project's source photos."""

    def __init__(self, dataset: Dataset, catalogue: StrPath | None) -> None:
        project = Project.find(dataset.root)
        source = project.root / "source" if project and (project.root / "source").is_dir() else None
        found = catalogue or catalogue_of(dataset.root) or source
        packshots = as_catalogue(Dataset.open(found)) if found else Dataset(Path(), (), ())
        self._packshots = {name_key(str(s.label)): packshots.path(s) for s in reversed(packshots.samples)}
        listed = project.products() if project else ()
        self._barcodes = {name_key(product.label): product.barcode for product in listed}
        self.labels = merge_classes(dataset.classes, packshots.classes, project.classes() if project else ())

    def packshot(self, label: str) -> Path:
        """Raises KeyError where there is none."""
        return self._packshots[name_key(label)]

    def describe(self, label: str) -> dict[str, object]:
        has_packshot, barcode = name_key(label) in self._packshots, self._barcodes.get(name_key(label))
        return {"label": label, "name": shown_name(label), "barcode": barcode, "packshot": has_packshot}


def label_for(typed: str, known: Sequence[str]) -> tuple[str, bool]:
    """The label for a name, and whether it is `known`. Letter case does not make a new product."""
    name = folder_name(clean_name(typed)[:_LONGEST_NAME])
    by_key = {name_key(label).casefold(): label for label in known} | {name_key(label): label for label in known}
    keys = (name_key(typed), name_key(name), name_key(name).casefold())
    return next(((by_key[key], True) for key in keys if key in by_key), (name, False))
