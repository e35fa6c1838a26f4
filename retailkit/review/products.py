"""The products that review offers, with their packshots."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from retailkit._core.paths import clean_name, folder_name, name_key, shown_name
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.lineage import lineage
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.data.opening import as_catalogue, open_input
from retailkit.match.unmatched import match_folders
from retailkit.project.project import Project

_LONGEST_NAME = 60  # characters of a new product's name, which becomes a folder's


class Products:
    """Those `listed` in the catalogue and the project. With no `catalogue`, that which the dataset was labelled from
    serves, or else the project's source photos."""

    def __init__(self, dataset: Dataset, catalogue: DatasetLike | None) -> None:
        project = Project.find(dataset.root)
        source = project.root / "source" if project and (project.root / "source").is_dir() else None
        found = (_catalogue_of(dataset.root) or source) if catalogue is None else catalogue
        packshots = Dataset(Path(), (), ()) if found is None else as_catalogue(open_input(found, required=False))
        self._packshots = {name_key(str(s.label)): packshots.path(s) for s in reversed(packshots.samples)}
        listed = project.products() if project else ()
        self._barcodes = {name_key(product.label): product.barcode for product in listed}
        self.listed = merge_classes(packshots.classes, project.classes() if project else ())

    def packshot(self, label: str) -> Path:
        """Raises KeyError where there is none."""
        return self._packshots[name_key(label)]

    def describe(self, label: str) -> dict[str, object]:
        has_packshot, barcode = name_key(label) in self._packshots, self._barcodes.get(name_key(label))
        return {"label": label, "name": shown_name(label), "barcode": barcode, "packshot": has_packshot}


def requested_label(request: dict[str, Any], known: Sequence[str]) -> str:
    """The label that a request names. One that is not `known` needs `new`; letter case and hyphens do not make one."""
    typed = str(request["label"])
    name = folder_name(clean_name(typed)[:_LONGEST_NAME])
    by_key = {_loose_key(label): label for label in known} | {name_key(label): label for label in known}
    for key in name_key(typed), name_key(name), _loose_key(name):
        if key in by_key:
            return by_key[key]
    if not request.get("new"):
        raise ValueError(f"{typed} is not a product yet; create it first")
    return name


def _loose_key(name: str) -> str:
    return re.sub(r"[-_\s]+", " ", name_key(name).casefold())


def _catalogue_of(folder: Path) -> Path | None:
    """The packshots from which `match` or `label` named the images of a folder, or those that it was split from."""
    pair = match_folders(folder)
    for dataset in lineage(pair[0] if pair else folder):
        named = read_header(dataset / MANIFEST).get("catalogue") if (dataset / MANIFEST).is_file() else None
        if isinstance(named, str) and (dataset / named).exists():
            return dataset / named
    return None
