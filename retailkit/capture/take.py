"""Runs one take: gathers the cameras' crops, saves them, watches the cameras, and decides when it is over."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from retailkit._core.writing import write_new
from retailkit.capture.camera_worker import CameraCount, CameraWorker
from retailkit.capture.cropper import Cropped
from retailkit.data.results import Result
from retailkit.data.writer import DatasetWriter, Staged, stage
from retailkit.errors import Problem
from retailkit.imaging.images import can_be_decoded
from retailkit.labels.boxes import LabelledImage, pixel_box
from retailkit.labels.formats import voc

PHASES = ("hold still", "turn slowly", "cover", "shake")
_PHASE_S = 4.0
_TELLING_CROPS = 30  # by the time that one camera has this many, every other should have had its chance
_POLL_S, _DRAIN_S, _GIVE_UP_S = 0.02, 1.5, 30


@dataclass(frozen=True)
class TakeResult(Result):
    """`frames` counts whole frames saved for labelling. `replaced` counts crops of an earlier pass that were set
    aside. `warnings` say why the crops are in doubt, and what to do."""

    take: str
    product: str | None
    crops: int
    seconds: float
    cameras: tuple[CameraCount, ...]
    frames: int
    replaced: int
    interrupted: bool
    recording: Path | None
    sheet: Path | None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    """A take ends at `count` crops or after `seconds`; or, once every phase has had its turn, at `quota` crops.
    One that `only_records` counts the motion detector's crops to call the phases, and saves none. `details` are
    the product's barcode and category."""

    take: str
    product: str | None
    cropping: str
    count: int | None
    seconds: float | None
    quota: int | None
    only_records: bool = False
    details: Mapping[str, str] = field(default_factory=dict)


class Take:
    def __init__(
        self,
        plan: Plan,
        workers: Sequence[CameraWorker],
        crops: DatasetWriter,
        frames: DatasetWriter | None,
        earlier: "EarlierCrops",
        say: Callable[[str], None],
    ) -> None:
        self.plan, self.workers, self.earlier = plan, workers, earlier
        self.files: list[str] = []
        self.written: list[str] = []  # those of `files` that an earlier pass has not saved
        self.problems: list[Problem] = []
        self.faults: dict[str, str | None] = {}
        self.frames, self.time_s, self.interrupted = 0, 0.0, False
        self.live = any(worker.reader for worker in workers)
        self._crops, self._frames, self._say = crops, frames, say
        self._first_crop_s: float | None = None
        self._alive_s = 0.0

    def phase(self) -> str:
        """What the operator should be doing. The phases start with the first crop."""
        plan = self.plan
        if self._first_crop_s is None:
            return "bring the product in"
        spent = self.time_s - self._first_crop_s
        if plan.seconds:
            return PHASES[min(3, int(4 * spent / max(plan.seconds - self._first_crop_s, 1e-3)))]
        if plan.count:  # a still product gives few crops, so that phase goes by the clock
            return PHASES[min(3, max(4 * len(self.files) // plan.count, spent > _PHASE_S / 2))]
        return PHASES[int(spent / _PHASE_S) % 4]

    def run(self, stop: threading.Event, watch: Callable[["Take"], None]) -> None:
        zero, ended = time.monotonic(), None
        try:
            for worker in self.workers:
                worker.start(zero, self.workers)
            while True:
                finished = all(worker.done for worker in self.workers)
                self._save(ready := list(self._ready()))
                if self.live and ended is None:
                    self.time_s = time.monotonic() - zero
                    self._check_cameras()
                self._check_workers()
                watch(self)
                if (finished and not ready) or self._is_full():
                    return
                if ended is None and (stop.is_set() or self._is_over()):
                    self.interrupted, ended = stop.is_set(), time.monotonic()
                    for worker in self.workers:
                        worker.end()
                for worker in self.workers if ended and time.monotonic() - ended > _DRAIN_S else ():
                    worker.abandon()
                time.sleep(_POLL_S)
        finally:
            for worker in self.workers:
                worker.end()
            for worker in self.workers:
                worker.close()

    def warnings(self) -> tuple[str, ...]:
        """Why the crops are in doubt, camera by camera."""
        return tuple(f"{worker.source}: {doubt}" for worker in self.workers for doubt in worker.cropper.doubts())

    def blind_cameras(self) -> list[CameraWorker]:
        """Those that gave no crop while another did. A take that was cut short may just not have got to them."""
        most = max(worker.count.crops for worker in self.workers)
        is_telling = most >= (_TELLING_CROPS if self.interrupted or self._is_full() else 1)
        return [worker for worker in self.workers if is_telling and not worker.count.crops]

    def _ready(self) -> Iterator[tuple[CameraWorker, Cropped]]:
        """Results in order of time. With files, none is given until every camera has one, so that the order is
        fixed."""
        for _ in range(200):
            if not self.live and any(not worker.done and worker.results.empty() for worker in self.workers):
                return
            waiting = [worker for worker in self.workers if not worker.results.empty()]
            if not waiting:
                return
            worker = min(waiting, key=lambda worker: worker.results.queue[0].time_s)
            yield worker, worker.results.get()

    def _save(self, ready: Sequence[tuple[CameraWorker, Cropped]]) -> None:
        plan, crops, frames = self.plan, list[Staged](), list[Staged]()
        for worker, result in ready:
            if self._is_full():
                break
            self.time_s = max(self.time_s, result.time_s)
            name = f"{plan.take}_{worker.source.name}_{result.index:06}"
            known = {"take": plan.take, "camera": worker.source.name, "frame": result.index, "time": result.time_s}
            known |= {"video": video} if (video := worker.source.video) else {}
            for crop in result.crops[: plan.count - len(self.files) if plan.count else None]:
                file = f"{f'{plan.product}/' if plan.product else ''}{name}_{crop.fields['track']}{plan.cropping}.jpg"
                dealt_with = self.earlier.has_frame(worker.source.name, result.index) and file not in self.earlier.lost
                if not (dealt_with or file in self.earlier.files or plan.only_records):
                    fields = {**known, **crop.fields, **plan.details}
                    crops.append(stage(self._crops.root, file, plan.product, crop.data, fields))
                    self.written.append(file)
                self.files.append(file)
                worker.count.crops += 1
                self._first_crop_s = result.time_s if self._first_crop_s is None else self._first_crop_s
            if self._frames and result.whole:
                self.frames += 1
                if not (self._frames.line(f"{name}.jpg") and can_be_decoded(self._frames.root / f"{name}.jpg")):
                    boxes = [list(pixel_box(box.corners, result.size_wh)) for box in result.boxes]
                    frames.append(stage(self._frames.root, f"{name}.jpg", None, result.whole, known | {"boxes": boxes}))
                    _save_boxes(self._frames.root / f"{name}.jpg", result)
        self.problems += self._crops.commit(crops) + (self._frames.commit(frames) if self._frames else [])

    def _is_full(self) -> bool:
        return len(self.files) == self.plan.count

    def _is_over(self) -> bool:
        plan, first = self.plan, self._first_crop_s
        if self.time_s - self._alive_s > _GIVE_UP_S and self.live:
            self._report(Problem(plan.take, f"no camera has worked for {_GIVE_UP_S} s, so the take was ended"))
            return True
        if plan.quota and first is not None and len(self.files) >= plan.quota and self.time_s - first >= 4 * _PHASE_S:
            return True
        return self.live and plan.seconds is not None and self.time_s >= plan.seconds

    def _check_cameras(self) -> None:
        for worker in self.workers:
            before, fault = self.faults.get(worker.source.name), worker.reader.fault() if worker.reader else None
            self.faults[worker.source.name] = fault
            if fault and not before:
                self._report(Problem(str(worker.source), f"{fault} at {self.time_s:.1f} s; reconnecting"))
            elif before and not fault:
                self._say(f"{worker.source}: working again at {self.time_s:.1f} s")
            if not fault and not worker.done:
                self._alive_s = self.time_s

    def _check_workers(self) -> None:
        for worker in self.workers:
            if worker.error:
                raise worker.error
            while worker.notes:
                self.problems.append(Problem(worker.source.shown, worker.notes.popleft()))

    def _report(self, problem: Problem) -> None:
        self.problems.append(problem)
        self._say(str(problem))


def _save_boxes(frame: Path, result: Cropped) -> None:
    """As a file for labelImg, unless the frame has labels. An empty one would claim that it shows no product."""
    if result.boxes and not any(frame.with_suffix(suffix).exists() for suffix in (".txt", ".json")):
        image = LabelledImage(frame.name, result.size_wh, tuple(result.boxes), model_labelled=True)
        write_new(frame.with_suffix(".xml"), voc.write([image], {}))


class EarlierCrops:
    """These crops are never written again: they may have been reviewed or split, and the same footage need not give
    the same bytes. A recording, for one, is a lossy copy of what most cameras sent."""

    def __init__(
        self, writer: DatasetWriter, take: str, label: str | None, marks: dict[bool, str], recorded: bool
    ) -> None:
        """`marks` end the names of crops with these settings, by whether the cameras were live."""
        ends = tuple(f"{mark}.jpg" for mark in marks.values())
        listed = writer.samples(file for file in writer.files() if take in file and file.endswith(ends))
        samples = [sample for sample in listed if sample.take == take and sample.label == label]
        self.files = {sample.file for sample in samples if can_be_decoded(writer.root / sample.file)}
        self.lost = {sample.file for sample in samples} - self.files
        self._frames = {(sample.camera, sample.fields["frame"]) for sample in samples if recorded}
        self._last_frame: dict[str | None, int] = {}
        for sample in samples:
            if recorded and sample.file.endswith(f"{marks[False]}.jpg"):  # a pass over files leaves no frame out
                self._last_frame[sample.camera] = max(sample.fields["frame"], self._last_frame.get(sample.camera, 0))

    def has_frame(self, camera: str, frame: int) -> bool:
        """Whether a frame was dealt with, so that it gets no new crop."""
        return (camera, frame) in self._frames or frame < self._last_frame.get(camera, 0)
