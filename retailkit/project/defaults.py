"""What jobs take from their project."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from retailkit.data.manifest import made_by
from retailkit.errors import FileError
from retailkit.files import StrPath
from retailkit.project.project import PROJECT_FILE, Project, ProjectSettings


def project_arguments(project: Project | None, *sources: StrPath) -> dict[str, Any]:
    """What jobs take from their project unless told otherwise. Its classes apply only where source/ is read."""
    settings = project.settings if project else ProjectSettings()
    hands = project.path(settings.hands) if project and settings.hands else None
    classes = {"classes": list(project.classes())} if project and reads_source(project, sources) else {}
    return {"seed": settings.seed, "hands": hands, **classes}


def reads_source(project: Project, sources: Iterable[StrPath]) -> bool:
    """Whether one of a job's sources is the project's `source/`, to which its products and levels apply."""
    return (project.root / "source").resolve() in [Path(folder).resolve() for folder in sources]


def project_root_around(path: Path) -> Path | None:
    """By its spelling first, since a project's folders may be links to another disk."""
    folders = *Path(os.path.abspath(path / "_")).parents, *path.resolve().parents
    return next((folder for folder in folders if (folder / PROJECT_FILE).is_file()), None)


def project_around(path: Path) -> Project | None:
    return Project.open(root) if (root := project_root_around(path)) else None


def require_project(folder: StrPath) -> Project:
    if not Path(folder).is_dir() or (project := Project.find(folder)) is None:
        raise FileError(Path(folder).resolve(), "is in no project; start one with `retailkit init`")
    return project


def empty_frames(project: Project | None) -> Path | None:
    """The whole frames that capture saved, if any. Each take's first one serves as a background for scenes."""
    folder = project.root / "target-frames" if project else None
    return folder if folder and made_by(folder)[0] == "capture frames" and any(folder.glob("*_000000.jpg")) else None
