"""The takes in a dataset of crops: their order, and setting them aside without losing them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.paths import clean_name, folder_name, name_key, sibling_path
from retailkit._core.types import StrPath
from retailkit.data.manifest import MANIFEST
from retailkit.data.results import Result
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter, stage
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.project.class_ids import number_classes
from retailkit.video import recording

STAGE = "capture"


@dataclass(frozen=True)
class MovedTake(Result):
    """`folder` is where its crops now are."""

    take: str
    product: str | None
    crops: int
    folder: Path

    def __str__(self) -> str:
        return f"Moved take {self.take} of {self.product or 'no product'}, {self.crops:,} crops, to {self.folder}."


def withdraw_take(folder: StrPath, take: str | None = None) -> MovedTake:
    """Move a take's crops to `<folder>-withdrawn`.

    Args:
        folder: A dataset that capture wrote.
        take: The take's id. The default is the last one.

    Returns:
        What was moved, and where.

    Raises:
        RetailkitError: The folder has no such take, or is being written.
    """
    with _open(folder) as writer:
        return withdraw(writer, take)


def restore_take(folder: StrPath, take: str | None = None) -> MovedTake:
    """Move a withdrawn take's crops back.

    Args:
        folder: A dataset that capture wrote.
        take: The take's id. The default is the last one withdrawn.

    Returns:
        What was moved, and where.

    Raises:
        RetailkitError: No such take was withdrawn, or the folder is being written.
    """
    with _open(folder) as writer:
        return restore(writer, take)


def withdraw(writer: DatasetWriter, take: str | None) -> MovedTake:
    chosen = take or next(reversed(writer.about.get("takes", [])), None)
    for folder in uncropped_takes(writer.root):
        if folder.name == chosen:
            raise FileError(folder, "has not been cropped yet; to discard the take, delete this folder")
    samples = _take(writer, take, "withdraw")
    with DatasetWriter(sibling_path(writer.root, "withdrawn"), STAGE) as aside:
        return move(samples, writer, aside)


def restore(writer: DatasetWriter, take: str | None) -> MovedTake:
    if not (sibling_path(writer.root, "withdrawn") / MANIFEST).exists():
        raise FileError(writer.root, "has no withdrawn take to restore")
    with DatasetWriter(sibling_path(writer.root, "withdrawn"), STAGE) as aside:
        return move(_take(aside, take, "restore"), aside, writer)


def move(samples: Sequence[Sample], old: DatasetWriter, new: DatasetWriter) -> MovedTake:
    """Each crop is listed in its new place before it leaves the old, so a kill loses none."""
    take, product, problems = samples[0].fields["take"], samples[0].label, []
    note_take(new, take, [product] if product else [])
    for start in range(0, len(samples), 100):
        batch = samples[start : start + 100]
        there = [sample for sample in batch if (old.root / sample.file).exists()]
        refused = new.commit([stage(new.root, s.file, s.label, read_bytes(old.root / s.file), s.fields) for s in there])
        problems += refused
        for sample in batch:
            if f"{new.root}/{sample.file}" not in {problem.file for problem in refused} and not old.remove(sample.file):
                problems.append(Problem(str(old.root / sample.file), "was edited, so it was copied and not removed"))
    return MovedTake(take, product, len(samples), new.root, problems=tuple(problems))


def product_label(product: str, known: Iterable[str]) -> str:
    """Its folder's name. A `known` class that differs only in letter case is the same one, as on most disks."""
    if not (name := folder_name(clean_name(product))) or len(name.encode(errors="replace")) > 200:
        raise RetailkitError(f"{product!r} cannot be a product's name; give 1 to 200 characters")
    return next((other for other in known if name_key(other).lower() == name_key(name).lower()), name)


def note_take(writer: DatasetWriter, take: str, classes: Sequence[str]) -> None:
    """Make it the last in the manifest's list of takes."""
    takes = [other for other in writer.about.get("takes", []) if other != take]
    listed = [*writer.classes, *classes]
    used = [*classes, *(name for name in writer.classes if (writer.root / name).is_dir())]
    writer.describe({"takes": [*takes, take]}, number_classes(writer.root, writer.root, listed, used))


def crops_by_take(writer: DatasetWriter) -> dict[str | None, Counter[str]]:
    """For each product, how many crops each take has on disk. A take that waits to be cropped counts too."""
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for info in map(recording.read_info, uncropped_takes(writer.root)):
        counts[info.product][info.take] = 0
    for sample in writer.samples():
        if (writer.root / sample.file).exists():
            counts[sample.label][str(sample.take)] += 1
    return counts


def uncropped_takes(folder: Path) -> list[Path]:
    """The recordings whose crops a dataset still lacks."""
    return recording.uncropped(sibling_path(folder, "recordings"))


def _open(folder: StrPath) -> DatasetWriter:
    if not (Path(folder) / MANIFEST).exists():
        raise FileError(folder, "holds no capture; check the path")
    return DatasetWriter(folder, STAGE)


def _take(writer: DatasetWriter, take: str | None, verb: str) -> list[Sample]:
    """The crops of the take named, or of the last that has any."""
    takes = writer.about.get("takes", [])
    samples = defaultdict(list)
    for sample in writer.samples():
        samples[sample.take].append(sample)
    if take is None:
        take = next((name for name in reversed(takes) if name in samples), None)
    if take is None or take not in samples:
        raise FileError(writer.root, f"has no take {f'{take} ' if take else ''}to {verb}")
    return samples[take]
