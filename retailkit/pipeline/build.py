"""`build_project`: makes again whatever is outdated in a project."""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from retailkit.errors import Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.labels.reading import read_again
from retailkit.parallel.map import Progress
from retailkit.pipeline.outputs import (
    TRAINING,
    current_arguments,
    examine,
    find_outputs,
    is_made_from,
    listing_errors,
    name_of,
    waiting_sources,
)
from retailkit.project.defaults import require_project
from retailkit.project.runs import RUN, is_classifier_run, read_run
from retailkit.store.paths import free_name
from retailkit.store.provenance import UNFINISHED, Provenance

_FUNCTIONS = {
    "synth": "synth.job:remake_level",
    "match": "match:match_images",
    "split": "split:split_dataset",
    "listed boxes": "labels.listed_boxes:write_listed_boxes",
    "labels convert": "labels:convert_labels",
    "labels crop": "labels:crop_labels",
    "detector train": "detect:train_detector",
    "adapt": "pipeline.adaptation:retrain",
    "catalogue": "pipeline.adaptation:retrain",
    "calibrate": "adapt:calibrate_run",
    "evaluate": "adapt:evaluate_run",
    "export": "adapt:export_run",
}
"""For each stage, the function that takes its recorded arguments. It is imported only when needed."""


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
    workers: int | None = None,
    say: Callable[[str], None] = lambda _: None,
    progress: Progress | None = None,
) -> BuildResult:
    """Make each outdated output again, after those that it depends on, with the settings that it was made with.

    Args:
        folder: A project, or a folder in one.
        dry_run: Whether only to say what would be done.
        retrain: Whether to train outdated runs again, each into a new folder, and to resume unfinished ones.
        workers: The number of processes. The default is one for each core.
        say: Receives a message as each step begins.
        progress: Receives the number of items done in a step, and their total.

    Returns:
        The steps. One that fails is among the problems, and what depends on it is skipped.

    Raises:
        RetailkitError: The folder is in no project.
    """
    root, problems = require_project(folder).root, list[Problem]()
    records, steps, notes, waiting = find_outputs(root, problems), list[BuildStep](), list[str](), list[Provenance]()
    for record in records:
        with listing_errors(root, problems):
            (reasons, remarks), name = examine(record, waiting, root), name_of(record, root)
            notes += [f"{name}: {remark}" for remark in remarks]
            if not reasons:
                continue
            step, is_run = partial(BuildStep, name, "; ".join(reasons)), record.stage in TRAINING
            blocked = not dry_run and waiting_sources(record, waiting)
            waiting.append(record)
            if blocked or record.arguments is None or (is_run and not (retrain and _is_current_run(record, records))):
                steps.append(step("skipped"))
                continue
            if dry_run:
                steps.append(step("would retrain" if is_run else "would remake"))
                continue
            say(f"Making {name} again: {'; '.join(reasons)}")
            out = record.folder / record.file
            if is_run and reasons != [UNFINISHED]:
                out = free_name(out.parent, re.sub(r"-\d+$", "", out.name), "", lambda _: False)
            try:
                result = _remake(record, out, workers=workers, say=say, progress=progress)
            except RetailkitError as error:
                steps.append(step("failed"))
                problems.append(Problem(name, f"could not be made again: {error}"))
                continue
            waiting.pop()
            steps.append(step("retrained" if is_run else "remade", out))
            notes += [f"{name}: {note}" for kind in ("warnings", "notes") for note in getattr(result, kind, ())]
            problems += [Problem(name, str(problem)) for problem in getattr(result, "problems", ())]
    return BuildResult(root, tuple(steps), tuple(notes), tuple(problems))


def _remake(record: Provenance, out: Path, **extras: Any) -> Any:
    """`extras` are passed on to the stages that take them."""
    function, arguments = resolve_name(f"retailkit.{_FUNCTIONS[record.stage]}"), current_arguments(record)
    if "labels" in arguments:
        arguments = arguments | {"labels": read_again(**arguments["labels"])}
    extras["out"] = out.parent if record.stage == "evaluate" else out
    extras["match"] = record.stage == "catalogue"
    accepted = inspect.signature(function).parameters
    return function(**arguments, **{key: value for key, value in extras.items() if key in accepted})


def _is_current_run(record: Provenance, records: Sequence[Provenance]) -> bool:
    """Not one that diverged, and not one that a later run has repeated or started from."""
    if is_classifier_run(record.folder) and read_run(record.folder)["state"] == "stopped":
        return False
    begun, arguments = os.path.getmtime(record.folder / RUN), current_arguments(record)
    later = (other for other in records if other.stage in TRAINING and os.path.getmtime(other.folder / RUN) > begun)
    return not any(is_made_from(other, record) or current_arguments(other) == arguments for other in later)
