"""One camera during one take: its frames go through a bounded queue to a thread that crops them."""

import queue
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from retailkit.capture.cropper import Cropped, Cropper
from retailkit.capture.live import LiveReader
from retailkit.labels.boxes import Box
from retailkit.video.frames import DamagedFrame, Frame
from retailkit.video.recording import Recorder, Spool
from retailkit.video.sources import Source, play

_QUEUE_JPEGS, _QUEUE_DECODED, _QUEUE_RESULTS = 45, 8, 64
_POLL_S = 0.05  # how soon a waiting thread notices that its take has ended


@dataclass
class CameraCount:
    """`dropped` frames came but were not looked at, because the detector was behind; they are still recorded.
    In `followed` ones, a model's last boxes were tracked, to catch up. `scraps` are boxes too small or too cut off to
    save."""

    name: str
    frames: int = 0
    dropped: int = 0
    damaged: int = 0
    crops: int = 0
    followed: int = 0
    scraps: int = 0


class CameraWorker:
    """A live camera loses its oldest waiting frame when the queue is full. A file is read as fast as it is cropped."""

    def __init__(
        self,
        source: Source,
        reader: LiveReader | None,
        cropper: Cropper,
        recorder: Recorder | Spool | None,
        seconds: float | None,
    ) -> None:
        self.source, self.reader, self.count = source, reader, CameraCount(source.name)
        self.results: queue.Queue[Cropped] = queue.Queue(_QUEUE_RESULTS)
        self.notes: deque[str] = deque()
        self.shown: tuple[Frame, list[Box]] | None = None
        self.error: BaseException | None = None
        self.done, self.looked_ahead_s = False, 0.0
        self.cropper, self._recorder, self._seconds = cropper, recorder, seconds
        self._waiting: deque[Frame] = deque()
        self._arrivals: deque[float] = deque(maxlen=60)
        self._condition = threading.Condition()
        self._ended = self._abandoned = False
        self._has_looked_ahead = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, zero: float, team: Sequence["CameraWorker"]) -> None:
        """`zero` is the take's start on `time.monotonic`, which all its cameras, the `team`, share."""
        self._zero, self._team = zero, team
        if self.reader:
            self._damaged_before, self.reader.sink = self.reader.damaged, self._receive
        self._thread.start()

    def fps(self) -> float:
        now, arrivals = time.monotonic(), self._arrivals.copy()
        recent = [arrival for arrival in arrivals if arrival > now - 2]
        return (len(recent) - 1) / max(now - recent[0], 1e-3) if recent else 0

    def end(self) -> None:
        """Take in no more frames, but crop those that wait."""
        with self._condition:
            if self.reader and not self._ended:
                self.reader.sink = None
                self.count.damaged += self.reader.damaged - self._damaged_before
            self._ended = True
            self._condition.notify()

    def abandon(self) -> None:
        """End, and crop no more than the frame in hand."""
        self.end()
        with self._condition:
            self.count.dropped += len(self._waiting)
            self._waiting.clear()

    def close(self) -> None:
        self.abandon()
        self._abandoned = True
        if self._thread.ident is not None:
            self._thread.join()
        if self._recorder:
            with suppress(OSError):  # `add` has raised it
                self._recorder.close()

    def _receive(self, frame: Frame) -> None:
        """In the reader's thread. The frame is recorded here, before the queue can lose it."""
        with self._condition:
            if self._ended or self.error or frame.time_s < self._zero:
                return
            frame = Frame(frame.data, self.count.frames, round(frame.time_s - self._zero, 4))
            try:
                self._take_in(frame)
            except OSError as error:
                self.error = error
            if len(self._waiting) >= (_QUEUE_JPEGS if isinstance(frame.data, bytes) else _QUEUE_DECODED):
                self._waiting.popleft()
                self.count.dropped += 1
            self._waiting.append(frame)
            self._condition.notify()

    def _take_in(self, frame: Frame) -> None:
        self.count.frames += 1
        self._arrivals.append(time.monotonic())
        if self._recorder:
            self._recorder.add(frame)

    def _live_frames(self) -> Iterator[Frame]:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._waiting or self._ended)
                if not self._waiting:
                    return
                frame = self._waiting.popleft()
            yield frame

    def _file_frames(self, first_pass: bool = False) -> Iterator[Frame]:
        for frame in play(self.source, (lambda _: None) if first_pass else self.notes.append):
            if self._ended or (self._seconds is not None and frame.time_s >= self._seconds):
                return
            if first_pass:
                self.looked_ahead_s = frame.time_s
            else:
                self._take_in(frame)
            yield frame

    def _look_ahead(self) -> None:
        """A camera that finds nothing waits for the others, whose passes tell it when to look and for what."""
        self.cropper.look_ahead(partial(self._file_frames, first_pass=True))
        self._has_looked_ahead = True
        if not self.cropper.passes:
            while not self._ended and not all(worker._has_looked_ahead for worker in self._team):
                time.sleep(_POLL_S)
            self.cropper.learn_from([each for worker in self._team for each in worker.cropper.passes])

    def _run(self) -> None:
        try:
            if self.cropper.looks_ahead:
                self._look_ahead()
            for frame in self._live_frames() if self.reader else self._file_frames():
                try:
                    result = self.cropper.crop(frame, hurry=len(self._waiting) > 1)
                except DamagedFrame:
                    self.count.damaged += 1
                    continue
                self.count.followed, self.count.scraps = self.cropper.finder.followed, self.cropper.quality.scraps
                frame = Frame(frame.data)  # without its decoded pixels
                self.shown = frame, result.boxes
                while not self._abandoned:
                    with suppress(queue.Full):
                        self.results.put(result, timeout=_POLL_S)
                        break
        except BaseException as error:  # the take's own thread raises it
            self.error = error
        finally:
            self.done = True
