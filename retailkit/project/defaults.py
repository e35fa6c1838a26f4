"""What jobs take from their project, and how their records keep track of that."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit.data.manifest import MANIFEST, made_by
from retailkit.errors import FileError
from retailkit.files import StrPath
from retailkit.project.project import PROJECT_FILE, Project, ProjectSettings
from retailkit.store.provenance import Input, Provenance


def project_arguments(project: Project | None, *sources: StrPath) -> dict[str, Any]:
    """What jobs take from their project unless told otherwise. Its classes apply only where source/ is read."""
    settings = project.settings if project else ProjectSettings()
    hands = project.path(settings.hands) if project and settings.hands else None
    classes = {"classes": list(project.classes())} if project and reads_source(project, sources) else {}
    return {"seed": settings.seed, "hands": hands, **classes}


def reads_source(project: Project, sources: Iterable[StrPath]) -> bool:
    """Whether one of a job's sources is the project's `source/`, to which its products and levels apply."""
    return (project.root / "source").resolve() in [Path(folder).resolve() for folder in sources]


def followed_arguments(output: Path, arguments: Mapping[str, Any], *sources: StrPath) -> list[str]:
    """Those of a job's arguments that have the values of the project in which its output lies."""
    with suppress(FileError):  # the job itself does not need the project's files
        if project := project_around(output):
            values = project_arguments(project, *sources).items()
            return [key for key, value in values if key in arguments and _same(arguments[key], value)]
    return []


def project_root_around(path: Path) -> Path | None:
    """By its spelling first, since a project's folders may be links to another disk."""
    folders = *Path(os.path.abspath(path / "_")).parents, *path.resolve().parents
    return next((folder for folder in folders if (folder / PROJECT_FILE).is_file()), None)


def project_around(path: Path) -> Project | None:
    return Project.open(root) if (root := project_root_around(path)) else None


def _same(first: object, second: object) -> bool:
    return (
        first.resolve() == second.resolve() if isinstance(first, Path) and isinstance(second, Path) else first == second
    )


def arguments_now(record: Provenance) -> dict[str, Any]:
    """A job's recorded arguments, with today's values for those that follow the project."""
    arguments = record.arguments or {}
    if not record.follows or (project := project_around(record.folder)) is None:
        return arguments
    now = project_arguments(project, project.root / "source")
    return arguments | {key: now[key] for key in record.follows}


def record_in_project(
    output: Path, stage: str, arguments: dict[str, Any] | None, inputs: Callable[[], list[Input]]
) -> None:
    """Record a finished folder or file for `build`. Outside a project that would only take time and leave litter."""
    if project_root_around(output):
        folder, file = (output, "") if output.is_dir() else (output.parent, output.name)
        Provenance(
            folder, stage, arguments, inputs(), [output] if (output / MANIFEST).is_file() else [], file=file
        ).finish()


def require_project(folder: StrPath) -> Project:
    if not Path(folder).is_dir() or (project := Project.find(folder)) is None:
        raise FileError(Path(folder).resolve(), "is in no project; start one with `retailkit init`")
    return project


def empty_frames(project: Project | None) -> Path | None:
    """The whole frames that capture saved, if any. Each take's first one serves as a background for scenes."""
    folder = project.root / "target-frames" if project else None
    return folder if folder and made_by(folder)[0] == "capture frames" and any(folder.glob("*_000000.jpg")) else None
