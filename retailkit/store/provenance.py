"""What an output was made from, and the one function that says why it is outdated."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter

from retailkit.errors import FileError, Problem
from retailkit.store.fingerprint import Fingerprint, digest
from retailkit.store.paths import relative_path
from retailkit.store.records import RecordFormat

PROVENANCE = ".retailkit-provenance"
UNFINISHED = "it is unfinished"
_FORMAT = RecordFormat("provenance", "delete it, and repeat the command that made this folder")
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


class Input(NamedTuple):
    """A file or folder that a job read, with the aspects of it that bear on the output."""

    path: Path
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Provenance:
    """The record that a stage keeps in the folder that it writes. Paths are stored relative to that folder.

    Attributes:
        arguments: Those of the stage's function, with which it makes the output again; None where it cannot.
        datasets: The datasets that it made.
        follows: The arguments that had the project's values, and change with the project.
        file: The output's name, where it is one file in the folder.
    """

    folder: Path
    stage: str
    arguments: dict[str, Any] | None
    inputs: Sequence[Input]
    datasets: Sequence[Path] = ()
    follows: Sequence[str] = ()
    file: str = ""
    finished: bool = False

    @classmethod
    def read(cls, path: Path) -> Self:
        def restore(value: dict[str, Any]) -> Any:
            if "$path" not in value:
                return value
            # The second serves where the folder has been moved, and a link left in its place.
            places = [Path(os.path.abspath(base / value["$path"])) for base in (path.parent.resolve(), path.parent)]
            return next(filter(Path.exists, places), places[0])

        try:
            record = json.loads(json.dumps(_FORMAT.read(path)), object_hook=restore)
            return TypeAdapter(cls).validate_python(record | {"folder": path.parent})
        except (ValueError, TypeError) as error:
            raise FileError(path, f"is damaged; {_FORMAT.remedy}") from error

    def save(self) -> None:
        record = {key: value for key, value in vars(self).items() if key != "folder"}
        name = f"{PROVENANCE}{f'-{digest([self.file])}' if self.file else ''}.json"
        _FORMAT.write(self.folder / name, _as_stored(record, self.folder))

    def finish(self, problems: Iterable[Problem] = ()) -> None:
        """Save as finished, unless a problem says that one of the output's own files could not be written."""
        replace(self, finished=not any(problem.file.startswith(f"{self.folder}/") for problem in problems)).save()


def why_outdated(
    record: Provenance, arguments: Mapping[str, Any], fingerprint_now: Callable[[Input], Fingerprint]
) -> list[str]:
    """The reasons why an output is not what its job would make now. None means that it is up to date.

    `arguments` are those that the job would get now. Any that are left out, and any aspects that `fingerprint_now`
    leaves out, are not compared.
    """
    reasons = [] if record.finished else [UNFINISHED]
    recorded = record.arguments or {}
    wanted = {key: arguments.get(key, value) for key, value in recorded.items()}
    for key, (old, new) in changed_settings(*(_as_stored(each, record.folder) for each in (recorded, wanted))).items():
        numbers = isinstance(old, int | float) and isinstance(new, int | float)
        reasons.append(f"the setting {key.removesuffix('.$path')} changed{f' from {old} to {new}' if numbers else ''}")
    for item in record.inputs:
        now = fingerprint_now(item)
        if changed := [aspect for aspect, then in item.fingerprint.items() if now.get(aspect, then) != then]:
            name = _shortest_path(item.path, record.folder).replace("../", "")
            reasons.append(f"in {name}, {_REASONS[changed[0]]}" if changed[0] in _REASONS else f"{name} changed")
    return list(dict.fromkeys(reasons))


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each setting that differs. Those in nested tables have dotted keys."""
    changed: dict[str, tuple[Any, Any]] = {}
    for key in {**old, **new}:
        values = old.get(key), new.get(key)
        if any(isinstance(value, dict) for value in values):
            inner = changed_settings(*(value if isinstance(value, dict) else {} for value in values))
            changed |= {f"{key}.{name}": pair for name, pair in inner.items()}
        elif values[0] != values[1]:
            changed[key] = values
    return changed


def _shortest_path(path: Path, folder: Path) -> str:
    """Through a link where that is nearer, as for a project whose `target` lies on another disk and stays there."""
    spellings = [relative_path(path, folder)]
    with suppress(ValueError):  # on another Windows drive
        if (folder / (linked := os.path.relpath(path, folder.resolve()))).resolve() == path.resolve():
            spellings.append(Path(linked).as_posix())
    return min(spellings, key=lambda spelling: spelling.count("../"))


def _as_stored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else {"$path": _shortest_path(Path(value), folder)}

    return json.loads(json.dumps(values, default=plain))
