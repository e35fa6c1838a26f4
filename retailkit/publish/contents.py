"""What is to be published: the images, their subsets and labels, and what the audit found among them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from retailkit._core.paths import name_key, relative_path
from retailkit._core.types import Progress
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, as_catalogue, dataset_notes, open_input
from retailkit.data.layouts import SPLIT_FILE, manifest_fields
from retailkit.data.sample import Sample
from retailkit.data.subsets import Subset
from retailkit.detect.faces import FaceDetector
from retailkit.errors import FileError, Problem, count, first_few
from retailkit.labels.boxes import LabelledImage
from retailkit.labels.convert import choose_subsets
from retailkit.labels.reading import as_labels, read_labels
from retailkit.measure.measurements import measure_images
from retailkit.privacy.faces import Faces, Picture, find_faces
from retailkit.split.audit import cut_take_notes, find_leaks, is_split, open_split


class Item(NamedTuple):
    """The sample's file starts at the `Contents.root`. An image of a detection set has `boxes`, and no label."""

    sample: Sample
    subset: Subset
    boxes: LabelledImage | None = None
    is_included: bool = False


@dataclass
class Contents:
    """`leaks` counts those that remain in the subsets, and `barred` the included images that were left out.
    `cut_takes` tells of takes that lie in several subsets. `faces` is None where all are to be kept."""

    root: Path
    items: list[Item]
    classes: tuple[str, ...]
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    leaks: int = 0
    barred: int = 0
    cut_takes: list[str] = field(default_factory=list)
    faces: Faces | None = None

    @property
    def has_boxes(self) -> bool:
        return self.items[0].boxes is not None

    @property
    def subsets(self) -> list[Subset]:
        used, order = {item.subset for item in self.items}, list[Subset](["train", "val", "test"])
        return [subset for subset in order if subset in used]

    def include(self, folder: Path) -> None:
        """Add the images of a level, or of the clean photos, to the training set."""
        dataset = as_catalogue(open_input(folder))
        self.classes = merge_classes(self.classes, dataset.classes)
        prefix, spelling = relative_path(dataset.root, self.root), {name_key(name): name for name in self.classes}
        for sample in dataset:
            sample = replace(sample, file=f"{prefix}/{sample.file}", label=spelling[name_key(str(sample.label))])
            self.items.append(Item(sample, "train", is_included=True))

    def audit(self, workers: int | None, progress: Progress | None) -> None:
        """Leave out what cannot be read, and included images that show a held-out view. Other leaks are problems."""
        subsets: dict[str, list[Subset]] = {}
        for item in self.items:
            subsets.setdefault(item.sample.file, []).append(item.subset)
        dataset = Dataset(self.root, tuple({item.sample.file: item.sample for item in self.items}.values()), ())
        measured = measure_images(dataset, workers=workers, progress=progress, blur=False)
        included = {item.sample.file for item in self.items if item.is_included}
        leaks = find_leaks(measured, subsets) if is_split(subsets) else []
        barred = [leak.file for leak in leaks if leak.file in included]
        self.leaks, self.barred = len(leaks) - len(barred), len(barred)
        self.problems += [*measured.problems, *(leak.problem() for leak in leaks if leak.file not in included)]
        self.cut_takes = cut_take_notes(measured.samples, subsets)
        self.notes += self.cut_takes
        if barred:
            self.notes.append(f"included images that show a held-out view are left out: {first_few(barred)}")
        hashes = {sample.file: sample.hash for sample in measured.samples}
        usable = hashes.keys() - barred
        items = (
            i._replace(sample=replace(i.sample, hash=hashes[i.sample.file]))
            for i in self.items
            if i.sample.file in usable
        )
        self.items = list({(item.subset, item.sample.label, item.sample.hash): item for item in items}.values())
        if not self.items:
            raise FileError(self.root, f"holds no image that can be read; for example, {self.problems[0]}")

    def look_for_faces(
        self, detector: FaceDetector, catalogues: Sequence[Path], workers: int | None, progress: Progress | None
    ) -> None:
        """After the audit, which gives every image its hash."""
        pictures = [
            Picture(self.root / item.sample.file, item.sample, item.boxes.boxes if item.boxes else ())
            for item in self.items
        ]
        self.faces = find_faces(self.root, pictures, catalogues, detector, workers, progress)
        self.notes += self.faces.notes()


def classified_contents(folder: Path) -> Contents:
    """A folder that is no split is one training set."""
    dataset = open_input(folder)
    subsets = open_split(folder)[1] if folder.is_dir() else {}
    subsets = subsets or {sample.file: ["train"] for sample in dataset}
    items = [Item(sample, subset) for sample in dataset if sample.label for subset in subsets.get(sample.file, ())]
    if not items:
        remedy = "put each product's images in a folder of its own; a detection set needs `to='ultralytics'`"
        raise FileError(folder, f"has no labelled image; {remedy}")
    notes = dataset_notes(dataset)
    if left_out := [sample.file for sample in dataset if not (sample.label and subsets.get(sample.file))]:
        notes.append(f"{count(len(left_out), 'image')} with no label or subset left out: {first_few(left_out)}")
    if not is_split(subsets):
        notes.append(
            "this is not a split, so nothing is set aside to validate and test on; `retailkit split` does that"
        )
    return Contents(dataset.root.resolve(), items, dataset.classes, notes)


def detection_contents(folder: Path) -> Contents | None:
    """None for a folder with no label files."""
    labels = None
    with suppress(FileError):
        labels = None if (folder / SPLIT_FILE).is_file() else read_labels(folder)
    if labels is None or not (labels.formats or any(problem.line for problem in labels.problems)):
        return None
    labels = as_labels(labels)
    sound, fields = {image.file: image for image in labels.images if image.sound}, manifest_fields(folder)
    notes = list(labels.notes)
    items = [
        Item(Sample(file, fields=fields.get(file, {})), subset, sound[file])
        for subset, files in choose_subsets(labels, sound, notes).items()
        for file in files
    ]
    if not items:
        raise FileError(folder, "has no image whose labels are valid; `retailkit labels check` says why")
    return Contents(folder.resolve(), items, labels.classes, notes, list(labels.problems))


def gather(folder: Path, may_have_boxes: bool, included: Sequence[Path]) -> Contents:
    contents = (detection_contents(folder) if may_have_boxes else None) or classified_contents(folder)
    if included and contents.has_boxes:
        raise FileError(folder, "is a detection set, and `include` adds images with no boxes; leave it out")
    for each in included:
        contents.include(each)
    return contents
