"""Videos and network streams, through PyAV. Frames are read as a player shows them: upright, unsqueezed and in sRGB."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image
from retailkit._core.writing import pending_file
from retailkit.errors import FileError, hide_passwords
from retailkit.project.project import CameraSettings
from retailkit.video.frames import Frame, whole_jpeg

# isort: split
import av  # after OpenCV, whose windows otherwise hang on Linux
from av.video.reformatter import VideoReformatter

_UNREADABLE = "is not a video that can be read, or is cut off; copy or convert it again"
_MISSING_S = 0.3  # a file that ends less than this before its stated end is whole
_MISSING_FRACTION = 0.03  # the same for long files, whose stated length may be an estimate
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}  # UDP loses parts of frames
_TICK_S = Fraction(1, 1000)  # the unit of a written video's timestamps
_QUANTISER = "3"  # of MPEG-4, from 2 to 31; it keeps labels legible


def read_video(path: str, settings: CameraSettings, report: Callable[[str], None]) -> Iterator[Frame]:
    """Times are the file's own, from its first frame, unless the camera's settings state `fps`."""
    with closing(Decoder(path)) as decoder:
        by_count = "fps" in settings.model_fields_set
        step_s = 1 / (settings.fps if by_count else decoder.fps or settings.fps)
        first_s, time_s = None, -step_s
        whole = damaged = 0
        for index, (data, stamp_s) in enumerate(decoder.pictures()):
            first_s = stamp_s if first_s is None else first_s
            if by_count or stamp_s is None or first_s is None or stamp_s - first_s <= time_s:
                time_s += step_s
            else:
                time_s = stamp_s - first_s
            if data is None:
                damaged += 1
            else:
                whole += 1
                yield Frame(data, index, round(time_s, 4))
    if not whole:
        raise FileError(path, _UNREADABLE)
    if decoder.read_s < (1 - _MISSING_FRACTION) * decoder.stated_s - _MISSING_S:
        report(f"ends after {decoder.read_s:.1f} of its {decoder.stated_s:.1f} s; it is cut off or damaged")
    elif damaged:
        report(f"{damaged:,} of its frames are damaged")


def write_video(path: Path, images: Iterable[tuple[Image, float]]) -> None:
    """Write images, each at its time in seconds, as an MPEG-4 file that appears once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with pending_file(path) as pending, av.open(pending, "w") as container:
            stream = container.add_stream("mpeg4", options={"qmin": _QUANTISER, "qmax": _QUANTISER})
            stream.codec_context.time_base = _TICK_S
            tick = -1
            for image, time_s in images:
                if tick < 0:
                    stream.height, stream.width = image.shape[:2]
                frame = av.VideoFrame.from_ndarray(image)
                frame.pts = tick = max(round(time_s / _TICK_S), tick + 1)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    except av.FFmpegError as error:
        raise FileError(path, f"could not be written: {error.strerror}; free some space and try again") from error


class Decoder:
    """An open file or address. For an address, `timeouts_s` limit the opening and each read.

    Attributes:
        format: The codec, such as H264. MJPEG is MJPG, as for devices.
        stated_s: The length that the file claims.
        read_s: How far its picture or sound has been read.
    """

    def __init__(self, place: str, timeouts_s: tuple[float, float] | None = None) -> None:
        try:
            container = av.open(place, options=_RTSP_OPTIONS, timeout=timeouts_s, metadata_errors="replace")
        except av.FFmpegError:
            raise FileError(hide_passwords(place), _UNREADABLE) from None  # FFmpeg's error quotes the password
        if not container.streams.video or container.streams.video[0].codec_context is None:
            container.close()
            raise FileError(hide_passwords(place), _UNREADABLE)
        self._container = container
        self._stream = container.streams.video[0]
        self.format = self._stream.codec.canonical_name.upper().replace("MJPEG", "MJPG")
        self._stream.thread_type = "NONE" if self.format == "MJPG" else "AUTO"
        self._reformatter = VideoReformatter()
        self._size_wh: tuple[int, int] | None = None
        self._keeps_jpegs = False
        self.fps = float(self._stream.guessed_rate or 0)
        self.read_s = 0.0
        self.stated_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and self.fps:  # FFmpeg shortens the duration of one that is cut off
            self.stated_s = self._stream.frames / self.fps

    def close(self) -> None:
        self._container.close()

    def pictures(self) -> Iterator[tuple[bytes | Image | None, float | None]]:
        """Each frame as a JPEG or as BGR pixels, or None where it is damaged; and its timestamp, if it has one."""
        start_s = max(self._container.start_time or 0, 0) / av.time_base
        try:
            for packet in self._container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                stamp_s = None if stamp is None else float(stamp * packet.time_base)
                if stamp_s is not None:
                    self.read_s = max(self.read_s, stamp_s + float((packet.duration or 0) * packet.time_base) - start_s)
                if packet.stream is not self._stream:
                    continue
                if not self._keeps_jpegs:
                    yield from self._decode(packet)
                if self._keeps_jpegs and packet.size:
                    yield whole_jpeg(bytes(packet)), stamp_s
        except av.FFmpegError:
            yield None, None

    def _decode(self, packet: "av.Packet[av.stream.Stream]") -> list[tuple[Image | None, float | None]]:
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            return [(None, None)]
        # JPEGs that need no change stay undecoded from the first one on, since most frames are only needed small.
        is_square = (self._stream.sample_aspect_ratio or 1) == 1
        if frames and self.format == "MJPG" and is_square and not frames[0].rotation:
            self._keeps_jpegs = True
            return []
        return [(None if frame.is_corrupt else self._as_shown(frame), frame.time) for frame in frames]

    def _as_shown(self, frame: av.VideoFrame) -> Image:
        if self._size_wh is None:  # all frames get the first one's size
            self._size_wh = round(frame.width * (self._stream.sample_aspect_ratio or 1)), frame.height
        if frame.color_trc in (_PQ, _HLG) or frame.color_primaries in _TO_BT709:
            rgb = self._reformatter.reformat(frame, *self._size_wh, "rgb48le").to_ndarray()
            bgr = _to_srgb(rgb, frame.color_trc, frame.color_primaries)[..., ::-1]
        else:
            bgr = self._reformatter.reformat(frame, *self._size_wh, "bgr24").to_ndarray()
        return np.ascontiguousarray(np.rot90(bgr, round(frame.rotation / 90)))


# Transfer functions and primaries go by their numbers in ITU-T H.273, as video files state them.
_PQ = 16
_HLG = 18
_TO_BT709 = {
    9: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),  # BT.2020
    12: ((1.2249, -0.2249, 0.0), (-0.0421, 1.0421, 0.0), (-0.0196, -0.0786, 1.0983)),  # Display P3
}
_WHITE_NITS = 203  # the brightness of white paper in HDR, by ITU-R BT.2408
_KNEE = 0.75  # of white; brighter light is compressed and not clipped, which keeps the print on a brightly lit pack
_LEVELS = 2**16


def _to_srgb(rgb: Image, transfer: int, primaries: int) -> Image:
    """8-bit sRGB from a video's 16-bit RGB."""
    light = _light_table(transfer)[rgb]
    if primaries in _TO_BT709:
        light = cv2.transform(light, np.array(_TO_BT709[primaries], np.float32))
    if transfer in (_PQ, _HLG):
        # Reinhard's curve above the knee. It goes by a pixel's brightest channel, so that hues stay as they are.
        brightest = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), light[..., 2:]).clip(_KNEE, None)
        excess = brightest - _KNEE
        light *= (_KNEE + excess / (1 + excess / (1 - _KNEE))) / brightest
    return _srgb_table()[(light.clip(0, 1) * (_LEVELS - 1)).astype(np.uint16)]


@cache
def _light_table(transfer: int) -> Array:
    """The light of each 16-bit value, with white at 1. The formulas are those of ITU-R BT.2100 and of sRGB."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == _HLG:  # as on a display of 1,000 nits, with its gamma applied to each channel
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = 1000 * scene**1.2 / _WHITE_NITS
    elif transfer == _PQ:
        root = signal ** (1 / 78.84375)
        light = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610) / _WHITE_NITS
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@cache
def _srgb_table() -> Array:
    light = np.linspace(0, 1, _LEVELS)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * signal).round().astype(np.uint8)
