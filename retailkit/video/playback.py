"""Frames from files: all of them, with the same times on every run."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.types import Progress
from retailkit.data.folders import scan
from retailkit.errors import FileError
from retailkit.imaging.images import read_image
from retailkit.video import recording
from retailkit.video.frames import Frame
from retailkit.video.sources import Source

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
