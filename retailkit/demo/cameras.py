"""The demo's three cameras."""

from functools import partial
from pathlib import Path

from retailkit.capture import CameraSettings, Rig
from retailkit.demo.footage import Footage
from retailkit.errors import Problem
from retailkit.imaging.images import encode_image
from retailkit.parallel.map import parallel_map
from retailkit.project.project import Project
from retailkit.store.atomic import write_atomic

_TAKES, _CAMERAS = 3, ("left", "middle", "right")
_SIZE_WH, _FPS, _FRAMES = (768, 432), 12, 30


def capture_demo(project: Project) -> tuple[Path | None, list[Problem]]:
    """Film each product's takes into `footage/` and capture them. Returns the last take's sheet."""
    takes = [(number, name, take) for number, name in enumerate(project.classes()) for take in range(_TAKES)]
    (project.root / "footage").mkdir(exist_ok=True)
    sheet, problems = None, list[Problem]()
    for (_, name, _), videos in zip(
        takes, list(parallel_map(partial(_film, project.root.absolute()), takes)), strict=True
    ):
        cameras = [
            CameraSettings(name=camera, source=str(video), fps=_FPS)
            for camera, video in zip(_CAMERAS, videos, strict=True)
        ]
        with Rig(cameras, project.root / "target", classes=project.classes()) as rig:
            result = rig.take(name)
        sheet, problems = result.sheet, [*problems, *result.problems]
    return sheet, problems


def _film(root: Path, task: tuple[int, str, int]) -> list[Path]:
    number, name, take = task
    videos = [root / "footage" / f"{name}-{take + 1}-{camera}.mjpeg" for camera in _CAMERAS]
    for camera, video in enumerate(videos):
        if not video.exists():
            footage = Footage(number, take, camera, _SIZE_WH, _FRAMES / _FPS)
            write_atomic(
                video, b"".join(encode_image(footage.shot(frame / _FPS).image, quality=85) for frame in range(_FRAMES))
            )
    return videos
