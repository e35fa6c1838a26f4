"""The demo's three cameras."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from retailkit._core.parallel import parallel_map
from retailkit._core.writing import write_atomic
from retailkit.capture import CameraSettings, Rig
from retailkit.demo.footage import Footage
from retailkit.demo.products import PRODUCTS
from retailkit.errors import Problem
from retailkit.imaging.images import encode_image
from retailkit.project.project import Project

CAMERAS = "left", "middle", "right"
_SIZE_WH, _FPS, _FRAMES = (768, 432), 12, 30


class Take(NamedTuple):
    product: int
    number: int

    @property
    def name(self) -> str:
        return PRODUCTS[self.product][0]


TAKES = [Take(product, number) for product in range(len(PRODUCTS)) for number in range(3)]
MISLABELLED, WRONG_LABEL = Take(product=4, number=3), "green-tea"
"""One more take, which is captured under the wrong name for `clean` to find."""


def film(folder: Path, takes: list[Take], cameras: tuple[str, ...] = CAMERAS) -> list[list[Path]]:
    """Write the videos of each take, one for each camera."""
    folder.mkdir(parents=True, exist_ok=True)
    return list(parallel_map(partial(_film_take, folder.absolute(), cameras), takes))


def capture_demo(project: Project) -> tuple[Path | None, list[Problem]]:
    """Film the takes into `footage/` and capture them. Returns the last take's sheet."""
    labels = {MISLABELLED: WRONG_LABEL} | {take: take.name for take in TAKES}
    footage = dict(zip(labels, film(project.root / "footage", list(labels)), strict=True))
    sheet, problems = None, list[Problem]()
    for take, videos in footage.items():
        cameras = [
            CameraSettings(name=camera, source=str(video), fps=_FPS)
            for camera, video in zip(CAMERAS, videos, strict=True)
        ]
        with Rig(cameras, project.root / "target", detector="motion", classes=project.classes()) as rig:
            result = rig.take(labels[take])
        sheet, problems = result.sheet, [*problems, *result.problems]
    return sheet, problems


def _film_take(folder: Path, cameras: tuple[str, ...], take: Take) -> list[Path]:
    videos = [folder / f"{take.name}-{take.number + 1}-{camera}.mjpeg" for camera in cameras]
    for camera, video in zip(cameras, videos, strict=True):
        if not video.exists():
            footage = Footage(take.product, take.number, CAMERAS.index(camera), _SIZE_WH, _FRAMES / _FPS)
            write_atomic(
                video, b"".join(encode_image(footage.shot(frame / _FPS).image, quality=85) for frame in range(_FRAMES))
            )
    return videos
