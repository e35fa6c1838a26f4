"""Checks that a dataset is whole."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from retailkit.data.classes import CLASSES, clean_name, name_key, read_classes
from retailkit.data.dataset import Dataset
from retailkit.data.files import StrPath, content_hash, read_bytes
from retailkit.data.folders import Folder, scan
from retailkit.data.images import decode_image
from retailkit.data.manifest import MANIFEST, Sample, read_lines
from retailkit.data.parallel import Progress, parallel_map
from retailkit.data.project import PROJECT_FILE, Project
from retailkit.errors import FileError, Problem


@dataclass(frozen=True)
class CheckResult:
    images: int
    classes: int
    problems: tuple[Problem, ...]


def check_dataset(folder: StrPath, *, workers: int | None = None, progress: Progress | None = None) -> CheckResult:
    """Decode every image of a dataset, a folder of them or a project, and hold it to its manifest and class list."""
    root = Path(folder)
    parts = [root]
    if (root / PROJECT_FILE).is_file():
        Project.open(root).products()
        parts = [root / name for name in ("source", "target", "synth", "splits") if (root / name).is_dir()]
    images, problems = 0, []
    classes: set[str] = set()
    for part in parts:
        prefix = "" if part == root else f"{part.name}/"
        try:
            dataset = Dataset.open(part)
        except FileError as error:
            if not part.is_dir():
                raise
            problems.append(error.problem(Path(os.path.relpath(error.file, root)).as_posix()))
            continue
        found = [*_check_images(dataset, workers, progress), *_check_folders(scan(part), part)]
        problems += [Problem(prefix + problem.file, problem.cause, problem.line) for problem in found]
        images += len(dataset)
        classes.update(dataset.classes)
    if not images and not problems and parts == [root]:
        raise FileError(root, "holds no images; check the path")
    return CheckResult(images, len(classes), tuple(problems))


def _check_images(dataset: Dataset, workers: int | None, progress: Progress | None) -> Iterator[Problem]:
    files = [sample.file for sample in dataset]
    results = parallel_map(partial(_decode, dataset.root.absolute()), files, workers=workers, progress=progress)
    first: dict[str, Sample] = {}
    for sample, result in zip(dataset, results, strict=True):
        if isinstance(result, Problem):
            yield result
        elif sample.hash not in (None, result):
            yield Problem(sample.file, "has changed since its manifest line was written")
        elif sample.label is not None and (twin := first.setdefault(result, sample)).label != sample.label:
            yield Problem(sample.file, f"is the same image as {twin.file}, in another class; remove the wrong one")


def _decode(root: Path, file: str) -> str | Problem:
    try:
        data = read_bytes(root / file)
        decode_image(data, file)
    except FileError as error:
        return error.problem(file)
    return content_hash(data)


def _check_folders(top: Folder, root: Path) -> Iterator[Problem]:
    for folder in top.walk():
        prefix = "".join(f"{part}/" for part in folder.path.relative_to(root).parts)
        listed = set()
        if MANIFEST in folder.others:
            listed = {sample.file for sample, _ in read_lines(folder.path / MANIFEST)}
            there = {(f.path / n).relative_to(folder.path).as_posix() for f in folder.walk() for n in f.images}
            for file in sorted(listed - there):
                yield Problem(prefix + file, "is in the manifest but missing; run the command that made it again")
            for file in sorted(there - listed):
                yield Problem(prefix + file, "is not in the manifest: it was added later, or a run was cut short")
            if not _ends_whole(folder.path / MANIFEST):
                yield Problem(prefix + MANIFEST, "its last line is cut off; run the command that made it again")
        filled = [child for child in folder.folders if any(inner.images for inner in child.walk())]
        if CLASSES in folder.others:
            known = {name_key(name) for name in read_classes(folder.path / CLASSES)}
            for child in filled:
                if name_key(child.path.name) not in known:
                    yield Problem(prefix + child.path.name, f"is not in {CLASSES}; add {clean_name(child.path.name)!r}")
        if any(child.images for child in filled):
            for child in folder.folders:
                if child not in filled:
                    yield Problem(prefix + child.path.name, "is a class with no images, which ImageFolder refuses")
            for name in sorted(set(folder.images) - listed):
                yield Problem(prefix + name, "lies outside the class folders, so it has no label")


def _ends_whole(manifest: Path) -> bool:
    with manifest.open("rb") as stream:
        stream.seek(-1, os.SEEK_END)
        return stream.read() == b"\n"
