"""Runs one take. Each camera's frames are cropped in a thread of their own; the take's thread saves the crops in order
of time, watches the cameras, and decides when it is over."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from retailkit._core.messages import logger
from retailkit._core.opencv import single_threaded
from retailkit.capture.cropping import CroppedFrame, Cropper, CropSettings
from retailkit.capture.live import LiveReader
from retailkit.capture.takes import TakePlan, TakeWriter
from retailkit.detect.finder import share_passes
from retailkit.errors import Problem
from retailkit.labels.boxes import Box
from retailkit.video.frames import DamagedFrame, Frame
from retailkit.video.recording import Recorder, Spool
from retailkit.video.sources import Source, play

PHASES = ("hold still", "turn slowly", "cover", "shake")
_PHASE_S = 4.0  # the time for each
_POLL_S = 0.02  # how soon a waiting thread notices that something has happened
_DRAIN_S = 1.5  # for how long waiting frames are still cropped after the end
_GIVE_UP_S = 30  # a take ends if no camera has worked for this long
_TELLING_CROPS = 30  # by the time that one camera has this many, every other should have had its chance
_WAITING_JPEGS = 45  # frames of a live camera that may wait to be cropped
_WAITING_DECODED = 8  # the same where it sends no JPEGs, at 6 MB each
_WAITING_RESULTS = 64  # cropped frames that may wait to be saved
_SAVED_AT_ONCE = 200  # cropped frames, between two looks at the cameras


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
    """One camera during one take. A live one loses its oldest waiting frame when too many wait. A file is read as fast
    as it is cropped."""

    def __init__(
        self, source: Source, settings: CropSettings, reader: LiveReader | None, recorder: Recorder | Spool | None
    ) -> None:
        self.source = source
        self.reader = reader
        self.cropper = Cropper(source, settings)
        self.count = CameraCount(source.name)
        self.results: queue.Queue[CroppedFrame] = queue.Queue(_WAITING_RESULTS)
        self.damage: list[str] = []
        self.fault: str | None = None
        self.shown: tuple[Frame, list[Box]] | None = None
        self.looked_ahead_s = 0.0
        self._recorder = recorder
        self._waiting: deque[Frame] = deque()
        self._arrivals: deque[float] = deque(maxlen=60)
        self._condition = threading.Condition()
        self._write_error: OSError | None = None
        self._ended = self._closed = False

    def run(self, zero: float, seconds: float | None, looked_ahead: threading.Barrier) -> None:
        """`zero` is the take's start on `time.monotonic`. Footage is read for its first `seconds`."""
        self.cropper.look_ahead(lambda: self._file_frames(seconds, is_ahead=True))
        looked_ahead.wait()
        for frame in self._live_frames(self.reader, zero) if self.reader else self._file_frames(seconds):
            try:
                result = self.cropper.crop(frame, hurry=len(self._waiting) > 1)
            except DamagedFrame:
                self.count.damaged += 1
                continue
            self.count.followed = self.cropper.finder.followed
            self.count.scraps = self.cropper.finder.quality.scraps
            self.shown = Frame(frame.data), result.boxes  # without its decoded pixels
            while not self._closed:
                with suppress(queue.Full):
                    self.results.put(result, timeout=_POLL_S)
                    break

    def fps(self) -> float:
        now = time.monotonic()
        recent = [arrival for arrival in self._arrivals.copy() if arrival > now - 2]
        return (len(recent) - 1) / max(now - recent[0], 1e-3) if recent else 0

    def end(self, drop_waiting: bool) -> None:
        """Take in no more frames."""
        with self._condition:
            self._ended = True
            if drop_waiting:
                self.count.dropped += len(self._waiting)
                self._waiting.clear()
            self._condition.notify()

    def close(self) -> None:
        self.end(drop_waiting=True)
        self._closed = True

    def _file_frames(self, seconds: float | None, is_ahead: bool = False) -> Iterator[Frame]:
        for frame in play(self.source) if is_ahead else play(self.source, self.damage.append):
            if self._ended or (seconds is not None and frame.time_s >= seconds):
                return
            if is_ahead:
                self.looked_ahead_s = frame.time_s
            else:
                self._take_in(frame)
            yield frame

    def _live_frames(self, reader: LiveReader, zero: float) -> Iterator[Frame]:
        reader.sink = lambda frame: self._receive(frame, zero)
        while not self._write_error:
            with self._condition:
                self._condition.wait_for(lambda: self._waiting or self._ended)
                if not self._waiting:
                    return
                frame = self._waiting.popleft()
            yield frame
        raise self._write_error

    def _receive(self, frame: Frame | None, zero: float) -> None:
        """In the reader's thread. The frame is recorded here, before it can be dropped."""
        with self._condition:
            if self._ended or self._write_error:
                return
            if frame is None:
                self.count.damaged += 1
                return
            frame = Frame(frame.data, self.count.frames, round(max(frame.time_s - zero, 0), 4))
            try:
                self._take_in(frame)
            except OSError as error:
                self._write_error = error
            if len(self._waiting) >= (_WAITING_JPEGS if isinstance(frame.data, bytes) else _WAITING_DECODED):
                self._waiting.popleft()
                self.count.dropped += 1
            self._waiting.append(frame)
            self._condition.notify()

    def _take_in(self, frame: Frame) -> None:
        self.count.frames += 1
        self._arrivals.append(time.monotonic())
        if self._recorder:
            self._recorder.add(frame)


class RunningTake:
    """With no `writer` it only records, and counts its crops to call the phases."""

    def __init__(self, plan: TakePlan, workers: Sequence[CameraWorker], writer: TakeWriter | None) -> None:
        self.plan = plan
        self.workers = workers
        self.writer = writer
        self.live = any(worker.reader for worker in workers)
        self.problems: list[Problem] = []
        self.interrupted = False
        self.time_s = 0.0
        self._first_crop_s: float | None = None
        self._alive_s = 0.0
        self._ended: float | None = None  # on `time.monotonic`

    @property
    def crops(self) -> int:
        return sum(worker.count.crops for worker in self.workers)

    def phase(self) -> str:
        """What the operator should be doing. The phases start with the first crop."""
        if self._first_crop_s is None:
            return "bring the product in"
        spent_s = self.time_s - self._first_crop_s
        if self.plan.seconds:
            return PHASES[min(3, int(4 * spent_s / max(self.plan.seconds - self._first_crop_s, 1e-3)))]
        if self.plan.count:  # a still product gives few crops, so that phase goes by the clock
            return PHASES[min(3, max(4 * self.crops // self.plan.count, spent_s > _PHASE_S / 2))]
        return PHASES[int(spent_s / _PHASE_S) % 4]

    def run(self, stop: threading.Event, watch: Callable[["RunningTake"], None]) -> None:
        zero = time.monotonic()
        finders = [worker.cropper.finder for worker in self.workers]
        looked_ahead = threading.Barrier(len(finders), lambda: share_passes(finders))
        with single_threaded(), ThreadPoolExecutor(len(finders)) as pool:
            try:
                jobs = {each: pool.submit(each.run, zero, self.plan.seconds, looked_ahead) for each in self.workers}
                while self._step(jobs, zero, stop):
                    watch(self)
                    time.sleep(_POLL_S)
                watch(self)
            finally:
                looked_ahead.abort()
                for worker in self.workers:
                    worker.close()
        self.problems += [Problem(worker.source.shown, cause) for worker in self.workers for cause in worker.damage]

    def blind_cameras(self) -> list[Source]:
        """Those that gave no crop while another did. A take that was cut short may just not have got to them."""
        most = max(worker.count.crops for worker in self.workers)
        is_telling = most >= (_TELLING_CROPS if self.interrupted or self.crops == self.plan.count else 1)
        return [worker.source for worker in self.workers if is_telling and not worker.count.crops]

    def _step(self, jobs: Mapping[CameraWorker, Future[None]], zero: float, stop: threading.Event) -> bool:
        """Save what is ready, look at the cameras, and say whether more is to come."""
        done = [worker for worker, job in jobs.items() if job.done()]
        has_saved = self._save_results(done)
        for worker in done:
            jobs[worker].result()  # raises the worker's error
        if self.live and not self._ended:
            self.time_s = time.monotonic() - zero
            self._check_cameras(done)
        if (len(done) == len(jobs) and not has_saved) or self.crops == self.plan.count:
            return False
        if not self._ended and (stop.is_set() or self._is_over()):
            self.interrupted = stop.is_set()
            self._ended = time.monotonic()
        if self._ended:
            for worker in self.workers:
                worker.end(drop_waiting=time.monotonic() - self._ended > _DRAIN_S)
        return True

    def _save_results(self, done: Sequence[CameraWorker]) -> bool:
        """Save those that are ready, and say whether there were any. With files, none is saved until every camera has
        one, so that their order is fixed."""
        ready: list[tuple[Source, CroppedFrame]] = []
        while len(ready) < _SAVED_AT_ONCE and self.crops != self.plan.count:
            waiting = [worker for worker in self.workers if not worker.results.empty()]
            if not waiting or (not self.live and len({*waiting, *done}) < len(self.workers)):
                break
            worker = min(waiting, key=lambda worker: worker.results.queue[0].time_s)
            result = worker.results.get()
            if self.plan.count:
                del result.crops[self.plan.count - self.crops :]
            worker.count.crops += len(result.crops)
            self.time_s = max(self.time_s, result.time_s)
            if result.crops and self._first_crop_s is None:
                self._first_crop_s = result.time_s
            ready.append((worker.source, result))
        if self.writer:
            self.problems += self.writer.save(ready)
        return bool(ready)

    def _is_over(self) -> bool:
        if not self.live:
            return False
        if self.time_s - self._alive_s > _GIVE_UP_S:
            self._report(Problem(self.plan.take, f"no camera has worked for {_GIVE_UP_S} s, so the take was ended"))
            return True
        if self.plan.quota and self._first_crop_s is not None:
            return self.crops >= self.plan.quota and self.time_s - self._first_crop_s >= len(PHASES) * _PHASE_S
        return self.plan.seconds is not None and self.time_s >= self.plan.seconds

    def _check_cameras(self, done: Sequence[CameraWorker]) -> None:
        for worker in self.workers:
            fault = worker.reader.fault() if worker.reader else None
            if fault and not worker.fault:
                self._report(Problem(str(worker.source), f"{fault} at {self.time_s:.1f} s; reconnecting"))
            elif worker.fault and not fault:
                logger.info(f"{worker.source}: working again at {self.time_s:.1f} s")
            worker.fault = fault
            if not fault and worker not in done:
                self._alive_s = self.time_s

    def _report(self, problem: Problem) -> None:
        self.problems.append(problem)
        logger.warning(str(problem))
