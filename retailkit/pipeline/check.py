"""Checks that a dataset is whole, and that a split does not leak."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from retailkit._core.cache import clear_caches
from retailkit._core.files import read_bytes
from retailkit._core.fingerprint import HASHES
from retailkit._core.paths import clean_name, name_key
from retailkit._core.types import Progress, StrPath
from retailkit.data.classes import CLASSES, read_classes
from retailkit.data.dataset import Dataset
from retailkit.data.folders import Folder, scan
from retailkit.data.layouts import holds_subsets
from retailkit.data.lists import CATEGORIES
from retailkit.data.manifest import MANIFEST, made_by, read_lines
from retailkit.data.results import RESULTS, Result, cached_result
from retailkit.data.sample import Sample
from retailkit.data.unfinished import require_finished
from retailkit.data.writer import JOURNAL
from retailkit.errors import FileError, Problem, first_few
from retailkit.imaging.jpeg import lacks_end_marker
from retailkit.imaging.sheets import save_sheet
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.project.outputs import Outputs, name_of, other_class_ids
from retailkit.project.project import PROJECT_FILE, Project
from retailkit.split.audit import Leak, cut_take_notes, find_leaks, is_split, leaks_sheet, open_split

_PARTS = ("source", "target", "synth", "splits")


@dataclass(frozen=True)
class CheckResult(Result):
    """Each leak is among the `problems` too. `audited` says whether there was a split; `sheet` shows its leaking
    pairs."""

    images: int
    classes: int
    audited: bool
    leaks: tuple[Leak, ...]
    sheet: Path | None


def check_dataset(
    folder: StrPath,
    *,
    sheet_folder: StrPath | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Decode every image, and compare the files with their manifests and class lists. A split is audited for leaks too.

    Args:
        folder: A dataset, a folder of datasets or a project.
        sheet_folder: Where to draw the leaking pairs.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        The counts, the leaks and every problem.

    Raises:
        RetailkitError: The folder is not there, or holds no images.
    """
    job = partial(_check, Path(folder), sheet_folder, workers, progress)
    # A project's other folders, such as its recordings, are not checked.
    is_project = (Path(folder) / PROJECT_FILE).is_file()
    reads = [Path(folder) / name for name in (*_PARTS, PROJECT_FILE, "products.csv")] if is_project else [folder]
    reads.append(Path(folder).absolute().parent / CATEGORIES)
    result = cached_result(job, folder, CheckResult, None, reads, by_content=True)
    if result.problems:  # the damage may not show in a file's size or time
        clear_caches(RESULTS, HASHES)
    return replace(result, problems=(*result.problems, *_check_class_ids(Path(folder)))) if is_project else result


def _check_class_ids(root: Path) -> Iterator[Problem]:
    for record in Outputs(root).records:
        with suppress(FileError):  # a damaged class list is among the other problems
            if cause := other_class_ids(record):
                yield Problem(name_of(record, root), f"{cause}; run `retailkit build`")


def _check(root: Path, sheet_folder: StrPath | None, workers: int | None, progress: Progress | None) -> CheckResult:
    audited, leaks = False, list[Leak]()
    parts = [root]
    if (root / PROJECT_FILE).is_file():
        Project.open(root).products()
        parts = [root / name for name in _PARTS if (root / name).is_dir()]
    images, problems, notes = 0, [], list[str]()
    classes: set[str] = set()
    for part in parts:
        prefix = "" if part == root else f"{part.name}/"
        try:
            dataset, subsets = open_split(part)
        except FileError as error:
            if not part.is_dir() or Path(error.file).resolve() == part.resolve():
                raise
            problems.append(error.problem(Path(os.path.relpath(error.file, root)).as_posix()))
            continue
        measured = measure_images(dataset, workers=workers, progress=progress, blur=False)
        found = sorted(_check_images(dataset, measured), key=lambda problem: problem.file)
        found += _check_folders(scan(part), part) if part.is_dir() else ()
        try:
            require_finished(dataset.root, (sample.file for sample in dataset))
        except FileError as error:
            problems.append(error.problem(Path(os.path.relpath(error.file, root)).as_posix()))
        if is_split(subsets):
            audited = True
            notes += cut_take_notes(measured.samples, subsets)
            leaks += [
                Leak(prefix + leak.file, prefix + leak.other, leak.cause) for leak in find_leaks(measured, subsets)
            ]
        problems += [Problem(prefix + problem.file, problem.cause, problem.line) for problem in found]
        notes += [*dataset.notes, *_end_marker_notes(dataset.root, measured, prefix)]
        images += len(dataset)
        classes.update(dataset.classes)
    if not images and not problems and parts == [root]:
        raise FileError(root, "holds no images; check the path")
    sheet = None
    if leaks and sheet_folder is not None:
        sheet = save_sheet(leaks_sheet(root, leaks), Path(sheet_folder), f"{root.resolve().name}-leaks")
    problems += map(Leak.problem, leaks)
    return CheckResult(images, len(classes), audited, tuple(leaks), sheet, problems=tuple(problems), notes=tuple(notes))


def _end_marker_notes(root: Path, measured: Measurements, prefix: str) -> Iterator[str]:
    if files := [prefix + s.file for s in measured.samples if lacks_end_marker(read_bytes(f"{root}/{s.file}"))]:
        yield f"some JPEGs lack their end marker; they are read, but other programs may refuse them: {first_few(files)}"


def _check_images(dataset: Dataset, measured: Measurements) -> Iterator[Problem]:
    yield from measured.problems
    listed = {sample.file: sample.hash for sample in dataset}
    first: dict[str | None, Sample] = {}
    for sample in measured.samples:
        if listed[sample.file] not in (None, sample.hash):
            yield Problem(sample.file, "has changed since its manifest line was written")
        elif sample.label is not None and (twin := first.setdefault(sample.hash, sample)).label != sample.label:
            yield Problem(sample.file, f"is the same image as {twin.file}, in another class; remove the wrong one")


def _check_folders(top: Folder, root: Path) -> Iterator[Problem]:
    datasets = {folder.path for folder in top.walk() if MANIFEST in folder.others}
    for folder in top.walk():
        prefix = folder.prefix(root)
        listed = set()
        # Captured crops are the user's to add to, unlike an output that is made again.
        takes_more = made_by(folder.path)[0] in ("capture", "capture frames") and not (folder.path / JOURNAL).exists()
        if MANIFEST in folder.others:
            listed = {sample.file for sample, _ in read_lines(folder.path / MANIFEST)}
            there = set(folder.files())
            for file in sorted(listed - there):
                yield Problem(prefix + file, "is in the manifest but missing; run the command that made it again")
            for file in () if takes_more else sorted(there - listed):
                yield Problem(prefix + file, "is not in the manifest: it was added later, or a run was cut short")
            if not _ends_whole(folder.path / MANIFEST):
                yield Problem(prefix + MANIFEST, "its last line is cut off; run the command that made it again")
        if holds_subsets(folder):
            continue
        filled = [child for child in folder.folders if any(inner.images for inner in child.walk())]
        if CLASSES in folder.others and not takes_more:
            known = {name_key(name) for name in read_classes(folder.path / CLASSES)}
            for child in filled:
                if name_key(child.path.name) not in known:
                    yield Problem(prefix + child.path.name, f"is not in {CLASSES}; add {clean_name(child.path.name)!r}")
        # Inside a class of a dataset with a manifest, a folder is no class: a split puts namesakes there.
        if any(child.images for child in filled) and datasets.isdisjoint(folder.path.parents):
            for child in folder.folders:
                if child not in filled:
                    yield Problem(prefix + child.path.name, "is a class with no images, which ImageFolder refuses")
            for name in sorted(set(folder.images) - listed):
                yield Problem(prefix + name, "lies outside the class folders, so it has no label")


def _ends_whole(manifest: Path) -> bool:
    with manifest.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read() == b"\n"
