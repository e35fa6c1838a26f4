"""Which detector crops footage where the user names none."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.types import StrPath
from retailkit.detect.detector import CONFIDENCE, Detector, as_detector, is_model_name, is_open_vocabulary
from retailkit.detect.faces import FaceDetector, open_face_detector
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.errors import MissingExtraError, RetailkitError
from retailkit.project.project import Project, project_around
from retailkit.video.sources import Source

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


@dataclass(frozen=True)
class Cropping:
    """`detector` is None for the motion detector, of which each camera needs its own. `faces` finds those to obscure.
    `identity` stands for both, with their confidence."""

    detector: Detector | None = None
    margin: float = 0
    standing: bool = False
    frames: bool = False
    faces: FaceDetector | None = None
    identity: tuple[object, ...] = ()

    @property
    def looks_ahead(self) -> bool:
        """Whether the footage must be there as a whole before it can be cropped."""
        return isinstance(self.detector, OpenDetector) or self.faces is not None

    def marks(self, sources: Sequence[Source]) -> dict[bool, str]:
        """The end of a crop's name, by whether the cameras are live and so may drop frames. Releases agree on it."""
        regions = [source.settings.region for source in sources]
        settings = {live: (*self.identity, self.margin, self.standing, live, regions) for live in (False, True)}
        return {live: f"-{content_hash(repr(values).encode())[:4]}" for live, values in settings.items()}


def open_cropping(
    detector: Detector | StrPath,
    prompts: Sequence[str],
    confidence: float | None,
    margin: float,
    standing: bool,
    frames: bool,
    obscure_faces: bool | StrPath,
) -> Cropping:
    """From the arguments of a `Rig`."""
    if not 0 <= margin <= 1:
        raise RetailkitError(f"the margin must be from 0 to 1, not {margin}")
    if prompts and detector == "motion":
        raise RetailkitError("`prompts` are for the open-vocabulary detector; give `detector='open'` too")
    opened = None if detector == "motion" else as_detector(detector, confidence, prompts)
    model = file_hash(detector) or detector if isinstance(detector, str | os.PathLike) else type(detector).__name__
    identity: tuple[object, ...] = model, CONFIDENCE if confidence is None else confidence
    if isinstance(opened, OpenDetector):
        identity = opened.identity, confidence
    faces = face_detector(obscure_faces, opened)
    return Cropping(opened, margin, standing, frames, faces, (*identity, "faces") if faces else identity)


def face_detector(obscure_faces: bool | StrPath, detector: Detector | None) -> FaceDetector | None:
    """The open detector where it is installed: it errs less than YuNet, and few frames of a take are looked at."""
    if not obscure_faces:
        return None
    if obscure_faces is True:
        with suppress(MissingExtraError):
            return detector if isinstance(detector, OpenDetector) else OpenDetector()
    return open_face_detector(obscure_faces)
