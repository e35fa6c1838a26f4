"""A take's streams on disk: for each camera, its JPEGs end to end and a list of their times. See docs/formats.md."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import Field

from retailkit._core.files import read_bytes
from retailkit._core.records import RecordFormat
from retailkit._core.settings import Settings, validate
from retailkit._core.writing import write_atomic
from retailkit.errors import FileError
from retailkit.project.project import CameraSettings
from retailkit.video.frames import Frame

_FORMAT = RecordFormat("recording", "copy it again")
_INFO = "recording.json"
_HEADER = b"frame,time,offset,length\n"
_MAX_FRAME_BYTES = 2**28  # a damaged list must not make us read gigabytes
UNCROPPED = "uncropped"
"""An empty file in a recording that was made to be cropped afterwards, until that is done."""


class RecordingInfo(Settings):
    take: str = Field(pattern=r"^[\w-]{1,60}$", description="letters, digits, - and _")
    product: str | None = Field(description="a name, or null")
    cameras: tuple[CameraSettings, ...] = Field(description="a list of cameras")


def is_recording(folder: Path) -> bool:
    return (folder / _INFO).is_file()


def uncropped(recordings: Path) -> list[Path]:
    """Those in a folder of recordings that still wait to be cropped, the oldest first."""
    return sorted(mark.parent for mark in recordings.glob(f"*/{UNCROPPED}"))


def stream_path(folder: Path, camera: str) -> Path:
    return folder / f"{camera}.mjpeg"


def write_info(folder: Path, info: RecordingInfo) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _FORMAT.write(folder / _INFO, info.model_dump())


def read_info(folder: Path) -> RecordingInfo:
    return validate(RecordingInfo, _FORMAT.read(folder / _INFO), folder / _INFO)


class Recorder:
    """A frame's line follows its bytes, so after a kill every listed frame is whole. It resumes after those that an
    earlier run of the same take, from a file, has listed."""

    def __init__(self, stream: Path) -> None:
        listed = list(_lines(stream)) if _times_path(stream).exists() else []
        self._last = listed[-1][0] if listed else -1
        write_atomic(_times_path(stream), _HEADER + b"".join(_line(*fields) for fields in listed))
        self._stream = stream.open("ab")
        self._times = _times_path(stream).open("ab")
        end = sum(listed[-1][2:]) if listed else 0
        if self._stream.tell() > end:  # a frame that got no line
            self._stream.seek(self._stream.truncate(end))

    def add(self, frame: Frame) -> None:
        if frame.index <= self._last:
            return
        data, offset = frame.jpeg(), self._stream.tell()
        try:
            self._stream.write(data)
            self._stream.flush()
            self._times.write(_line(frame.index, frame.time_s, offset, len(data)))
            self._times.flush()
        except OSError as error:
            error.filename = self._stream.name
            raise

    def close(self) -> None:
        with suppress(OSError), self._times:  # `add` has raised any failure to write
            self._stream.close()


class Spool:
    """Holds a camera's frames in a file without a name, which is gone when the program ends, even by a kill."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._listed: list[tuple[int, float, int]] = []

    def add(self, frame: Frame) -> None:
        self._listed.append((frame.index, frame.time_s, self._file.write(frame.jpeg())))

    def frames(self) -> Iterator[Frame]:
        self._file.seek(0)
        for index, time_s, length in self._listed:
            yield Frame(self._file.read(length), index, time_s)


def read_frames(stream: Path, report: Callable[[str], None]) -> Iterator[Frame]:
    listed = list(_lines(stream))
    with stream.open("rb") as file:
        for number, (index, time_s, offset, length) in enumerate(listed):
            file.seek(offset)
            data = file.read(length)
            if len(data) < length:
                report(f"is cut off: the last {len(listed) - number:,} frames are missing")
                return
            yield Frame(data, index, time_s)


def _times_path(stream: Path) -> Path:
    return stream.with_suffix(".csv")


def _line(index: int, time_s: float, offset: int, length: int) -> bytes:
    return b"%d,%.4f,%d,%d\n" % (index, time_s, offset, length)


def _lines(stream: Path) -> Iterator[tuple[int, float, int, int]]:
    for number, line in enumerate(read_bytes(_times_path(stream)).split(b"\n")[1:-1], 2):  # less a torn last line
        try:
            index, time_s, offset, length = line.split(b",")
            yield int(index), float(time_s), abs(int(offset)), min(abs(int(length)), _MAX_FRAME_BYTES)
        except ValueError:
            raise FileError(_times_path(stream), "damaged line; correct or delete it", number) from None
