"""The barcodes and categories that travel with labels, into manifests and models."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from retailkit._core.paths import name_key
from retailkit._core.types import StrPath
from retailkit.data.sample import PRODUCT_FIELDS, PackedFields, Sample
from retailkit.errors import FileError
from retailkit.project.products import Product
from retailkit.project.project import project_around


class ProductDetails:
    """From the `products.csv` of the project that a folder lies in, or else from the manifest lines of some samples."""

    def __init__(self, folder: StrPath, samples: Iterable[Sample] = ()) -> None:
        self._from_manifests: dict[str, dict[str, str]] = {}
        self._from_project: dict[str, dict[str, str]] = {}
        for sample in samples:
            details = _details(sample)
            if sample.label and details:
                self._from_manifests.setdefault(name_key(sample.label), details)
        with suppress(FileError):  # the job itself does not need the project's files
            project = project_around(Path(folder))
            self._from_project = {name_key(p.label): _details(p) for p in project.products()} if project else {}

    def of(self, label: str | None) -> dict[str, str]:
        key = name_key(label or "")
        return self._from_project.get(key, self._from_manifests.get(key, {}))

    def column(self, field: str, labels: Sequence[str], earlier: Sequence[str | None] = ()) -> tuple[str | None, ...]:
        """One detail of each label, or nothing where none has it. The `earlier` values serve for unknown products."""
        known = self._from_manifests | self._from_project
        pairs = itertools.zip_longest(map(name_key, labels), earlier)
        values = tuple(known[key].get(field) if key in known else old for key, old in pairs)
        return values if any(values) else ()

    def added_to(self, sample: Sample, label: str | None = None) -> Sample:
        """With the details of its label, or of the `label` that it is to have."""
        label = label or sample.label
        sample = sample.relabelled(label)
        known = self.of(label)
        if _details(sample) == known:
            return sample
        if name_key(label or "") in self._from_project:
            fields = {key: value for key, value in sample.fields.items() if key not in PRODUCT_FIELDS} | known
        else:
            fields = known | {**sample.fields}
        return replace(sample, fields=PackedFields(fields) if isinstance(sample.fields, PackedFields) else fields)


def _details(holder: Sample | Product) -> dict[str, str]:
    return {key: getattr(holder, key) for key in PRODUCT_FIELDS if getattr(holder, key)}
