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
    from retailkit.project.project import project_arguments

    defaults = {"classes": (), **project_arguments(find_project(), *sources)}
    return {key: defaults[key] if value is None else value for key, value in given.items()}


def sheet_folder(given: Path | None, folder: Path) -> Path:
    """Where the user said, or here; but never inside the folder that the sheet is about, where it would pass for
    data."""
    return given or (folder.resolve().parent if Path.cwd().is_relative_to(folder.resolve()) else Path())


def detector_options(detector: str | None, prompts: list[str] | None, obscure_faces: bool | None) -> dict[str, Any]:
    """The `detector`, `prompts` and `obscure_faces` that the user gave, or else the project's. The library itself
    chooses a detector where none is given."""
    from retailkit.detect.choosing import model_in
    from retailkit.detect.detector import is_open_vocabulary
    from retailkit.project.project import ProjectSettings

    project = find_project()
    settings = project.settings if project else ProjectSettings()
    faces = settings.obscure_faces
    faces = model_in(project, faces) if project and isinstance(faces, str) else faces
    return {
        "detector": detector,
        "prompts": prompts or (settings.prompts if detector and is_open_vocabulary(detector) else ()),
        "obscure_faces": faces if obscure_faces is None else obscure_faces and (faces or True),
    }


def open_detector_options(
    detector: str | None, prompts: list[str] | None, obscure_faces: bool | None
) -> dict[str, Any]:
    """As `detector_options`, for a job that needs an open-vocabulary detector, whichever the project crops with."""
    from retailkit.detect.choosing import default_detector
    from retailkit.detect.detector import is_open_vocabulary

    if detector is None:
        usual, _ = default_detector(Path(), ())
        detector = usual if is_open_vocabulary(usual) else "open"
    return detector_options(detector, prompts, obscure_faces)
