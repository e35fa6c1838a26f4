"""`build_project`: makes again whatever is outdated in a project."""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.labels.reading import read_again
from retailkit.parallel.map import Progress
from retailkit.pipeline.outputs import (
    examine,
    find_outputs,
    is_made_from,
    is_run,
    listing_errors,
    name_of,
    waiting_sources,
)
from retailkit.project.project import Project
from retailkit.project.provenance import arguments_now, note_place
from retailkit.project.runs import RUN, is_classifier_run, read_run
from retailkit.project.stages import STAGES, imported
from retailkit.store.paths import free_name
from retailkit.store.provenance import PROVENANCE, UNFINISHED, Provenance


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
class BuildResult:
    """`steps` are in the order of the work, and empty where all is up to date. `notes` include the stages' warnings."""

    folder: Path
    steps: tuple[BuildStep, ...]
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]


def build_project(
    folder: StrPath = ".",
    *,
    dry_run: bool = False,
    retrain: bool = False,
    allow_imports: Sequence[str] = (),
    workers: int | None = None,
    say: Callable[[str], None] = lambda _: None,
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
            say(f"Making {name} again: {'; '.join(reasons)}")
            if record.stage != "synth" and not record.file and not (record.folder / f"{PROVENANCE}.json").exists():
                notes.append(f"{name}: it is from before 0.3, so settings that it did not store have their defaults")
            out = _next_run(record, records) if trains and reasons != [UNFINISHED] else record.output
            try:
                result = _remake(record, out, allow_imports=allow_imports, workers=workers, say=say, progress=progress)
            except RetailkitError as error:
                steps.append(step("failed"))
                problems.append(Problem(name, f"could not be made again: {error}"))
                continue
            waiting.pop()
            steps.append(step("retrained" if trains else "remade", out))
            notes += [f"{name}: {note}" for kind in ("warnings", "notes") for note in getattr(result, kind, ())]
            problems += [Problem(name, str(problem)) for problem in getattr(result, "problems", ())]
    return BuildResult(root, tuple(steps), tuple(notes), tuple(problems))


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
    return "an output that it is made from is still outdated" if waiting_sources(record, waiting) else None


def _next_run(record: Provenance, records: Sequence[Provenance]) -> Path:
    """After `a` comes `a-2`, and after that repeat of it `a-3`. Any other number is part of the run's name."""
    first = record.folder.with_name(re.sub(r"-\d+$", "", record.folder.name) or record.folder.name)
    is_repeat = any(other.output == first and arguments_now(other) == arguments_now(record) for other in records)
    return free_name(first.parent, first.name if is_repeat else record.folder.name, "", lambda _: False)


def _remake(record: Provenance, out: Path, **extras: Any) -> Any:
    """`extras` are passed on to the stages that take them."""
    function, arguments = imported(str(STAGES[record.stage].function)), arguments_now(record)
    if "labels" in arguments:
        arguments = arguments | {"labels": read_again(**arguments["labels"])}
    extras["out"] = out.parent if record.stage == "evaluate" else out
    extras["match"] = record.stage == "catalogue"
    accepted = inspect.signature(function).parameters
    return function(**arguments, **{key: value for key, value in extras.items() if key in accepted})


def _is_superseded(record: Provenance, records: Sequence[Provenance]) -> bool:
    """Whether a run diverged, or a later one has repeated it or started from it."""
    if is_classifier_run(record.folder) and read_run(record.folder)["state"] == "stopped":
        return True
    begun, arguments = os.path.getmtime(record.folder / RUN), arguments_now(record)
    later = (other for other in records if is_run(other) and os.path.getmtime(other.folder / RUN) > begun)
    return any(is_made_from(other, record) or (arguments and arguments_now(other) == arguments) for other in later)
