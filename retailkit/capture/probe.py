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
from retailkit.capture.live import LiveReader, Stream
from retailkit.errors import RetailkitError
from retailkit.imaging.sheets import save_sheet
from retailkit.video.frames import DamagedFrame, Frame
from retailkit.video.sources import Camera, Source, find_sources, play

_RAW_BYTES_PER_PIXEL = {"YUYV": 2, "YUY2": 2, "UYVY": 2, "NV12": 1.5, "YU12": 1.5, "YV12": 1.5, "BGR3": 3, "RGB3": 3}
_MOST_DEVICES = 10
_USB2_MB_S = 24  # the most that one camera can reserve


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
        numbers = itertools.takewhile(_opens, map(str, range(_MOST_DEVICES)))
        return [Device(f"Camera {number}", number, f"index {number}") for number in numbers]
    stable = {link.resolve().name: link for link in sorted(root.glob("dev/v4l/by-path/*"), reverse=True)}
    devices = []
    for entry in sorted(root.glob("sys/class/video4linux/video*"), key=lambda entry: (len(entry.name), entry.name)):
        with suppress(OSError):
            if (entry / "index").read_text().strip() == "0":  # a webcam's second node carries only metadata
                node = root / "dev" / entry.name
                devices.append(
                    Device((entry / "name").read_text().strip(), str(stable.get(entry.name, node)), str(node))
                )
    return devices


def _opens(number: str) -> bool:
    with closing(Stream(*find_sources([number]))) as stream:
        return stream.opened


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
    sources = find_sources(cameras)
    reports = {source.name: CameraReport(source.name, source.shown) for source in sources}
    frames = _measure([source for source in sources if source.live], reports, seconds)
    for source in sources:
        report = reports[source.name]
        try:
            frame = frames.get(source.name) if source.live else _peek(source, report)
            picture = frame.pixels() if frame else None
        except (RetailkitError, DamagedFrame) as error:
            report.error = str(error) or f"{source} sends damaged frames"
            continue
        if picture is not None:
            report.size_wh = picture.shape[1], picture.shape[0]
            if region := source.settings.region:
                cv2.rectangle(picture, region[:2], region[2:], (0, 255, 0), 3)
            report.snapshot = save_sheet(picture, Path(snapshots), f"camera-{source.name}")
            report.shortfalls += shortfalls(source, report)
    return list(reports.values())


def shortfalls(source: Source, report: CameraReport) -> Iterator[str]:
    assert report.size_wh is not None
    (width, height), asked, device = report.size_wh, source.settings, source.kind == "device"
    if asked.region and (asked.region[2] > width or asked.region[3] > height):
        yield f"its region {list(asked.region)} reaches beyond its frame of {width}×{height}"
    if report.size_wh != asked.size and (device or (source.live and "size" in asked.model_fields_set)):
        why = "it lacks that mode, or the USB bus has no room for it" if device else "set the size in the camera itself"
        yield "gives {}×{}, not {}×{}: {}".format(width, height, *asked.size, why)
    slow = source.live and report.fps < 0.9 * asked.fps and (device or "fps" in asked.model_fields_set)
    if device and (depth := _RAW_BYTES_PER_PIXEL.get(report.format)):
        needs = asked.size[0] * asked.size[1] * depth * asked.fps / 1e6
        if needs > _USB2_MB_S:
            yield (
                f"sends raw {report.format}, not MJPG. That needs {needs:.0f} MB/s at the size and rate asked, "
                "and USB 2 "
                f"gives a camera {_USB2_MB_S} at most: use a camera with MJPG, or a USB 3 controller for each"
            )
            return
    if slow:
        why = (
            (
                "in dim light a webcam lengthens its exposure, so add light; or it "
                "shares a USB controller, so try another port"
            )
            if device
            else "the camera's own setting or the network limits it"
        )
        yield f"gives {report.fps:.1f} frames a second, not {asked.fps:g}: {why}"


def _measure(sources: Sequence[Source], reports: dict[str, CameraReport], seconds: float) -> dict[str, Frame | None]:
    readers, times = [LiveReader(source) for source in sources], {source.name: list[float]() for source in sources}
    try:
        for reader in readers:
            try:
                reader.wait_until_open()
            except RetailkitError as error:
                reports[reader.source.name].error = str(error)
                reader.stop()
        for reader in readers:
            reader.sink = lambda frame, seen=times[reader.source.name]: seen.append(frame.time_s)
        started = time.monotonic()
        time.sleep(seconds if any(reader.latest for reader in readers) else 0)
        for reader in readers:
            report, reader.sink = reports[reader.source.name], None
            report.format, report.fps = reader.format, round(len(times[report.name]) / (time.monotonic() - started), 1)
            if not report.error and (fault := reader.fault()):
                report.error = f"{reader.source} opened, but is now {fault}"
    finally:
        for step, reader in itertools.product((LiveReader.stop, LiveReader.join), readers):
            step(reader)
    for reader in readers if sum(source.kind == "device" for source in sources) > 1 else ():
        if reader.latest is None and reader.source.kind == "device":
            with closing(Stream(reader.source)) as alone:
                if alone.opened and alone.read():
                    cause = "works alone but not beside the others, which use up the USB bandwidth"
                    reports[reader.source.name].error = f"{reader.source} {cause}; move it to another USB controller"
    return {reader.source.name: reader.latest for reader in readers}


def _peek(source: Source, report: CameraReport) -> Frame | None:
    frames = list(itertools.islice(play(source, report.shortfalls.append), 10))
    if not frames:
        raise RetailkitError(f"{source} has no frame that can be read")
    report.fps = round((len(frames) - 1) / max(frames[-1].time_s - frames[0].time_s, 1e-6), 1)
    report.format = "MJPG" if source.kind == "recording" else "images"
    if source.kind == "video":
        from retailkit.video.decoding import codec_name

        report.format = codec_name(source)
    return frames[0]
