"""A thread that drains one live camera, watches its health and reconnects it."""

import sys
import threading
import time
from collections.abc import Callable

from retailkit.capture.stream import FIRST_FRAME_S, OPEN_TIMEOUT_S, READ_TIMEOUT_S, Stream
from retailkit.errors import RetailkitError
from retailkit.video.frames import Frame
from retailkit.video.sources import Source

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
