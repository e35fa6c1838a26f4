"""Finds what was made in a folder, and says why any of it is outdated. `status` and `build` both ask here."""

import filecmp
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from retailkit.data.classes import CLASSES, read_classes
from retailkit.data.folders import scan
from retailkit.data.manifest import LEDGER, MANIFEST, read_lines
from retailkit.errors import FileError, Problem, first_few
from retailkit.imaging.images import can_be_decoded
from retailkit.pipeline.earlier_releases import inferred_records
from retailkit.project.class_ids import disagreement, project_class_ids
from retailkit.project.defaults import project_around
from retailkit.project.project import PROJECT_FILE
from retailkit.project.provenance import knows_places, was_made_here, why_outdated
from retailkit.project.runs import RUN
from retailkit.project.stages import STAGES
from retailkit.store.fingerprint import file_hashes
from retailkit.store.paths import relative_path, sibling_path
from retailkit.store.provenance import PROVENANCE, Provenance


def is_run(record: Provenance) -> bool:
    return STAGES[record.stage].output == "run"


def find_outputs(root: Path, problems: list[Problem], notes: list[str]) -> list[Provenance]:
    """The records of the outputs in a folder, each after those that it was made from. Users' copies are left out."""
    found = {record.output.resolve(): record for record in _records_below(root, problems)}
    copies = [record for record in found.values() if _is_copy(record, found.values())]
    cause = "was copied or renamed, so it is left as it is; to keep it up to date, repeat its command with it as output"
    notes += [f"{name_of(record, root)} {cause}" for record in copies]
    copied = {record.output for record in copies}
    records = {path: record for path, record in found.items() if copied.isdisjoint((record.folder, record.output))}
    graph = {
        path: [other for other in records if is_made_from(record, records[other])] for path, record in records.items()
    }
    try:
        return [records[path] for path in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        raise FileError(error.args[1][0], "is made from an output that is made from it; remove one of them") from None


def _records_below(root: Path, problems: list[Problem]) -> Iterator[Provenance]:
    visited = {*root.resolve().parents}
    for top, folders, files in os.walk(root, followlinks=True):
        folder = Path(top)
        if folder.resolve() in visited:
            folders.clear()
            continue
        visited.add(folder.resolve())
        with listing_errors(root, problems):
            stored = [_read(folder / name) for name in sorted(files) if name.startswith(PROVENANCE)]
            inferred = [] if f"{PROVENANCE}.json" in files else inferred_records(folder)
            yield from (r for r in (*inferred, *stored) if (r.folder / RUN if is_run(r) else r.output).exists())
        is_leaf = not {MANIFEST, LEDGER}.isdisjoint(files) or (folder != root and PROJECT_FILE in files)
        folders[:] = [] if is_leaf else sorted(name for name in folders if not name.startswith("."))


def _read(path: Path) -> Provenance:
    record = Provenance.read(path)
    if record.stage not in STAGES:
        raise FileError(path, f"is of the stage {record.stage!r}, which this retailkit lacks; upgrade retailkit")
    if record.kept_in and not record.output.exists():  # it may have moved together with the project
        path = record.folder / relative_path(record.output, Path(record.kept_in))
        moved = replace(record, file=path.resolve().as_posix())
        return record if (record.folder / moved.name).is_file() else moved  # a later record has taken its place
    return record


def _is_copy(record: Provenance, others: Iterable[Provenance]) -> bool:
    """Whether an output is one that the user has put by, or belongs to the project of which this one is a copy."""
    if record.kept_in:
        return Path(record.kept_in) != record.folder.resolve() and (Path(record.kept_in) / record.name).is_file()
    if record.file or was_made_here(record):
        return False
    if record.in_project and not is_run(record) and knows_places(record.folder):
        return True
    # No project says where this one was made. Of several that one job would make, the shortest name is the original.
    own = {key: value for key, value in (record.arguments or {}).items() if key not in STAGES[record.stage].follows}
    twins = [
        other
        for other in others
        if own and other.stage == record.stage and all((other.arguments or {}).get(key) == own[key] for key in own)
    ]
    if is_run(record):
        twins = [other for other in twins if filecmp.cmp(other.folder / RUN, record.folder / RUN, shallow=False)]
    return min(twins, key=lambda r: (not was_made_here(r), len(str(r.folder))), default=record) is not record


def is_made_from(record: Provenance, other: Provenance) -> bool:
    """Whether an output reads what another writes, or a part of it."""
    read = [item.path.resolve() for item in record.inputs]
    written = [path.resolve() for path in (other.output, *_datasets(other))]
    return record is not other and any(path.is_relative_to(each) for path in read for each in written)


def examine(record: Provenance, waiting: Sequence[Provenance], root: Path) -> tuple[list[str], list[str]]:
    """The reasons why an output is outdated, and notes on what no build can mend. `waiting` are outdated outputs."""
    reasons = why_outdated(record)
    gone = [item.path for item in record.inputs if not item.path.exists() and any(item.fingerprint.values())]
    notes = [f"it was made from {relative_path(path, root)}, which is gone" for path in gone]
    lost, foreign = list[str](), list[str]()
    for folder in _datasets(record):
        _compare_with_manifest(folder, f"{relative_path(folder, root)}/", lost, foreign)
    if lost:
        reasons.append(f"its own files are missing or damaged: {first_few(lost)}")
    if foreign:
        notes.append(f"these files were added or edited by hand, and are left alone: {first_few(foreign)}")
    if cause := other_class_ids(record):
        reasons.append(cause)
    # Whether a run's own part of an outdated dataset will change is known only once that is made again.
    sources = [] if is_run(record) else waiting_sources(record, waiting)
    return reasons or [f"it is made from {name_of(other, root)}, which is outdated" for other in sources], notes


def other_class_ids(record: Provenance) -> str | None:
    """How an output's class ids differ from those of its project, unless its job was told its own."""
    has_own = (record.arguments or {}).get("classes") and "classes" not in record.follows
    project = project_around(record.folder) if STAGES[record.stage].has_class_ids and not has_own else None
    if project is None:
        return None
    ids = project_class_ids(project)
    lists = [read_classes(folder / CLASSES) for folder in record.datasets if (folder / CLASSES).is_file()]
    differences = filter(None, (disagreement(classes, ids) for classes in lists))
    return next((f"its class ids are not the project's: {difference}" for difference in differences), None)


def waiting_sources(record: Provenance, waiting: Sequence[Provenance]) -> list[Provenance]:
    """The outdated outputs that must be made again before this one."""
    return [other for other in waiting if not is_run(other) and is_made_from(record, other)]


def name_of(record: Provenance, root: Path) -> str:
    name = os.path.relpath(record.output, root).replace(os.sep, "/")
    return name if STAGES[record.stage].output == "file" else f"{name}/"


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
