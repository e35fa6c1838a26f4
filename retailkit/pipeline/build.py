"""`build_project`: makes again whatever is outdated in a project."""

import inspect
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from retailkit._core.messages import Listener, logger, messages_to
from retailkit._core.paths import free_name
from retailkit._core.provenance import UNFINISHED, Provenance
from retailkit._core.types import Progress, StrPath
from retailkit.data.results import Result
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.project.outputs import (
    arguments_now,
    examine,
    find_outputs,
    is_made_from,
    is_run,
    listing_errors,
    made_from,
    name_of,
)
from retailkit.project.project import Project
from retailkit.project.runs import RUN, is_classifier_run, read_run
from retailkit.project.stages import note_place, stage_of


@dataclass(frozen=True)
class BuildStep:
    """An outdated output, and the `reason`.

    `action` is "remade", "retrained", "would remake", "would retrain", "skipped" or "failed". `output` is what was
    written: for a retrained run, a new folder.
    """

    name: str
    reason: str
    action: str
    output: Path | None = None


@dataclass(frozen=True)
class BuildResult(Result):
    """`steps` are in the order of the work, and empty where all is up to date. `notes` include the stages' warnings."""

    folder: Path
    steps: tuple[BuildStep, ...]


def build_project(
    folder: StrPath = ".",
    *,
    dry_run: bool = False,
    retrain: bool = False,
    allow_imports: Sequence[str] = (),
    workers: int | None = None,
    say: Listener | None = None,
    progress: Progress | None = None,
) -> BuildResult:
    """Make each outdated output again, after those that it depends on, with the settings that it was made with.

    Args:
        folder: A project or a folder in one. Outside a project, an output or a folder that holds outputs.
        dry_run: Whether only to say what would be done.
        retrain: Whether to train outdated runs again, each into a new folder, and to resume unfinished ones.
        allow_imports: The modules from which the steps that recipes name may be imported. Records never hold consent.
        workers: The number of processes. The default is one for each core.
        say: Receives a message as each step begins.
        progress: Receives the number of items done in a step, and their total.

    Returns:
        The steps. One that fails is among the problems, and what depends on it is skipped.

    Raises:
        RetailkitError: The folder is in no project and holds no output.
    """
    with messages_to(say):
        return _build(folder, dry_run, retrain, allow_imports, workers, progress)


def _build(
    folder: StrPath,
    dry_run: bool,
    retrain: bool,
    allow_imports: Sequence[str],
    workers: int | None,
    progress: Progress | None,
) -> BuildResult:
    project = Project.find(folder) if Path(folder).is_dir() else None
    root, problems, notes = project.root if project else Path(folder), list[Problem](), list[str]()
    records, steps, waiting = find_outputs(root, problems, notes), list[BuildStep](), list[Provenance]()
    if not (project or records or problems):
        raise FileError(root.resolve(), "is in no project, and holds nothing that retailkit made; check the path")
    for record in records:
        if record.in_project and not (dry_run or record.file):  # the project may have come without its hidden folder
            note_place(record.folder)
    for record in records:
        with listing_errors(root, problems):
            reasons, remarks = examine(record, waiting, root)
            name, trains = name_of(record, root), is_run(record)
            notes += [f"{name}: {remark}" for remark in remarks]
            if not reasons:
                continue
            obstacle = _obstacle(record, records, [] if dry_run else waiting, retrain)
            step = partial(BuildStep, name, "; ".join(reasons))
            waiting.append(record)
            if obstacle or dry_run:
                steps.append(step("skipped" if obstacle else "would retrain" if trains else "would remake"))
                notes += [f"{name} is left: {obstacle}"] if obstacle else []
                continue
            logger.info(f"Making {name} again: {'; '.join(reasons)}")
            out = _next_run(record, records) if trains and reasons != [UNFINISHED] else record.output
            try:
                result = _remake(
                    record, out, allow_imports=allow_imports, workers=workers, say=logger.info, progress=progress
                )
            except RetailkitError as error:
                steps.append(step("failed"))
                problems.append(Problem(name, f"could not be made again: {error}"))
                continue
            waiting.pop()
            steps.append(step("retrained" if trains else "remade", out))
            notes += [f"{name}: {note}" for kind in ("warnings", "notes") for note in getattr(result, kind, ())]
            problems += [Problem(name, str(problem)) for problem in getattr(result, "problems", ())]
    return BuildResult(root, tuple(steps), notes=tuple(notes), problems=tuple(problems))


def _obstacle(
    record: Provenance, records: Sequence[Provenance], waiting: Sequence[Provenance], retrain: bool
) -> str | None:
    """Why an outdated output is not made again, if it is not."""
    if is_run(record) and _is_superseded(record, records):
        return "it diverged, or a later run has replaced it"
    if record.arguments is None:
        return "its settings are not all known; repeat the command that made it"
    if is_run(record) and not retrain:
        return "runs are trained again only with `retrain`"
    return "an output that it is made from is still outdated" if made_from(record, waiting) else None


def _next_run(record: Provenance, records: Sequence[Provenance]) -> Path:
    """After `a` comes `a-2`, and after that repeat of it `a-3`. Any other number is part of the run's name."""
    first = record.folder.with_name(re.sub(r"-\d+$", "", record.folder.name) or record.folder.name)
    is_repeat = any(other.output == first and arguments_now(other) == arguments_now(record) for other in records)
    return free_name(first.parent, first.name if is_repeat else record.folder.name, "", lambda _: False)


def _remake(record: Provenance, out: Path, **extras: Any) -> Any:
    """`extras` are passed on to the stages that take them."""
    declared = stage_of(record).function
    function: Any = resolve_name(f"retailkit.{declared}") if isinstance(declared, str) else declared
    accepted = inspect.signature(function).parameters
    extras = {key: value for key, value in {"out": out, **extras}.items() if key in accepted}
    return function(**arguments_now(record), **extras)


def _is_superseded(record: Provenance, records: Sequence[Provenance]) -> bool:
    """Whether a run diverged, or a later one has repeated it or started from it."""
    if is_classifier_run(record.folder) and read_run(record.folder)["state"] == "stopped":
        return True
    begun, arguments = os.path.getmtime(record.folder / RUN), arguments_now(record)
    later = (other for other in records if is_run(other) and os.path.getmtime(other.folder / RUN) > begun)
    return any(is_made_from(other, record) or (arguments and arguments_now(other) == arguments) for other in later)
