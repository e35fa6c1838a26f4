"""What a command takes from its project where the user gives nothing."""

from pathlib import Path
from typing import TYPE_CHECKING

from retailkit.errors import RetailkitError

if TYPE_CHECKING:
    from retailkit.data import Project


def in_project(given: Path | None, project: "Project | None", folder: str, what: str) -> Path:
    """The path that the user gave, or else the project's."""
    if given is not None:
        return given
    if project is None:
        raise RetailkitError(f"give {what}, or run this inside a project (see `retailkit init`)")
    return project.root / folder


def project_seed(given: int | None, project: "Project | None") -> int:
    """The seed that the user gave, or else the project's, or else 0."""
    return given if given is not None else project.settings.seed if project else 0


def sheet_folder(given: Path | None, folder: Path) -> Path:
    """Where the user said, or here; but never inside the folder that the sheet is about, where it would pass for
    data."""
    return given or (folder.resolve().parent if Path.cwd().is_relative_to(folder.resolve()) else Path())


def project_hands(given: Path | None, project: "Project | None") -> Path | None:
    return given or (project.path(project.settings.hands) if project and project.settings.hands else None)


def owner(project: "Project | None", *sources: Path) -> "Project | None":
    """The project, where one of these is its source/. Its products and levels then apply."""
    return project if project and (project.root / "source").resolve() in map(Path.resolve, sources) else None
