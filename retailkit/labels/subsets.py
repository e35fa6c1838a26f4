"""Chooses the frames to train and to validate on, for the jobs that take labels which nobody has split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from retailkit._core.messages import logger
from retailkit.data.dataset import Dataset
from retailkit.data.layouts import manifest_fields
from retailkit.data.manifest import made_by
from retailkit.data.sample import Sample
from retailkit.data.subsets import Subset, subsets_by_folder
from retailkit.errors import count, first_few
from retailkit.labels.boxes import LabelledImage, LabelSet
from retailkit.labels.overlap import MIN_PACKS, FrameSearch
from retailkit.measure.measurements import measure_images
from retailkit.measure.takes import DisjointSets, choose_validation, group_by_take, thumbnails_in

_VAL_SHARE = 0.2  # of the frames with boxes, where no folder is named for validation


def choose_subsets(
    labels: LabelSet,
    images: Mapping[str, LabelledImage],
    notes: list[str],
    val_share: float = _VAL_SHARE,
    seed: int = 0,
) -> dict[Subset, list[str]]:
    """Of images by their files in `labels`. Folders named for subsets are kept to. Else whole takes validate, and
    frames that show the same packs stay on one side."""
    files = [file for file, image in images.items() if image.found]
    named = subsets_by_folder(files, {PurePosixPath(file).parent.name for file in files})
    subsets: dict[Subset, list[str]] = {"train": [], "val": [], "test": []}
    for file in files:
        subsets[named.get(file, "train")].append(file)
    has_boxes = {file: bool(images[file].boxes) for file in subsets["train"]}
    if not subsets["val"] and sum(has_boxes.values()) > 1:
        fields = manifest_fields(labels.root)
        views = _SharedViews(labels, [file for file in has_boxes if len(images[file].boxes) >= MIN_PACKS], fields)
        takes = views.joined(group_by_take(subsets["train"], fields, thumbnails_in(labels.root)))
        subsets["train"], subsets["val"], warning = choose_validation(takes, has_boxes, val_share, seed)
        notes += [warning] if warning else []
        leaking = views.leaking(subsets["train"], subsets["val"])
        kept = [file for file in subsets["train"] if file not in leaking]
        if leaking and any(map(has_boxes.get, kept)):  # else all show the same packs, of which the warning tells
            subsets["train"] = kept
            notes.append(f"frames that would leak into the validation set are not trained on: {first_few(leaking)}")
    return {subset: files for subset, files in subsets.items() if files}


class _SharedViews:
    """Searches the `crowded` frames as `split` does. Synthetic ones share no view, so they are not searched."""

    def __init__(self, labels: LabelSet, crowded: Sequence[str], fields: Mapping[str, Mapping[str, Any]]) -> None:
        samples = [Sample(file, fields=fields.get(file, {})) for file in crowded]
        real = [] if made_by(labels.root)[0] == "listed boxes" else [each for each in samples if not each.is_synthetic]
        if real:
            logger.info(f"Looking for views that overlap among {count(len(real), 'frame')}")
        measured = measure_images(Dataset(labels.root, tuple(real), ()), blur=False)
        self._search = FrameSearch(measured, labels)
        self._files = [sample.file for sample in measured.samples]

    def joined(self, takes: Sequence[Sequence[str]]) -> list[list[str]]:
        """Takes that show the same packs become one."""
        numbers = {file: number for number, take in enumerate(takes) for file in take}
        sets, frames = DisjointSets(len(takes)), set(range(len(self._files)))
        for first, second in self._search.all_overlaps(frames, frames):
            sets.join(numbers[self._files[first]], numbers[self._files[second]])
        groups = defaultdict[int, list[str]](list)
        for number, take in enumerate(takes):
            groups[sets.of(number)] += take
        return list(groups.values())

    def leaking(self, train: Sequence[str], val: Sequence[str]) -> list[str]:
        """The training frames that show what a validation frame shows."""
        indices = {file: index for index, file in enumerate(self._files)}
        queries, among = ([indices[file] for file in files if file in indices] for files in (train, val))
        return sorted({self._files[query] for query, *_ in self._search.pairs(queries, among, lambda *_: False)})
