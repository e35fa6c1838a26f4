"""A device or an address, opened through OpenCV. One thread must open, read and close it."""

import os
import sys
import threading
import time
from collections.abc import Callable

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.errors import RetailkitError
from retailkit.video.frames import Frame, whole_jpeg
from retailkit.video.sources import Source

OPEN_TIMEOUT_S, READ_TIMEOUT_S = 5, 2
FIRST_FRAME_S = 12  # some webcams take several seconds to deliver it

# OpenCV reads these when it first opens something.
_ENVIRONMENT = {
    "OPENCV_FFMPEG_IS_THREAD_SAFE": "1",  # or one hanging open blocks the other cameras'
    "OPENCV_FFMPEG_LOGLEVEL": "-8",  # FFmpeg prints addresses with their passwords
    "OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT": str(READ_TIMEOUT_S),
}
_JPEG_CODECS = ("MJPG", "JPEG")
# On Windows, OpenCV's own choice is Media Foundation, which can take minutes to open a camera.
_BACKENDS = {"linux": cv2.CAP_V4L2, "win32": cv2.CAP_DSHOW, "darwin": cv2.CAP_AVFOUNDATION}


class Stream:
    """`opened` says whether it could be. `format` is the four-letter code of what is delivered."""

    def __init__(self, source: Source) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # its warnings quote addresses too
        self._capture = _open_device(source) if source.kind == "device" else _open_address(source)
        self.opened = self._capture.isOpened()
        self.format = (int(self.get(cv2.CAP_PROP_FOURCC)) & 0xFFFFFFFF).to_bytes(4, "little").decode("latin-1")
        self.format = self.format.strip("\0 \xff").upper()
        self.damaged = 0
        # An encoder that predicts frames from earlier ones repeats a still scene exactly until its next keyframe.
        self.may_repeat = source.kind == "address" and self.format not in _JPEG_CODECS
        aspect = self.get(cv2.CAP_PROP_SAR_NUM), self.get(cv2.CAP_PROP_SAR_DEN)
        self._stretch = aspect[0] / aspect[1] if source.kind != "device" and min(aspect) > 0 else 1
        self._first_by = time.monotonic() + FIRST_FRAME_S if source.kind == "device" else 0
        # Undecoded frames cost nothing to read or record, and show whether they arrived whole.
        raw = (cv2.CAP_PROP_CONVERT_RGB, 0) if source.kind == "device" else (cv2.CAP_PROP_FORMAT, -1)
        can_be_raw = self._stretch == 1 and (source.kind != "device" or sys.platform == "linux")
        self._raw = self.opened and self.format in _JPEG_CODECS and can_be_raw and self._capture.set(*raw)

    def get(self, property: int) -> float:
        return self._capture.get(property)

    def read(self) -> Frame | None:
        """The next whole frame, or None at the end, on a timeout, or after nothing but damaged frames."""
        for _ in range(30):
            try:
                done, data = self._next()
            except cv2.error:
                return None
            if not done:
                return None
            if not self._raw or (data.ndim == 3 and data.shape[2] == 3):
                return Frame(data if self._stretch == 1 else cv2.resize(data, None, fx=self._stretch, fy=1))
            jpeg = whole_jpeg(data.tobytes())
            if jpeg:
                return Frame(jpeg)
            self.damaged += 1
        return None

    def close(self) -> None:
        self._capture.release()

    def _next(self) -> tuple[bool, Pixels]:
        """V4L2 has one timeout for all frames, so the first one is asked for again."""
        while not (answer := self._capture.read())[0] and time.monotonic() < self._first_by:
            time.sleep(0.1)
        self._first_by = 0
        return answer


def _open_address(source: Source) -> cv2.VideoCapture:
    timeouts = [
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
        1000 * OPEN_TIMEOUT_S,
        cv2.CAP_PROP_READ_TIMEOUT_MSEC,
        1000 * READ_TIMEOUT_S,
    ]
    return cv2.VideoCapture(source.place, cv2.CAP_FFMPEG, timeouts)


def _open_device(source: Source) -> cv2.VideoCapture:
    backend = _BACKENDS.get(sys.platform, cv2.CAP_ANY)
    capture = (
        cv2.VideoCapture(int(source.place), backend)
        if source.place.isdecimal()
        else cv2.VideoCapture(source.place, backend)
    )
    # MJPG first: left alone, V4L2 chooses a raw format, of which one FHD camera fills a USB 2 bus.
    format = cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG")
    size = zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), source.settings.size, strict=True)
    for property, value in format, *size, (cv2.CAP_PROP_FPS, source.settings.fps):
        capture.set(property, value)
    if sys.platform == "win32":  # DirectShow wants it last
        capture.set(*format)
    return capture


_STALL_S, _FROZEN_S, _LONGEST_KEYFRAME_GAP_S = 1.5, 2.2, 65
_RETRY_S = 0.3
_DRAIN_S = 0.3
_PERMISSIONS = {
    "linux": "you are in the `video` group",
    "darwin": "your terminal is allowed under System Settings, Privacy & Security, Camera",
    "win32": "desktop apps are allowed under Settings, Privacy & security, Camera",
}


class LiveReader:
    """Hands each frame to `sink`, if there is one, with its time on `time.monotonic`. It never waits for the sink."""

    def __init__(self, source: Source) -> None:
        self.source, self.format, self.damaged = source, "", 0
        self.sink: Callable[[Frame], None] | None = None
        self.latest: Frame | None = None
        self._fault: str | None = None
        self._tried, self._closed = threading.Event(), threading.Event()
        if source.kind == "device" and sys.platform == "darwin":
            Stream(source).close()  # macOS asks the user for permission only from the main thread
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def fault(self) -> str | None:
        """Requested from outside, because a stalled reader is in no position to tell."""
        if self.latest is None:
            return "not open"
        return self._fault or ("stalled" if time.monotonic() - self.latest.time_s > _STALL_S else None)

    def wait_until_open(self) -> None:
        self._tried.wait(2 * OPEN_TIMEOUT_S + FIRST_FRAME_S + READ_TIMEOUT_S)
        if self.latest is None:
            allowed = _PERMISSIONS.get(sys.platform, _PERMISSIONS["linux"])
            remedy = (
                f"check that it is plugged in, that no other program has it, and that {allowed}"
                if self.source.kind == "device"
                else "check the address and password, and that the camera is on"
            )
            raise RetailkitError(f"{self.source} gives no picture; {remedy}")

    def stop(self) -> None:
        self._closed.set()

    def join(self) -> None:
        self._thread.join(OPEN_TIMEOUT_S + READ_TIMEOUT_S)

    def _run(self) -> None:
        while not self._closed.is_set():
            stream = Stream(self.source)
            try:
                if stream.opened:
                    self.format = stream.format
                    self._drain(stream)
            finally:
                stream.close()
            self._fault = self.fault() or "disconnected"
            self._tried.set()
            self._closed.wait(_RETRY_S)

    def _drain(self, stream: Stream) -> None:
        opened, changed, damaged = 0.0, time.monotonic(), self.damaged
        while not self._closed.is_set() and (frame := stream.read()):
            frame.time_s, self.damaged = time.monotonic(), damaged + stream.damaged
            opened = opened or frame.time_s
            repeated, self.latest = frame.repeats(self.latest), frame
            if not repeated:
                changed, self._fault = frame.time_s, None
            elif frame.time_s - changed > (_LONGEST_KEYFRAME_GAP_S if stream.may_repeat else _FROZEN_S):
                self._fault = "frozen"
                break
            if frame.time_s - opened > _DRAIN_S:  # what queued up while it was opening has now gone by
                self._tried.set()
            if (sink := self.sink) is not None and self._fault is None:
                sink(frame)
        self.damaged = damaged + stream.damaged
