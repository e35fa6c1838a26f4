"""A folder of images, seen as labelled samples."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, overload

import PIL.Image
import PIL.ImageShow

from retailkit._core.fingerprint import file_hashes
from retailkit._core.messages import logger
from retailkit._core.paths import clean_name, folder_name, name_key
from retailkit._core.types import Image, StrPath
from retailkit.data.classes import case_twin_notes, merge_classes
from retailkit.data.decisions import Decisions
from retailkit.data.layouts import SPLIT_FILE, read_samples
from retailkit.data.sample import NO_DECISION, Difficulty, Sample
from retailkit.data.unfinished import require_finished
from retailkit.errors import FileError, Problem, RetailkitError, count, first_few
from retailkit.imaging.images import IMAGE_SUFFIXES, read_image
from retailkit.imaging.pages import embedded_image, render
from retailkit.imaging.sheets import dataset_sheet, evenly_spaced, save_sheet

_THUMBNAILS = 24
_THUMBNAIL_PX = 96


@dataclass(frozen=True, repr=False)
class Dataset:
    """The images in a folder, as a sequence of `Sample`s in order of their files. A notebook shows it as thumbnails.

    Every stage takes a dataset, or a part of one, in place of a folder.

    Attributes:
        root: The folder at which the samples' paths start.
        samples: The images that were not rejected in review, with their corrected labels.
        classes: The names in id order: those of `classes.txt`, then any other class folders by name.
        rejected: The images that were rejected in review.
        lapsed: The review decisions whose images have been changed or removed since.
        notes: What had to be interpreted, such as folders that are no products.
        opened_from: The folder, list or table that was opened.
    """

    root: Path
    samples: tuple[Sample, ...]
    classes: tuple[str, ...]
    rejected: tuple[Sample, ...] = ()
    lapsed: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    opened_from: Path | None = field(default=None, compare=False)

    @classmethod
    def open(cls, folder: StrPath, *, reviewed: bool = True) -> "Dataset":
        """Open `<class>/<image>` folders, a flat folder of unlabelled images, or a folder of datasets.

        A subfolder is a dataset of its own where it has a manifest or a class list, or holds only folders
        that are not views of one product, as `cola/front/` is. With a `classes.txt` or manifest at the top, every
        subfolder is a class, however deep.

        Args:
            folder: The folder, a text file of `path label` lines, or a CSV table of images and labels.
            reviewed: Whether to apply the review decisions. If not, the samples are the files as they lie.

        Returns:
            The dataset, which may be empty.

        Raises:
            RetailkitError: The folder is not there, or its manifest, class list or review log cannot be read.

        Examples:
            >>> photos = Dataset.open("photos")
            >>> photos.classes
            ('cola', 'milk', 'tea')
            >>> len(photos.filter(label="milk"))
            4
            >>> photos.read(photos[0]).dtype
            dtype('uint8')
        """
        dataset = _read(Path(folder), packed=False)
        if reviewed:
            decisions = _find_decisions(dataset, None)
            dataset = _as_input(dataset, decisions).reviewed() if decisions else dataset
        grades = _Grades(Path(folder).absolute())
        samples = tuple(Sample(s.file, s.label, s.hash, s.fields, s.review, grades.of) for s in dataset)
        return Dataset(
            dataset.root, samples, dataset.classes, dataset.rejected, dataset.lapsed, dataset.notes, Path(folder)
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Sample | Self:
        return replace(self, samples=self.samples[index]) if isinstance(index, slice) else self.samples[index]

    def __repr__(self) -> str:
        rejected = f", {len(self.rejected):,} rejected" if self.rejected else ""
        return f"<Dataset {self.root}: {count(len(self), 'image')}, {count(len(self.classes), 'class')}{rejected}>"

    def _repr_html_(self) -> str:
        shown = [(embedded_image(self.path(s), _THUMBNAIL_PX), s) for s in evenly_spaced(self.samples, _THUMBNAILS)]
        return render("dataset.html", title=repr(self)[1:-1], shown=shown, side_px=_THUMBNAIL_PX).decode()

    def show(self) -> None:
        """Show some of the images with their labels: in a notebook, or else in the system's image viewer.

        Where there is no viewer, they are saved as a contact sheet in a temporary folder, which a warning names.
        """
        if "ipykernel" in sys.modules:
            sys.modules["IPython.display"].display(self)
            return
        labels = {sample.file: sample.label or sample.file for sample in self}
        sheet = dataset_sheet(self.root, list(labels), labels.__getitem__)
        if sheet is None:
            logger.warning(f"{self!r} has no image to show.")
        elif not PIL.ImageShow.show(PIL.Image.fromarray(sheet), repr(self)):
            path = save_sheet(sheet, Path(tempfile.mkdtemp(prefix="retailkit-")), "dataset")
            logger.warning(f"There is no image viewer, so {self!r} is shown in {path}")

    def filter(self, condition: Callable[[Sample], object] | None = None, **values: object) -> Self:
        """Select samples, as in `filter(label="cola")` or `filter(lambda sample: sample.camera != "left")`.

        Args:
            condition: Says whether to keep a sample.
            **values: The value that an attribute of `Sample` must have.

        Returns:
            A dataset of those samples, with the same classes and ids.

        Raises:
            RetailkitError: A keyword is no attribute of `Sample`.
        """
        for name in values:
            if not hasattr(Sample, name):
                raise RetailkitError(f"a sample has no {name!r}; use a function to test its other `fields`")
        equal = (sample for sample in self if all(getattr(sample, name) == value for name, value in values.items()))
        return replace(self, samples=tuple(filter(condition, equal)))

    def records(self) -> list[dict[str, Any]]:
        """One dictionary for each sample, with its path, class id and manifest fields, for `pandas.DataFrame`."""
        ids = {name: index for index, name in enumerate(self.classes)}
        return [
            {"file": s.file, "label": s.label, "class_id": ids.get(s.label or ""), "path": str(self.path(s))}
            | {"hash": s.hash, **s.fields, "difficulty": s.stored_difficulty}
            for s in self
        ]

    def path(self, sample: Sample) -> Path:
        """The path of a `sample`'s file."""
        return self.root / sample.file

    def read(self, sample: Sample) -> Image:
        """The image of a `sample`, as from `read_image`."""
        return read_image(self.path(sample))


DatasetLike = Dataset | StrPath
"""What a stage takes: a dataset, a filtered one, or the path of a folder, list or table."""


@dataclass(frozen=True, repr=False, kw_only=True)
class StageInput(Dataset):
    """A dataset as a stage reads it. Its samples have their present content hashes, and their fields are packed.

    Attributes:
        decisions: Those that were made in review on its images.
        is_selection: Whether the caller chose or relabelled the samples, which no later job can repeat.
    """

    decisions: Decisions = field(compare=False)
    is_selection: bool = False

    def reviewed(self) -> Self:
        """With corrected labels, and with the rejected images set apart."""
        if not self.decisions:
            return self
        kept: list[Sample] = []
        rejected: list[Sample] = []
        for sample in self:
            decision = self.decisions.of(sample)
            if decision is not NO_DECISION:
                sample = replace(sample.relabelled(decision.label or sample.label), review=decision)
            (rejected if decision.rejected else kept).append(sample)
        samples, classes = _with_classes(kept, self.classes)
        notes = tuple(dict.fromkeys([*self.notes, *case_twin_notes(classes)]))
        return replace(self, samples=samples, classes=classes, rejected=tuple(rejected), notes=notes)


def open_input(
    source: DatasetLike, output: Path | None = None, *, reviewed: bool = True, required: bool = True
) -> StageInput:
    """The one way in which a stage opens what it is given.

    Args:
        source: A dataset's folder is read again, so that it counts as it is now, and cut down to its samples.
        output: What the stage makes of it, where that may have been reviewed too.
        reviewed: False gives the files as they lie, to the jobs that must see rejected images too.
        required: Whether to refuse an input that has no images, or is an output that was left halfway.
    """
    if not isinstance(source, Dataset):
        stored = _read(Path(source), packed=True)
    else:
        stored = _read(source.opened_from, packed=True) if source.opened_from else source
    dataset = _as_input(stored, _find_decisions(stored, output))
    if isinstance(source, Dataset):
        dataset = _select(dataset, source)
    if reviewed:
        dataset = dataset.reviewed()
    return require_images(dataset) if required else dataset


def with_unselected(dataset: StageInput, known: Iterable[Sample] = ()) -> StageInput:
    """A selection together with the images that it leaves out, for a job that must know how they relate to its own.

    Of a dataset that a program put together, and that has no folder to read again, only the `known` ones are added.
    """
    whole = dataset.opened_from or Dataset(dataset.root, tuple(known), ())
    samples = {sample.file: sample for sample in (*open_input(whole, reviewed=False, required=False), *dataset)}
    return replace(dataset, samples=tuple(samples[file] for file in sorted(samples)))


def open_part(source: DatasetLike, part: str) -> StageInput:
    """As `open_input`; but of a whole split, filtered or not, only its "train", "val" or "test" part.

    Every job that learns from images, or makes training images of them, opens them through this.
    """
    whole = path_of(source)
    if not (whole / SPLIT_FILE).is_file():
        return open_input(source)
    folder = whole / part
    chosen: DatasetLike = folder
    if isinstance(source, Dataset):
        inside = (sample for sample in source if sample.file.startswith(f"{part}/"))
        samples = tuple(replace(sample, file=sample.file.removeprefix(f"{part}/")) for sample in inside)
        chosen = Dataset(folder, samples, source.classes, opened_from=folder)
    if not (folder.is_dir() and chosen):
        raise FileError(whole, f"is a split, and no image of its {part}/ was given; name the subfolder that you mean")
    dataset = open_input(chosen)
    return replace(dataset, notes=(*dataset.notes, f"{whole} is a split, so only its {part}/ is used"))


def rejected_files(root: Path, images: Iterable[str]) -> set[str]:
    """Those of a folder's images that were rejected in review, where the folder need not open as a dataset."""
    stored = Dataset(root, tuple(map(Sample, images)), ())
    decisions = _find_decisions(stored, None)
    return {sample.file for sample in _as_input(stored, decisions).reviewed().rejected} if decisions else set()


def path_of(source: DatasetLike) -> Path:
    """The folder, list or table of a stage's input, for checks and messages. Never read a dataset through it."""
    return (source.opened_from or source.root) if isinstance(source, Dataset) else Path(source)


def as_catalogue(dataset: Dataset) -> Dataset:
    """A catalogue has a folder for each product, or files that are named for theirs."""
    named = [replace(s, label=s.label or folder_name(clean_name(Path(s.file).stem)) or "_") for s in dataset]
    classes = merge_classes(dataset.classes, (sample.label or "" for sample in named))
    return replace(dataset, samples=tuple(named), classes=classes)


def dataset_notes(dataset: Dataset) -> list[str]:
    """What every job tells of the dataset that it read."""
    if not dataset.lapsed:
        return list(dataset.notes)
    files = first_few([problem.file for problem in dataset.lapsed])
    return [
        *dataset.notes,
        f"review decisions on {files} no longer apply, because their images were changed or removed",
    ]


class _Grades:
    """Grades a dataset when a difficulty is first asked for that neither review nor a split has given."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, file: str) -> Difficulty | None:
        return self._by_file.get(file)

    @cached_property
    def _by_file(self) -> dict[str, Difficulty]:
        from retailkit.measure import grade_dataset

        logger.info(f"Grading {self._folder}.")
        return {grade.file: grade.difficulty for grade in grade_dataset(self._folder).images}


def _read(path: Path, packed: bool) -> Dataset:
    root, found, listed, notes = read_samples(path, packed)
    samples, classes = _with_classes(found, listed)
    return Dataset(
        root, samples, classes, notes=tuple(dict.fromkeys([*notes, *case_twin_notes(classes)])), opened_from=path
    )


def _with_classes(samples: Sequence[Sample], listed: Iterable[str]) -> tuple[tuple[Sample, ...], tuple[str, ...]]:
    """Labels that are not listed become further classes, and each takes its class's spelling."""
    labels = sorted({sample.label for sample in samples if sample.label is not None})
    classes = merge_classes(listed, labels)
    spelling = {name_key(name): name for name in classes}
    respelt = {label: spelling[name_key(label)] for label in set(labels) - set(classes)}
    return tuple(replace(s, label=respelt[s.label]) if s.label in respelt else s for s in samples), classes


def _find_decisions(dataset: Dataset, output: Path | None) -> Decisions:
    subfolders = {sample.file.rpartition("/")[0] for sample in dataset}
    return Decisions(dataset.root, output, map(dataset.root.joinpath, subfolders))


def _as_input(stored: Dataset, decisions: Decisions) -> StageInput:
    hashes = file_hashes(stored.root, [sample.file for sample in stored])
    samples = tuple(
        sample if sample.hash == found else Sample(sample.file, sample.label, found, sample.fields)
        for sample, found in zip(stored, hashes, strict=True)
    )
    lapsed: tuple[Problem, ...] = ()
    if decisions:
        decisions.identify(samples)
        if stored.opened_from and stored.opened_from.is_dir():  # a list may name only some of the images
            lapsed = decisions.lapsed(samples)
    return StageInput(
        stored.root, samples, stored.classes, (), lapsed, stored.notes, stored.opened_from, decisions=decisions
    )


def _select(whole: StageInput, chosen: Dataset) -> StageInput:
    """The chosen samples as they are stored, or under any other label that the caller gave them. Rejected images stay
    too, so that a split can tell them from those that are gone."""
    stored = {sample.file: sample for sample in whole}
    selected = {file: sample for file, sample in stored.items() if whole.decisions.of(sample).rejected}
    for given in chosen:
        sample = stored.get(given.file) or Sample(given.file, given.label)  # which the stage reports as missing
        is_relabelled = given.label not in (sample.label, given.review.label)
        selected[given.file] = sample.relabelled(given.label) if is_relabelled else sample
    if selected == stored and chosen.opened_from:
        return whole
    samples, classes = _with_classes([selected[file] for file in sorted(selected)], chosen.classes)
    return replace(whole, samples=samples, classes=classes, is_selection=True)


def require_images(dataset: StageInput) -> StageInput:
    require_finished(dataset.root, (sample.file for sample in dataset))
    if dataset.samples:
        return dataset
    if dataset.is_selection:
        raise FileError(dataset.root, "none of its images is among the samples that were given; check the filter")
    if dataset.rejected:
        raise FileError(dataset.root, "holds only images that were rejected in review")
    kinds = ", ".join(IMAGE_SUFFIXES[:1] + IMAGE_SUFFIXES[4:6])
    raise FileError(dataset.root, f"holds no images; put photos ({kinds}, …) there, in one folder per product")
