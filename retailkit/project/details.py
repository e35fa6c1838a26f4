"""The barcodes and categories that travel with labels, into manifests and models."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from retailkit.data.sample import PRODUCT_FIELDS, PackedFields, Sample
from retailkit.errors import FileError
from retailkit.files import StrPath
from retailkit.project.defaults import project_around, project_root_around
from retailkit.project.products import PRODUCTS_FILE
from retailkit.store.paths import name_key


class ProductDetails:
    """From the `products.csv` of the project that a folder lies in, or else from the manifest lines of some samples."""

    def __init__(self, folder: StrPath, samples: Iterable[Sample] = ()) -> None:
        self._from_manifests: dict[str, dict[str, str]] = {}
        self._from_project: dict[str, dict[str, str]] = {}
        for sample in samples:
            if sample.label and (found := {key: value for key in PRODUCT_FIELDS if (value := getattr(sample, key))}):
                self._from_manifests.setdefault(name_key(sample.label), found)
        with suppress(FileError):  # the job itself does not need the project's files
            for product in project.products() if (project := project_around(Path(folder))) else ():
                if found := {key: value for key in PRODUCT_FIELDS if (value := getattr(product, key))}:
                    self._from_project[name_key(product.label)] = found

    def of(self, label: str | None) -> dict[str, str]:
        key = name_key(label or "")
        return self._from_manifests.get(key, {}) | self._from_project.get(key, {})

    def added_to(self, sample: Sample, label: str | None = None) -> Sample:
        """With the details of its label, or of the `label` that it is to have."""
        label = label or sample.label
        sample = sample.relabelled(label)
        if not (known := self.of(label)):
            return sample
        fields = {**sample.fields, **known} if name_key(str(label)) in self._from_project else known | {**sample.fields}
        return replace(sample, fields=PackedFields(fields) if isinstance(sample.fields, PackedFields) else fields)


def details_paths(folder: StrPath) -> list[Path]:
    """The files on which a folder's `ProductDetails` depend, besides its own."""
    return [root / PRODUCTS_FILE] if (root := project_root_around(Path(folder))) else []
