"""The stored record of what an output was made from."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter

from retailkit._core.fingerprint import Fingerprint, digest
from retailkit._core.paths import relative_path
from retailkit._core.private_paths import hidden, is_handed_on, revealed
from retailkit._core.records import RecordFormat
from retailkit.errors import FileError, Problem

PROVENANCE = ".retailkit-provenance"
UNFINISHED = "it is unfinished"
_FORMAT = RecordFormat("provenance", "delete it, and repeat the command that made this folder", version=2)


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
        file: The output's path from the folder, where it is one file, or a published folder that keeps no record.
        in_project: Whether it was made in a project, which then knows its place.
        kept_in: Where the record was written, if the output lies outside that folder.
    """

    folder: Path
    stage: str
    arguments: dict[str, Any] | None
    inputs: Sequence[Input]
    datasets: Sequence[Path] = ()
    follows: Sequence[str] = ()
    file: str = ""
    finished: bool = False
    in_project: bool = False
    kept_in: str = ""

    @property
    def output(self) -> Path:
        return self.folder / self.file

    @property
    def name(self) -> str:
        """That of the record's own file."""
        return f"{PROVENANCE}{f'-{digest([self.file])}' if self.file else ''}.json"

    @classmethod
    def read(cls, path: Path) -> Self:
        def restore(value: dict[str, Any]) -> Any:
            if "$path" not in value:
                return value
            # The second serves where the folder has been moved, and a link left in its place.
            stored = revealed(value["$path"])
            places = [Path(os.path.abspath(base / stored)) for base in (path.parent.resolve(), path.parent)]
            return next(filter(Path.exists, places), places[0])

        try:
            record = json.loads(json.dumps(_FORMAT.read(path)), object_hook=restore)
            return TypeAdapter(cls).validate_python(record | {"folder": path.parent})
        except (ValueError, TypeError) as error:
            raise FileError(path, f"is damaged; {_FORMAT.remedy}") from error

    def save(self) -> None:
        record = {key: value for key, value in vars(self).items() if key != "folder"}
        _FORMAT.write(self.folder / self.name, _as_stored(record, self.folder))

    def finish(self, problems: Iterable[Problem] = ()) -> None:
        """Save as finished, unless a problem says that one of the output's own files could not be written."""
        replace(self, finished=not any(problem.file.startswith(f"{self.folder}/") for problem in problems)).save()


def changed_arguments(record: Provenance, arguments: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The recorded and the given value of each argument that differs. Any that either lacks is not compared."""
    recorded = record.arguments or {}
    wanted = {key: arguments.get(key, value) for key, value in recorded.items()}
    changed = changed_settings(_as_stored(recorded, record.folder), _as_stored(wanted, record.folder))
    return {key.removesuffix(".$path"): values for key, values in changed.items()}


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


def name_from(path: Path, folder: Path) -> str:
    """What to call an input in a message about the output in `folder`."""
    return _shortest_path(path, folder).replace("../", "")


def _shortest_path(path: Path, folder: Path) -> str:
    """Through a link where that is nearer, as for a project whose `target` lies on another disk and stays there."""
    spellings = [relative_path(path, folder)]
    with suppress(ValueError):  # on another Windows drive
        linked = os.path.relpath(path, folder.resolve())
        if (folder / linked).resolve() == path.resolve():
            spellings.append(Path(linked).as_posix())
    return min(spellings, key=lambda spelling: spelling.count("../"))


def _as_stored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        path = _shortest_path(Path(value), folder)
        return {"$path": hidden(path, folder) if is_handed_on(folder) else path}

    return json.loads(json.dumps(values, default=plain))
