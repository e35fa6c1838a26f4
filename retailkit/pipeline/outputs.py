"""Finds what was made in a project, and says why any of it is outdated. `status` and `build` both ask here."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from retailkit.data.fingerprint import fingerprint_now
from retailkit.data.folders import scan
from retailkit.data.manifest import LEDGER, MANIFEST, read_lines
from retailkit.errors import FileError, Problem, first_few
from retailkit.imaging.images import can_be_decoded
from retailkit.pipeline.earlier_releases import inferred_records
from retailkit.project.defaults import arguments_now
from retailkit.project.project import PROJECT_FILE
from retailkit.project.runs import RUN
from retailkit.store.fingerprint import file_hashes
from retailkit.store.paths import relative_path, sibling_path
from retailkit.store.provenance import PROVENANCE, Provenance, why_outdated
from retailkit.synth.provenance import level_arguments

TRAINING = ("adapt", "catalogue", "detector train", "detector teach")
"""The stages whose outputs are runs. A run is never made again in its own folder."""


def find_outputs(root: Path, problems: list[Problem]) -> list[Provenance]:
    """The records of a project's outputs, each after those that it was made from."""
    records: dict[Path, Provenance] = {}
    visited = {*root.resolve().parents}
    for top, folders, files in os.walk(root, followlinks=True):
        if (folder := Path(top)).resolve() in visited:
            folders.clear()
            continue
        visited.add(folder.resolve())
        with listing_errors(root, problems):
            stored = [Provenance.read(folder / name) for name in sorted(files) if name.startswith(PROVENANCE)]
            inferred = [] if f"{PROVENANCE}.json" in files else inferred_records(folder)
            records |= {(folder / r.file).resolve(): r for r in (*inferred, *stored) if _is_there(r)}
        is_leaf = not {MANIFEST, LEDGER}.isdisjoint(files) or (folder != root and PROJECT_FILE in files)
        folders[:] = [] if is_leaf else sorted(name for name in folders if not name.startswith("."))
    graph = {
        path: [other for other in records if is_made_from(record, records[other])] for path, record in records.items()
    }
    try:
        return [records[path] for path in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        raise FileError(error.args[1][0], "is made from an output that is made from it; remove one of them") from None


def _is_there(record: Provenance) -> bool:
    return (record.folder / (RUN if record.stage in TRAINING else record.file)).exists()


def is_made_from(record: Provenance, other: Provenance) -> bool:
    """Whether an output reads what another writes, or a part of it."""
    read = [item.path.resolve() for item in record.inputs]
    written = [path.resolve() for path in (other.folder / other.file, *_datasets(other))]
    return record is not other and any(path.is_relative_to(each) for path in read for each in written)


def current_arguments(record: Provenance) -> dict[str, Any]:
    return level_arguments(record) if record.stage == "synth" else arguments_now(record)


def examine(record: Provenance, waiting: Sequence[Provenance], root: Path) -> tuple[list[str], list[str]]:
    """The reasons why an output is outdated, and notes on what no build can mend. `waiting` are outdated outputs."""
    reasons = why_outdated(record, current_arguments(record), partial(fingerprint_now, output=record.folder))
    gone = [item.path for item in record.inputs if not item.path.exists() and any(item.fingerprint.values())]
    notes = [f"it was made from {relative_path(path, root)}, which is gone" for path in gone]
    lost, foreign = list[str](), list[str]()
    for folder in _datasets(record):
        _compare_with_manifest(folder, f"{relative_path(folder, root)}/", lost, foreign)
    if lost:
        reasons.append(f"its own files are missing or damaged: {first_few(lost)}")
    if foreign:
        notes.append(f"these files were added or edited by hand, and are left alone: {first_few(foreign)}")
    # Whether a run's own part of an outdated dataset will change is known only once that is made again.
    sources = [] if record.stage in TRAINING else waiting_sources(record, waiting)
    return reasons or [f"it is made from {name_of(other, root)}, which is outdated" for other in sources], notes


def waiting_sources(record: Provenance, waiting: Sequence[Provenance]) -> list[Provenance]:
    """The outdated outputs that must be made again before this one."""
    return [other for other in waiting if other.stage not in TRAINING and is_made_from(record, other)]


def name_of(record: Provenance, root: Path) -> str:
    return f"{os.path.relpath(record.folder, root)}/{record.file}".replace(os.sep, "/")


@contextmanager
def listing_errors(root: Path, problems: list[Problem]) -> Iterator[None]:
    """Turn an error in one part of a project into a problem, so that the other parts are still dealt with."""
    try:
        yield
    except FileError as error:
        if (problem := error.problem(os.path.relpath(error.file, root))) not in problems:
            problems.append(problem)


def _datasets(record: Provenance) -> list[Path]:
    return [*record.datasets, *([sibling_path(record.folder, "unmatched")] if record.stage == "match" else [])]


def _compare_with_manifest(folder: Path, prefix: str, lost: list[str], foreign: list[str]) -> None:
    if not (folder / MANIFEST).is_file():
        lost.append(prefix + MANIFEST)
        return
    listed, files = (
        {sample.file: sample.hash for sample, _ in read_lines(folder / MANIFEST)},
        list(scan(folder).files()),
    )
    lost += [prefix + file for file in sorted(listed.keys() - set(files))]
    for file, found in zip(files, file_hashes(folder, files), strict=True):
        if listed.get(file) != found:
            (lost if file in listed and not can_be_decoded(folder / file) else foreign).append(prefix + file)
