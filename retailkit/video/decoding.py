"""Reads a video file through PyAV, and gives its frames as a player shows them: upright, unsqueezed and in sRGB."""

from collections.abc import Callable, Iterator
from functools import cache

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.errors import FileError
from retailkit.video.frames import Frame, whole_jpeg
from retailkit.video.sources import Source

_UNREADABLE = "is not a video that can be read, or is cut off; copy or convert it again"
_MISSING_S = 0.3  # a file that ends less than this before its stated end is whole
_MISSING_FRACTION = 0.03  # the same for long files, whose stated length may be an estimate


def read_video(source: Source, report: Callable[[str], None]) -> Iterator[Frame]:
    """Times are the file's own, from its first frame, unless the camera's settings state `fps`."""
    try:
        container = av.open(source.place, metadata_errors="replace")
    except av.FFmpegError as error:
        raise FileError(source.place, _UNREADABLE) from error
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise FileError(source.place, _UNREADABLE)
        decoder = _Decoder(container)
        by_count = "fps" in source.settings.model_fields_set
        step_s = 1 / (source.settings.fps if by_count else decoder.fps or source.settings.fps)
        first_s, time_s, whole, damaged = None, -step_s, 0, 0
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
            raise FileError(source.place, _UNREADABLE)
        if decoder.read_s < (1 - _MISSING_FRACTION) * decoder.stated_s - _MISSING_S:
            report(f"ends after {decoder.read_s:.1f} of its {decoder.stated_s:.1f} s; it is cut off or damaged")
        elif damaged:
            report(f"{damaged:,} of its frames are damaged")


def codec_name(source: Source) -> str:
    """Of a video that can be read, such as H264. MJPEG is MJPG, as for cameras."""
    with av.open(source.place, metadata_errors="replace") as container:
        return container.streams.video[0].codec.canonical_name.upper().replace("MJPEG", "MJPG")


class _Decoder:
    """`stated_s` is the length that the file claims, and `read_s` how far its picture or sound has been read."""

    def __init__(self, container: InputContainer) -> None:
        self._container = container
        self._stream = container.streams.video[0]
        self._is_mjpeg = self._stream.codec_context.name == "mjpeg"
        self._stream.thread_type = "NONE" if self._is_mjpeg else "AUTO"
        self._reformatter = VideoReformatter()
        self._size_wh: tuple[int, int] | None = None
        self._keeps_jpegs = False
        self.fps = float(self._stream.guessed_rate or 0)
        self.read_s = 0.0
        self.stated_s = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and self.fps:  # FFmpeg shortens the duration of one that is cut off
            self.stated_s = self._stream.frames / self.fps

    def pictures(self) -> Iterator[tuple[bytes | Pixels | None, float | None]]:
        """Each frame as a JPEG or as BGR pixels, or None where it is damaged; and its timestamp, if it has one."""
        start_s = max(self._container.start_time or 0, 0) / av.time_base
        try:
            for packet in self._container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                stamp_s = None if stamp is None else float(stamp * packet.time_base)
                if stamp_s is not None:
                    self.read_s = max(self.read_s, stamp_s + float((packet.duration or 0) * packet.time_base) - start_s)
                if packet.stream is self._stream:
                    yield from self._decoded(packet, stamp_s)
        except av.FFmpegError:
            yield None, None

    def _decoded(
        self, packet: "av.Packet[av.stream.Stream]", stamp_s: float | None
    ) -> Iterator[tuple[bytes | Pixels | None, float | None]]:
        if self._keeps_jpegs:
            if packet.size:
                yield whole_jpeg(bytes(packet)), stamp_s
            return
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError:
            yield None, None
            return
        for frame in frames:
            # JPEGs that need no change stay undecoded, since most frames are only needed small.
            is_square = (self._stream.sample_aspect_ratio or 1) == 1
            self._keeps_jpegs = self._is_mjpeg and is_square and not frame.rotation
            if self._keeps_jpegs:
                yield whole_jpeg(bytes(packet)), stamp_s
            else:
                yield (None if frame.is_corrupt else self._as_shown(frame)), frame.time

    def _as_shown(self, frame: av.VideoFrame) -> Pixels:
        if self._size_wh is None:  # all frames get the first one's size
            self._size_wh = round(frame.width * (self._stream.sample_aspect_ratio or 1)), frame.height
        if is_srgb(frame.color_trc, frame.color_primaries):
            bgr = self._reformatter.reformat(frame, *self._size_wh, "bgr24").to_ndarray()
        else:
            rgb = self._reformatter.reformat(frame, *self._size_wh, "rgb48le").to_ndarray()
            bgr = to_srgb(rgb, frame.color_trc, frame.color_primaries)[..., ::-1]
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


def is_srgb(transfer: int, primaries: int) -> bool:
    """Whether a video's values can be shown as they are."""
    return transfer not in (_PQ, _HLG) and primaries not in _TO_BT709


def to_srgb(rgb: Pixels, transfer: int, primaries: int) -> Pixels:
    """8-bit sRGB from a video's 16-bit RGB."""
    light = _light_table(transfer)[rgb]
    if primaries in _TO_BT709:
        light = cv2.transform(light, np.array(_TO_BT709[primaries], np.float32))
    if transfer in (_PQ, _HLG):
        light *= _highlight_gain(light)
    return _srgb_table()[(light.clip(0, 1) * (_LEVELS - 1)).astype(np.uint16)]


def _highlight_gain(light: Pixels) -> Pixels:
    """Reinhard's curve above the knee. It goes by a pixel's brightest channel, so that hues stay as they are."""
    brightest = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), light[..., 2:]).clip(_KNEE, None)
    excess = brightest - _KNEE
    return (_KNEE + excess / (1 + excess / (1 - _KNEE))) / brightest


@cache
def _light_table(transfer: int) -> Pixels:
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
def _srgb_table() -> Pixels:
    light = np.linspace(0, 1, _LEVELS)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * signal).round().astype(np.uint8)
