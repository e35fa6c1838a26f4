"""A folder of images, seen as labelled samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

from retailkit.data.classes import case_twin_notes, merge_classes
from retailkit.data.decisions import Decisions
from retailkit.data.layouts import read_samples
from retailkit.data.sample import NO_DECISION, Sample
from retailkit.data.unfinished import require_finished
from retailkit.errors import FileError, Problem, RetailkitError, count, first_few
from retailkit.files import StrPath
from retailkit.imaging.images import IMAGE_SUFFIXES, Pixels, read_image
from retailkit.report.page import embedded_image, render
from retailkit.report.sheet import evenly_spaced
from retailkit.store.fingerprint import file_hashes
from retailkit.store.paths import clean_name, folder_name, name_key

_THUMBNAILS, _THUMBNAIL_PX = 24, 96


@dataclass(frozen=True, repr=False)
class Dataset:
    """The images in a folder, as a sequence of `Sample`s in order of their files. A notebook shows it as thumbnails.

    Attributes:
        root: The folder at which the samples' paths start.
        samples: The images that were not rejected in review, with their corrected labels.
        classes: The names in id order: those of `classes.txt`, then any other class folders by name.
        rejected: The images that were rejected in review.
        lapsed: The review decisions whose images have been changed or removed since.
        notes: What had to be interpreted, such as folders that are no products.
    """

    root: Path
    samples: tuple[Sample, ...]
    classes: tuple[str, ...]
    rejected: tuple[Sample, ...] = ()
    lapsed: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()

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
        return open_reviewed(folder) if reviewed else open_unreviewed(folder)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Sample | Dataset":
        return replace(self, samples=self.samples[index]) if isinstance(index, slice) else self.samples[index]

    def __repr__(self) -> str:
        rejected = f", {len(self.rejected):,} rejected" if self.rejected else ""
        return f"<Dataset {self.root}: {count(len(self), 'image')}, {count(len(self.classes), 'class')}{rejected}>"

    def _repr_html_(self) -> str:
        shown = [(embedded_image(self.path(s), _THUMBNAIL_PX), s) for s in evenly_spaced(self.samples, _THUMBNAILS)]
        return render("dataset.html", title=repr(self)[1:-1], shown=shown, side_px=_THUMBNAIL_PX).decode()

    def filter(self, condition: Callable[[Sample], object] | None = None, **values: object) -> "Dataset":
        """Select samples, as in `filter(label="cola")` or `filter(lambda sample: sample.camera != "left")`.

        Args:
            condition: Says whether to keep a sample.
            **values: The value that an attribute of `Sample` must have.

        Returns:
            A dataset of those samples, with the same classes and ids.

        Raises:
            RetailkitError: A keyword is no attribute of `Sample`.
        """
        if unknown := [name for name in values if not hasattr(Sample, name)]:
            raise RetailkitError(f"a sample has no {unknown[0]!r}; use a function to test its other `fields`")
        equal = (sample for sample in self if all(getattr(sample, name) == value for name, value in values.items()))
        return replace(self, samples=tuple(filter(condition, equal)))

    def records(self) -> list[dict[str, Any]]:
        """One dictionary for each sample, with its path, class id and manifest fields, for `pandas.DataFrame`."""
        ids = {name: index for index, name in enumerate(self.classes)}
        return [
            {"file": s.file, "label": s.label, "class_id": ids.get(s.label or ""), "path": str(self.path(s))}
            | {"hash": s.hash, **s.fields, "difficulty": s.difficulty}
            for s in self
        ]

    def path(self, sample: Sample) -> Path:
        """The path of a `sample`'s file."""
        return self.root / sample.file

    def read(self, sample: Sample) -> Pixels:
        """The image of a `sample`, as from `read_image`."""
        return read_image(self.path(sample))


def open_unreviewed(folder: StrPath, *, packed: bool = False) -> Dataset:
    """The files as they lie. `packed` suits a very large dataset: its fields are small, and slower to read."""
    return _with_classes(*read_samples(Path(folder), packed))


def open_reviewed(
    folder: StrPath, output: Path | None = None, *, packed: bool = False, hashed: bool = False
) -> Dataset:
    """`Dataset.open` for a job that writes `output`. With `hashed`, each sample has its present content hash."""
    return apply_decisions(*open_with_decisions(folder, output, packed=packed, hashed=hashed))


def open_with_decisions(
    folder: StrPath, output: Path | None = None, *, packed: bool = False, hashed: bool = True
) -> tuple[Dataset, Decisions]:
    """The files as they lie, and the decisions on them, for the jobs that must see rejected images too."""
    dataset = open_unreviewed(folder, packed=packed)
    subfolders = {sample.file.rpartition("/")[0] for sample in dataset}
    decisions = Decisions(dataset.root, output, map(dataset.root.joinpath, subfolders))
    if hashed or decisions:
        pairs = zip(dataset, file_hashes(dataset.root, [sample.file for sample in dataset]), strict=True)
        samples = (s if s.hash == found else Sample(s.file, s.label, found, s.fields) for s, found in pairs)
        dataset = replace(dataset, samples=tuple(samples))
    if decisions:
        decisions.identify(dataset.samples)
        if Path(folder).is_dir():  # a list may name only some of the images
            dataset = replace(dataset, lapsed=decisions.lapsed(dataset.samples))
    return dataset, decisions


def apply_decisions(dataset: Dataset, decisions: Decisions) -> Dataset:
    if not decisions:
        return dataset
    kept, rejected = list[Sample](), list[Sample]()
    for sample in dataset:
        if (decision := decisions.of(sample)) is not NO_DECISION:
            sample = replace(sample.relabelled(decision.label or sample.label), review=decision)
        (rejected if decision.rejected else kept).append(sample)
    return replace(
        _with_classes(dataset.root, kept, dataset.classes, dataset.notes),
        rejected=tuple(rejected),
        lapsed=dataset.lapsed,
    )


def open_images(folder: StrPath) -> Dataset:
    """`Dataset.open` for a job that has nothing to do without images."""
    dataset = require_images(Dataset.open(folder))
    if not dataset.samples:
        raise FileError(folder, "holds only images that were rejected in review")
    return dataset


def require_images(dataset: Dataset) -> Dataset:
    """Every stage passes its input through here: it must have images, and must not be an unfinished output."""
    require_finished(dataset.root, (sample.file for sample in dataset))
    if not dataset.samples and not dataset.rejected:
        kinds = ", ".join(IMAGE_SUFFIXES[:1] + IMAGE_SUFFIXES[4:6])
        raise FileError(dataset.root, f"holds no images; put photos ({kinds}, …) there, in one folder per product")
    return dataset


def as_catalogue(dataset: Dataset) -> Dataset:
    """A catalogue has a folder for each product, or files that are named for theirs."""
    named = [replace(s, label=s.label or folder_name(clean_name(Path(s.file).stem)) or "_") for s in dataset]
    return replace(
        dataset, samples=tuple(named), classes=merge_classes(dataset.classes, (s.label or "" for s in named))
    )


def dataset_notes(dataset: Dataset) -> list[str]:
    """What every job tells of the dataset that it read."""
    cause = "no longer apply, because their images were changed or removed"
    lapsed = [f"review decisions on {first_few([p.file for p in dataset.lapsed])} {cause}"] if dataset.lapsed else []
    return [*dataset.notes, *lapsed]


def _with_classes(root: Path, samples: Sequence[Sample], listed: Sequence[str], notes: Sequence[str]) -> Dataset:
    """Labels that are not listed become further classes, and each takes its class's spelling."""
    labels = sorted({sample.label for sample in samples if sample.label is not None})
    classes = merge_classes(listed, labels)
    spelling = {name_key(name): name for name in classes}
    respell = {label: spelling[name_key(label)] for label in set(labels) - set(classes)}
    samples = [replace(s, label=respell[s.label]) if s.label in respell else s for s in samples]
    return Dataset(root, tuple(samples), classes, notes=tuple(dict.fromkeys([*notes, *case_twin_notes(classes)])))
