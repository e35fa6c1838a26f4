"""Reads a video file through PyAV, and gives its frames as a player shows them: upright, unsqueezed and in sRGB."""

from collections.abc import Callable, Iterator

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from retailkit._core.types import Pixels
from retailkit.errors import FileError
from retailkit.video.frames import Frame, whole_jpeg
from retailkit.video.hdr import is_srgb, to_srgb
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
