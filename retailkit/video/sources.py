"""What a camera's `source` turns out to be."""

import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.types import Progress
from retailkit.data.folders import scan
from retailkit.errors import FileError, RetailkitError, hide_passwords
from retailkit.imaging.images import read_image
from retailkit.project.project import CameraSettings
from retailkit.video import recording
from retailkit.video.frames import Frame, Window

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".ts", ".mpg", ".wmv")
Camera = CameraSettings | str | int | os.PathLike[str]
Kind = Literal["device", "address", "video", "folder", "recording"]


@dataclass(frozen=True)
class Source:
    """`place` may hold a password; `shown` never does. A recording that has no folder lies in a `spool`."""

    settings: CameraSettings
    kind: Kind
    place: str = field(repr=False)
    spool: recording.Spool | None = None

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def live(self) -> bool:
        return self.kind in ("device", "address")

    @property
    def shown(self) -> str:
        return hide_passwords(self.place)

    @property
    def video(self) -> str | None:
        """The name of the video or folder of frames that it plays, or that its recording was made from."""
        origin = str(self.settings.source)
        was_live = "://" in origin or origin.isdecimal() or origin.startswith("/dev/")
        return None if self.live or was_live else Path(os.path.abspath(origin)).name

    def window(self, frame: Frame) -> Window:
        """The part of a frame in which to look for products."""
        width, height = frame.size_wh
        left, top, right, bottom = region = self.settings.region or (0, 0, width, height)
        if left >= width or top >= height:
            raise RetailkitError(
                f"{self}: the region {list(region)} lies outside its frame of {width}×{height}; correct it"
            )
        return left, top, min(right, width), min(bottom, height)

    def __str__(self) -> str:
        return f"camera {self.name} ({self.shown})"


def find_sources(cameras: Camera | Sequence[Camera]) -> list[Source]:
    """Cameras given by their source alone are named cam1, cam2 and so on. A recording stands for all its cameras."""
    if isinstance(cameras, CameraSettings | str | int | os.PathLike):
        cameras = [cameras]
    sources = [source for number, camera in enumerate(cameras, 1) for source in _sources(camera, number)]
    if not sources:
        raise RetailkitError("no cameras; give `cameras`, or add [[cameras]] to retailkit.toml")
    for index, source in enumerate(sources):
        for other in sources[:index]:
            if source.name.lower() == other.name.lower():
                raise RetailkitError(
                    f"two cameras are named {source.name}; rename one, or crop one recording at a time"
                )
            if source.kind == other.kind == "device" and _device(source.place) == _device(other.place):
                raise RetailkitError(f"{source} and {other} are the same device; `retailkit cameras` lists them")
    return sources


def _sources(camera: Camera, number: int) -> Iterator[Source]:
    if not isinstance(camera, CameraSettings):
        camera = CameraSettings(name=f"cam{number}", source=camera if isinstance(camera, int) else os.fspath(camera))
    place = str(camera.source)
    path = Path(place).expanduser() if place.startswith("~/") else Path(place)
    if "://" in place:
        if not re.match(r"(?i)(rtsps?|https?)://", place):
            raise FileError(hide_passwords(place), "an address must start with rtsp://, rtsps://, http:// or https://")
        yield Source(camera, "address", place)
    elif place.isdecimal() or (os.path.exists(path) and stat.S_ISCHR(path.stat().st_mode)):
        yield Source(camera, "device", place)
    elif not place or not os.path.exists(path):
        raise FileError(
            re.sub(r".*@", "***@", place), "no such device, video or folder; `retailkit cameras` lists devices"
        )
    elif recording.is_recording(folder := path if path.is_dir() else path.parent) and (
        path.is_dir() or path.suffix == ".mjpeg"
    ):
        for recorded in recording.read_info(folder).cameras:
            stream = recording.stream_path(folder, recorded.name)
            if path.is_dir() or stream.name == path.name:
                yield Source(
                    recorded.model_copy(update={"region": camera.region or recorded.region}), "recording", str(stream)
                )
    else:
        yield Source(camera, "folder" if path.is_dir() else "video", str(path.absolute() if ":" in place else path))


def _device(place: str) -> str:
    return os.path.realpath(f"/dev/video{place}" if place.isdecimal() else place)


Report = Callable[[str], None]


def play(source: Source, report: Report) -> Iterator[Frame]:
    """`report` hears of frames that are lost to damage."""
    if source.spool:
        return source.spool.frames()
    if source.kind == "recording":
        return recording.read_frames(Path(source.place), report)
    if source.kind == "folder":
        return _folder(source, report)
    # PyAV must be imported after OpenCV, whose windows otherwise hang on Linux.
    from retailkit.video.decoding import read_video

    return read_video(source, report)


def replay(source: Source, total: int = 0, progress: Progress | None = None) -> Iterator[Frame]:
    """For footage whose damage has been reported, and whose `total` of frames is known from that pass."""
    for done, frame in enumerate(play(source, lambda _: None), 1):
        yield frame
        if progress:
            progress(done, total)


def fingerprint(source: Source) -> str:
    """The same for the same footage, wherever it lies, without reading all of it."""
    files = _frame_files(Path(source.place)) if source.kind == "folder" else [Path(source.place)]
    parts = [b"%d" % file.stat().st_size for file in files if file.is_file()]
    for file in filter(Path.is_file, (files[0], files[len(files) // 2])):
        with file.open("rb") as stream:
            parts.append(stream.read(2**20))
    return content_hash(b" ".join(parts))


def _folder(source: Source, report: Report) -> Iterator[Frame]:
    for index, file in enumerate(_frame_files(Path(source.place))):
        try:
            pixels = cv2.cvtColor(read_image(file), cv2.COLOR_RGB2BGR)
        except FileError as error:
            report(f"{file.name} {error.cause}")
            continue
        yield Frame(pixels, index, round(index / source.settings.fps, 4))


def _frame_files(folder: Path) -> list[Path]:
    """In the order of their numbers, gaps or not: 9.png comes before 10.png."""
    names = sorted(scan(folder).images, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(24), name))
    if not names:
        raise FileError(folder, "holds no frames; give the folder that has the images, or one recording")
    return [folder / name for name in names]
