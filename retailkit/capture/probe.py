"""Lists the camera devices, and measures what cameras deliver when they run together."""

import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from retailkit._core.opencv import cv2
from retailkit._core.types import StrPath
from retailkit.capture.live import open_readers, open_stream
from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.sheets import save_sheet
from retailkit.video.frames import DamagedFrame, Frame
from retailkit.video.sources import Camera, Source, find_sources, play

_RAW_BYTES_PER_PIXEL = {"YUYV": 2, "YUY2": 2, "UYVY": 2, "NV12": 1.5, "YU12": 1.5, "YV12": 1.5, "BGR3": 3, "RGB3": 3}
_MAX_DEVICES = 10  # that are tried where they cannot be listed
_USB2_MB_S = 24  # the most that one camera can reserve
_SLOW_DEVICE = (
    "in dim light a webcam lengthens its exposure, so add light; or it shares a USB controller, so try another port"
)


@dataclass(frozen=True)
class Device:
    """`path` stays the same while the camera stays in its USB port; `node` may change at any restart."""

    name: str
    path: str
    node: str


@dataclass
class CameraReport:
    """`error` says why it gave no picture. `shortfalls` explain where it gave less than was asked of it."""

    name: str
    source: str
    size_wh: tuple[int, int] | None = None
    format: str = ""
    fps: float = 0
    snapshot: Path | None = None
    error: str | None = None
    shortfalls: list[str] = field(default_factory=list)


def list_devices(root: Path = Path("/")) -> list[Device]:
    """The cameras. Linux's `by-id` names are not used, because two webcams of one model can share one."""
    if sys.platform != "linux":  # OpenCV cannot list them, so each number is tried until one does not open
        numbers = itertools.takewhile(_opens, map(str, range(_MAX_DEVICES)))
        return [Device(f"Camera {number}", number, f"index {number}") for number in numbers]
    stable = {link.resolve().name: link for link in sorted(root.glob("dev/v4l/by-path/*"), reverse=True)}
    devices = []
    for entry in sorted(root.glob("sys/class/video4linux/video*"), key=lambda entry: (len(entry.name), entry.name)):
        with suppress(OSError):
            if (entry / "index").read_text().strip() == "0":  # a webcam's second node carries only metadata
                node = root / "dev" / entry.name
                name = (entry / "name").read_text().strip()
                devices.append(Device(name, str(stable.get(entry.name, node)), str(node)))
    return devices


def _opens(number: str) -> bool:
    with suppress(FileError), closing(open_stream(*find_sources([number]))):
        return True
    return False


def probe_cameras(cameras: Camera | Sequence[Camera], snapshots: StrPath, *, seconds: float = 2) -> list[CameraReport]:
    """Open cameras together, and measure what they deliver.

    Args:
        cameras: As for `Rig`.
        snapshots: The folder that gets a picture from each camera, with its region drawn.
        seconds: How long to count frames.

    Returns:
        A report for each camera. One that gives no picture has its `error` there.

    Raises:
        RetailkitError: A camera's source does not exist, or two cameras are the same.
    """
    reports = {source: CameraReport(source.name, source.shown) for source in find_sources(cameras)}
    frames = _measure_live(reports, seconds)
    for source, report in reports.items():
        try:
            frame = frames[source] if source.live else _measure_footage(source, report)
            picture = frame.pixels() if frame else None
        except (RetailkitError, DamagedFrame) as error:
            report.error = str(error) or f"{source} sends damaged frames"
            continue
        if picture is None:
            if (
                source.kind == "device"
                and sum(other.kind == "device" for other in reports) > 1
                and _works_alone(source)
            ):
                cause = "works alone but not beside the others, which use up the USB bandwidth"
                report.error = f"{source} {cause}; move it to another USB controller"
            continue
        report.size_wh = picture.shape[1], picture.shape[0]
        region = source.settings.region
        if region:
            cv2.rectangle(picture, region[:2], region[2:], (0, 255, 0), 3)
        report.snapshot = save_sheet(picture, Path(snapshots), f"camera-{source.name}")
        report.shortfalls += shortfalls(source, report)
    return list(reports.values())


def shortfalls(source: Source, report: CameraReport) -> Iterator[str]:
    assert report.size_wh is not None
    width, height = report.size_wh
    asked = source.settings
    is_device = source.kind == "device"
    expected = {"size", "fps"} if is_device else asked.model_fields_set if source.live else set()
    if asked.region and (asked.region[2] > width or asked.region[3] > height):
        yield f"its region {list(asked.region)} reaches beyond its frame of {width}×{height}"
    if "size" in expected and report.size_wh != asked.size:
        why = "it lacks that mode, or the USB bus has no room for it"
        why = why if is_device else "set the size in the camera itself"
        yield f"gives {width}×{height}, not {asked.size[0]}×{asked.size[1]}: {why}"
    raw_mb_s = asked.size[0] * asked.size[1] * _RAW_BYTES_PER_PIXEL.get(report.format, 0) * asked.fps / 1e6
    if is_device and raw_mb_s > _USB2_MB_S:
        yield (
            f"sends raw {report.format}, not MJPG. That needs {raw_mb_s:.0f} MB/s at the size and rate asked, and "
            f"USB 2 gives a camera {_USB2_MB_S} at most: use a camera with MJPG, or a USB 3 controller for each"
        )
    elif "fps" in expected and report.fps < 0.9 * asked.fps:
        why = _SLOW_DEVICE if is_device else "the camera's own setting or the network limits it"
        yield f"gives {report.fps:.1f} frames a second, not {asked.fps:g}: {why}"


def _measure_live(reports: dict[Source, CameraReport], seconds: float) -> dict[Source, Frame | None]:
    """Fill in the reports of the live cameras, and return the last frame of each."""
    with open_readers(list(reports)) as readers:
        for source, reader in readers.items():
            try:
                reader.wait_until_open()
            except RetailkitError as error:
                reports[source].error = str(error)
                reader.stop()
        counts = {source: reader.frames for source, reader in readers.items()}
        started = time.monotonic()
        time.sleep(seconds if any(reader.latest for reader in readers.values()) else 0)
        for source, reader in readers.items():
            report = reports[source]
            report.format = reader.format
            report.fps = round((reader.frames - counts[source]) / (time.monotonic() - started), 1)
            if reader.fault() and not report.error:
                report.error = f"{source} opened, but is now {reader.fault()}"
    return {source: reader.latest for source, reader in readers.items()}


def _works_alone(source: Source) -> bool:
    with suppress(FileError), closing(open_stream(source)) as stream:
        return next(stream.pictures(), None) is not None
    return False


def _measure_footage(source: Source, report: CameraReport) -> Frame:
    frames = list(itertools.islice(play(source, report.shortfalls.append), 10))
    if not frames:
        raise RetailkitError(f"{source} has no frame that can be read")
    report.fps = round((len(frames) - 1) / max(frames[-1].time_s - frames[0].time_s, 1e-6), 1)
    report.format = "MJPG" if source.kind == "recording" else "images"
    if source.kind == "video":
        with closing(open_stream(source)) as decoder:
            report.format = decoder.format
    return frames[0]
