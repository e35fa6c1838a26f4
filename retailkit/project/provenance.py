"""Makes the record of a stage's job from its entry in the registry, and says why an output is outdated."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit.data.dataset import Dataset
from retailkit.data.fingerprint import dataset_input, dataset_paths, file_input
from retailkit.errors import FileError
from retailkit.project.class_ids import REMEMBERED
from retailkit.project.defaults import project_arguments, project_around, project_root_around
from retailkit.project.details import details_input
from retailkit.project.products import PRODUCTS_FILE
from retailkit.project.project import PROJECT_FILE, STATE
from retailkit.project.stages import FILES, STAGES, imported
from retailkit.store.fingerprint import Fingerprint, digest
from retailkit.store.provenance import PROVENANCE, UNFINISHED, Input, Provenance, changed_arguments, name_from
from retailkit.store.records import RecordFormat

_PLACES = f"{STATE}/outputs"
_PLACE = RecordFormat("output", "delete it")
_REASONS = {
    "label files": "label files were added, changed or removed",
    "images": "images were added, removed, changed or rejected",
    "labels": "labels or classes changed",
    "names": "files were renamed or moved",
    "fields": "the manifest changed",
    "reviewed labels": "labels were reviewed",
    "difficulties": "difficulties were reviewed",
    "thresholds": "the blur thresholds were recalibrated",
    "files": "files were added, removed or changed",
}


def new_record(
    stage: str,
    out: Path,
    arguments: dict[str, Any] | None,
    *,
    opened: Mapping[str, Dataset] | None = None,
    unused: Collection[str] = (),
    further: Iterable[Input] = (),
) -> Provenance:
    """The record of a job that is about to write `out`.

    Args:
        stage: Its name in the registry.
        out: The folder or file.
        arguments: Those of the stage's function, with paths as `Path`s; None where the job cannot be repeated.
        opened: The input datasets that the job has at hand, reviewed and with hashes, by their arguments.
        unused: The arguments that play no part in this job.
        further: What it reads besides the inputs that the stage declares.
    """
    declared, given = STAGES[stage], arguments or {}
    folder, file = (out.parent, out.name) if declared.output == "file" else (out, "")
    if declared.output == "published":
        folder, file = _beside_source(given["folder"], out)
    inputs = [
        file_input(path) if aspects == FILES else dataset_input(path, aspects, folder, (opened or {}).get(key))
        for key, aspects in declared.inputs.items()
        for path in ([] if key in unused else paths_named(key, given))
    ]
    if not file:
        note_place(folder)
    return Provenance(
        folder,
        stage,
        arguments,
        [*inputs, *further],
        datasets=[out] if declared.output == "dataset" else [],
        follows=[key for key in followed_arguments(stage, folder, given) if key not in unused],
        file=file,
        in_project=project_root_around(folder) is not None,
        kept_in=str(folder.resolve()) if os.path.isabs(file) else "",
    )


def record_finished(stage: str, out: Path, arguments: dict[str, Any] | None, further: Iterable[Input] = ()) -> None:
    """Record a job that needs no record until it is done. A lone file gets none in a folder that is not ours."""
    is_ours = project_root_around(out) or (out.parent / f"{PROVENANCE}.json").is_file()
    if is_ours or STAGES[stage].output != "file":
        new_record(stage, out, arguments, further=further).finish()


def note_place(folder: Path) -> None:
    """Let the project around a folder know that a job writes it."""
    if root := project_root_around(folder):
        place = _place(root, folder)
        (root / _PLACES).mkdir(parents=True, exist_ok=True)
        _PLACE.write(root / _PLACES / f"{digest([place])}.json", {"folder": place})


def knows_places(folder: Path) -> bool:
    """Whether a folder is in a project that has noted where its outputs are."""
    root = project_root_around(folder)
    return root is not None and (root / _PLACES).is_dir()


def was_made_here(record: Provenance) -> bool:
    """Whether its project knows that a job wrote this very folder, which a copy's record cannot tell."""
    root = project_root_around(record.folder)
    return root is not None and (root / _PLACES / f"{digest([_place(root, record.folder)])}.json").is_file()


def _place(root: Path, folder: Path) -> str:
    """By its spelling first, as the project itself was found."""
    spelled = Path(os.path.abspath(folder))
    return (spelled if spelled.is_relative_to(root) else folder.resolve()).relative_to(root).as_posix()


def _beside_source(source: Path, out: Path) -> tuple[Path, str]:
    """The folder for the record of an output that must not hold it, and the output's path from there."""
    home = (project_root_around(source) or source.resolve().parent).resolve()
    inside = out.resolve().is_relative_to(home)
    return home, (out.resolve().relative_to(home) if inside else out.resolve()).as_posix()


def paths_named(key: str, arguments: Mapping[str, Any]) -> list[Path]:
    """The paths that one of a stage's `inputs` stands for."""
    name, _, inner = key.partition("/")
    value = arguments.get(name)
    if value and inner:
        value = value[inner] if isinstance(value, Mapping) else value / inner
    return list(value) if isinstance(value, list) else [value] if value else []


def paths_read(stage: str, out: Path, arguments: Mapping[str, Any]) -> list[str | os.PathLike[str]]:
    """Every file and folder on which a job's result depends, beginning with its first input."""
    inputs = [path for key in STAGES[stage].inputs for path in paths_named(key, arguments)]
    roots = dict.fromkeys(filter(None, map(project_root_around, (inputs[0], out))))
    of_projects = [root / name for root in roots for name in (PROJECT_FILE, PRODUCTS_FILE, REMEMBERED)]
    return [*(path for folder in inputs for path in dataset_paths(folder, out)), *of_projects]


def followed_arguments(stage: str, out: Path, arguments: Mapping[str, Any]) -> list[str]:
    """Those of a job's arguments that have the values of the project in which its output lies."""
    with suppress(FileError):  # the job itself does not need the project's files
        if project := project_around(out):
            sources = [*paths_named("source", arguments), *paths_named("catalogue", arguments)]
            values = project_arguments(project, *sources) | {"products": list(project.classes())}
            shared = (key for key in STAGES[stage].follows if key in arguments and key in values)
            return [key for key in shared if _resolved(arguments[key]) == _resolved(values[key])]
    return []


def _resolved(value: object) -> object:
    return value.resolve() if isinstance(value, Path) else value


def arguments_now(record: Provenance) -> dict[str, Any]:
    """A job's recorded arguments, with today's values for those that follow the project or a recipe's file."""
    arguments = record.arguments or {}
    if record.follows and (project := project_around(record.folder)):
        now = project_arguments(project, project.root / "source") | {"products": list(project.classes())}
        arguments = arguments | {key: now[key] for key in record.follows}
    refresh = STAGES[record.stage].arguments_now
    return imported(refresh)(record.folder, arguments) if refresh else arguments


def why_outdated(record: Provenance, arguments: Mapping[str, Any] | None = None) -> list[str]:
    """The reasons why an output is not what its job would make now, or with these `arguments`. It may have none."""
    reasons = [] if record.finished else [UNFINISHED]
    for key, (old, new) in changed_arguments(record, arguments or arguments_now(record)).items():
        numbers = isinstance(old, int | float) and isinstance(new, int | float)
        reasons.append(f"the setting {key} changed{f' from {old} to {new}' if numbers else ''}")
    for item in record.inputs:
        now = _fingerprint_now(item, record.folder)
        changed = next((aspect for aspect, then in item.fingerprint.items() if now.get(aspect, then) != then), None)
        if changed:
            reasons.append(_reason(changed, name_from(item.path, record.folder)))
    return list(dict.fromkeys(reasons))


def _reason(aspect: str, name: str) -> str:
    if aspect.startswith("product:"):
        return f"in {name}, the barcode or category of {aspect.partition(':')[2]} changed"
    return f"in {name}, {_REASONS[aspect]}" if aspect in _REASONS else f"{name} changed"


def _fingerprint_now(recorded: Input, output: Path) -> Fingerprint:
    """Nothing for an input that is gone: its output may be all that is left of it."""
    aspects = recorded.fingerprint
    if not recorded.path.exists():
        return {}
    if recorded.path.name == PRODUCTS_FILE:
        now = details_input(recorded.path.parent, (aspect.partition(":")[2] for aspect in aspects))
        return now[0].fingerprint if now else {}
    if "licences" in aspects:
        return licences_input(recorded.path.parent)[0].fingerprint
    if aspects.keys() & {"contents", "files"}:
        return file_input(recorded.path).fingerprint
    return dataset_input(recorded.path, aspects, output).fingerprint


def licences_input(folder: Path) -> list[Input]:
    """The licences that the project around a folder states, for the record of an output that shows them."""
    project = project_around(folder)
    return [Input(project.root / PROJECT_FILE, {"licences": digest(project.settings.licences)})] if project else []
