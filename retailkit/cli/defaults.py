"""What a command takes from its project where the user gives nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from retailkit.errors import RetailkitError

if TYPE_CHECKING:
    from retailkit.data import Project


def find_project() -> "Project | None":
    from retailkit.data import Project

    return Project.find()


def project_path(given: Path | None, folder: str, what: str) -> Path:
    """The path that the user gave, or else that folder of the project."""
    if given is None and (project := find_project()):
        return project.root / folder
    if given is None:
        raise RetailkitError(f"give {what}, or run this inside a project (see `retailkit init`)")
    return given


def project_options(*sources: Path, **given: Any) -> dict[str, Any]:
    """The options that the user gave, with the project's `seed`, `hands` or `classes` for those that are None."""
    from retailkit.project.defaults import project_arguments

    defaults = {"classes": (), **project_arguments(find_project(), *sources)}
    return {key: defaults[key] if value is None else value for key, value in given.items()}


def sheet_folder(given: Path | None, folder: Path) -> Path:
    """Where the user said, or here; but never inside the folder that the sheet is about, where it would pass for
    data."""
    return given or (folder.resolve().parent if Path.cwd().is_relative_to(folder.resolve()) else Path())
