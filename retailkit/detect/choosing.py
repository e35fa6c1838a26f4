"""Which detector crops footage where the user names none."""

from collections.abc import Sequence
from pathlib import Path

from retailkit.detect.detector import is_model_name, is_open_vocabulary
from retailkit.project.project import Project, project_around

TAUGHT = "runs/detector"
"""Where `detector teach` and `detector train` leave a project's detector."""


def default_detector(near: Path, prompts: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The detector and its prompts, for the project that `near` lies in, or else that of the current folder.

    That is the one in its settings, or its taught one, or the open one. Only an open one can follow `prompts`.
    """
    project = project_around(near) or Project.find()
    if project is None:
        return "open", prompts
    taught = project.root / TAUGHT / "detector.onnx"
    detector = model_in(project, project.settings.detector) or (str(taught) if taught.is_file() else "open")
    if is_open_vocabulary(detector):
        return detector, prompts or project.settings.prompts
    return ("open" if prompts else detector), prompts


def model_in(project: Project, setting: str) -> str:
    """A setting that names a model, with a path starting at the project."""
    is_name = setting in ("", "motion") or is_model_name(setting, project.root)
    return setting if is_name else str(project.path(setting))
