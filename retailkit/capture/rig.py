"""The cameras, open and ready for one take after another."""

import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Self

from retailkit._core.hashing import content_hash
from retailkit._core.opencv import single_threaded
from retailkit._core.paths import sibling_path
from retailkit._core.types import StrPath
from retailkit.capture import takes as take_files
from retailkit.capture.camera_worker import CameraWorker
from retailkit.capture.cropper import Cropper
from retailkit.capture.live import LiveReader
from retailkit.capture.take import EarlierCrops, Plan, Take, TakeResult
from retailkit.capture.takes import product_label
from retailkit.data.writer import DatasetWriter, require_separate
from retailkit.detect.choosing import Cropping, default_detector, open_cropping
from retailkit.detect.detector import Detector
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.errors import Problem, RetailkitError, UnavailableError
from retailkit.imaging.sheets import save_dataset_sheet
from retailkit.project.details import ProductDetails
from retailkit.video import recording
from retailkit.video.sources import Camera, Source, find_sources, fingerprint

Recorders = Mapping[str, recording.Recorder | recording.Spool]

_OPEN_REMEDY = "move the product inside the region, and say what it is with `prompts`"
_OTHER_REMEDY = (
    "start with the product out of view or standing, then handle it inside the region, or use `detector='open'`"
)


class Rig:
    """Holds the cameras and the dataset of crops open, inside a `with` block, for one take after another.

    Args:
        cameras: One or a list. Each is a `CameraSettings`, or only its source: a device, an address, a video,
            a folder of frames or a recording.
        out: The dataset that gets the crops.
        detector: "motion", what `open_detector` takes, or a `Detector`, which is called from one thread per camera.
            The default is that of the project around `out` or the current folder: the one in its settings, or else
            its taught one. Otherwise it is the open-vocabulary one, with which live cameras are recorded, and cropped
            after the take.
        prompts: What the open-vocabulary detector looks for. The default covers ordinary goods.
        confidence: A model's boxes below this are dropped. The default is as for `open_detector`.
        margin: The fraction of a box's size that is added on each side of a crop.
        standing: Whether to save a model's boxes even where nobody handles the product.
        record: Whether to keep every frame in `<out>-recordings`.
        frames: Whether to save varied whole frames in `<out>-frames`, with their boxes, for labelling.
        obscure_faces: Whether to obscure faces in crops and frames; or the model that finds them.
            Live cameras are then cropped after the take, from a temporary file that not even a kill leaves behind.
        classes: Product names in id order.
        say: Receives a message for each camera fault as it happens.

    Attributes:
        unavailable: Why the default detector cannot be had, or None. Live takes are then only recorded.

    Raises:
        RetailkitError: A camera or the detector cannot be opened, or another process is writing to `out`.
    """

    def __init__(
        self,
        cameras: Camera | Sequence[Camera],
        out: StrPath,
        *,
        detector: Detector | StrPath | None = None,
        prompts: Sequence[str] = (),
        confidence: float | None = None,
        margin: float = 0.1,
        standing: bool = False,
        record: bool = False,
        frames: bool = False,
        obscure_faces: bool | StrPath = False,
        classes: Sequence[str] = (),
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        if record and obscure_faces:
            raise RetailkitError("a recording keeps every face as it is; leave out `record` or `obscure_faces`")
        self._sources, self._root = find_sources(cameras), Path(out)
        for source in self._sources:
            if source.kind == "folder":
                require_separate(Path(source.place), self._root)
        recorded = [recording.read_info(Path(s.place).parent) for s in self._sources if s.kind == "recording"]
        if recorded and (len(recorded) < len(self._sources) or len({about.take for about in recorded}) > 1):
            raise RetailkitError("a recording is one take; crop it by itself, with no other camera")
        self._recorded, self._record = recorded[0] if recorded else None, record and not recorded
        self._live, self._say = any(source.live for source in self._sources), say
        self._classes = [classes] if isinstance(classes, str) else classes
        self.unavailable: UnavailableError | None = None
        is_default = detector is None
        if detector is None:
            detector, prompts = default_detector(self._root, prompts)
            say(f"Detector: {detector}")
        try:
            self._cropping = open_cropping(detector, prompts, confidence, margin, standing, frames, obscure_faces)
        except UnavailableError as error:
            if not is_default or obscure_faces:  # a recording would keep the faces
                raise
            self._cropping, self.unavailable = Cropping(), error
            if self._live:
                say("That detector is not available, so takes are only recorded for now")
        self._marks = self._cropping.marks(self._sources)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._crops = stack.enter_context(DatasetWriter(self._root, take_files.STAGE))
            self._frames = None
            self._counts: dict[str | None, Counter[str]] | None = None
            if self._cropping.frames:
                self._frames = stack.enter_context(DatasetWriter(sibling_path(self._root, "frames"), "capture frames"))
            self._readers = {source.name: LiveReader(source) for source in self._sources if source.live}
            for step in LiveReader.join, LiveReader.stop:
                for reader in self._readers.values():
                    stack.callback(step, reader)
            for reader in self._readers.values():
                reader.wait_until_open()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._exit.__exit__(*error)  # type: ignore[arg-type]

    def take(
        self,
        product: str | None = None,
        *,
        count: int | None = None,
        seconds: float | None = None,
        quota: int = 250,
        stop: threading.Event | None = None,
        _watch: Callable[[Take], None] = lambda _: None,
    ) -> TakeResult:
        """Capture one take. With live cameras and no limit, it ends once its four phases are over and `quota` is met.

        Args:
            product: The crops' label. By default they have none, or that of their recording.
            count: End at this many crops.
            seconds: End after this time.
            quota: The number of crops that a live take with no limit should give.
            stop: End when this is set. Where cropping follows the take, it is cleared, and can end that too.

        Returns:
            The take's id and counts. Camera faults are among its problems.

        Raises:
            RetailkitError: A limit or the product's name is wrong, or a camera's region lies outside its frame.

        Examples:
            >>> with Rig("take.avi", "target", detector="motion") as rig:
            ...     take = rig.take("cola", count=10)
            >>> take.product, take.crops
            ('cola', 10)
        """
        if (count is not None and count < 1) or (seconds is not None and not seconds > 0):
            raise RetailkitError("the count and the seconds must be above 0")
        label = self._label(product) if product is not None else self._recorded.product if self._recorded else None
        plan = Plan(self._name_take(label), label, "", count, seconds, None)
        stop = stop or threading.Event()
        if self.unavailable and not self._live:
            return self._uncropped(plan, None, None)
        take_files.note_take(self._crops, plan.take, [*self._classes, *([label] if label else [])])
        crops_later = self._live and (self._cropping.looks_ahead or self.unavailable is not None)
        keeps_recording = self._record or (crops_later and not self._cropping.faces)
        folder = self._start_recording(plan, crops_later) if keeps_recording else None
        with ExitStack() as stack:
            sources, faults = self._sources, list[Problem]()
            recorders = self._recorders(folder, stack) if folder or crops_later else {}
            if crops_later:
                only_recording = replace(plan, count=None, quota=None if seconds else 1, only_records=True)
                recorded = self._run(only_recording, sources, Cropping(), recorders, stop, _watch)
                if self.unavailable:
                    return self._uncropped(plan, recorded, folder)
                sources = find_sources(folder) if folder else _spooled(sources, recorders)
                faults, recorders = recorded.problems, {}
                stop.clear()
                self._say("Recorded. Cropping takes a few times as long as the take did")
            live = self._live and not crops_later
            unbounded = live and count is None and seconds is None
            details = ProductDetails(self._root).of(label)
            plan = replace(plan, cropping=self._marks[live], quota=quota if unbounded else None, details=details)
            take = self._run(plan, sources, self._cropping, recorders, stop, _watch)
        return self._result(take, folder, faults)

    def takes(self, product: str) -> dict[str, int]:
        """The product's takes in the dataset, each with its number of crops."""
        if self._counts is None:
            self._counts = take_files.crops_by_take(self._crops)
        return dict(self._counts.get(self._label(product), {}))

    def withdraw(self, take: str | None = None) -> take_files.MovedTake:
        """As `withdraw_take`, while the rig holds the dataset."""
        self._counts = None
        return take_files.withdraw(self._crops, take)

    def restore(self, take: str | None = None) -> take_files.MovedTake:
        """As `restore_take`, while the rig holds the dataset."""
        self._counts = None
        return take_files.restore(self._crops, take)

    def _result(self, take: Take, folder: Path | None, faults: Sequence[Problem]) -> TakeResult:
        plan = take.plan
        has_all_cameras = not self._recorded or len(self._recorded.cameras) == len(self._sources)
        if has_all_cameras and not take.interrupted:
            (sibling_path(self._root, "recordings") / plan.take / recording.UNCROPPED).unlink(missing_ok=True)
        if self._counts is not None and self._live and take.files:  # recounting 70,000 crops would keep the operator
            self._counts.setdefault(plan.product, Counter())[plan.take] = len(take.files)
        else:
            self._counts = None
        remedy = _OPEN_REMEDY if isinstance(self._cropping.detector, OpenDetector) else _OTHER_REMEDY
        if not take.files and not take.interrupted:
            take.problems.append(Problem(f"take {plan.take}", f"gave no crop; {remedy}"))
        files = {*take.earlier.files, *take.written}
        whole = not (self._live or take.interrupted or plan.count or plan.seconds or take.problems)
        for worker in take.blind_cameras():
            cause = "gave no crop while another camera saw the product; check its view with `retailkit cameras`"
            take.problems.append(Problem(str(worker.source), f"{cause}, {remedy}"))
        return TakeResult(
            plan.take,
            plan.product,
            len(files) if whole else len(take.files),
            round(take.time_s, 2),
            tuple(worker.count for worker in take.workers),
            take.frames,
            self._set_earlier_aside(take, files) if whole else 0,
            take.interrupted,
            folder,
            save_dataset_sheet(self._root, list(files)),
            problems=(*faults, *take.problems),
            warnings=take.warnings(),
        )

    def _uncropped(self, plan: Plan, recorded: Take | None, folder: Path | None) -> TakeResult:
        """The result where no detector can be had. Files need no recording."""
        self._counts = None
        cameras = tuple(replace(worker.count, crops=0, scraps=0) for worker in recorded.workers) if recorded else ()
        waiting = Problem(f"take {plan.take}", f"has no crops yet: {self.unavailable}")
        problems = (*recorded.problems, waiting) if recorded else (waiting,)
        seconds = round(recorded.time_s, 2) if recorded else 0
        interrupted = recorded is not None and recorded.interrupted
        return TakeResult(
            plan.take, plan.product, 0, seconds, cameras, 0, 0, interrupted, folder, None, problems=problems
        )

    def _recorders(self, folder: Path | None, stack: ExitStack) -> Recorders:
        """By camera. With no folder they are spools, beside the crops where there is room, for the stack's life."""
        names = [source.name for source in self._sources]
        if folder:
            return {name: recording.Recorder(recording.stream_path(folder, name)) for name in names}
        return {name: recording.Spool(stack.enter_context(tempfile.TemporaryFile(dir=self._root))) for name in names}

    def _start_recording(self, plan: Plan, crops_later: bool) -> Path:
        folder = sibling_path(self._root, "recordings") / plan.take
        cameras = tuple(source.settings.model_copy(update={"source": source.shown}) for source in self._sources)
        recording.write_info(folder, recording.RecordingInfo(take=plan.take, product=plan.product, cameras=cameras))
        if crops_later:
            (folder / recording.UNCROPPED).touch()
        return folder

    def _run(
        self,
        plan: Plan,
        sources: Sequence[Source],
        cropping: Cropping,
        recorders: Recorders,
        stop: threading.Event,
        watch: Callable[[Take], None],
    ) -> Take:
        workers = [
            CameraWorker(
                source,
                self._readers[source.name] if source.live else None,
                Cropper(source, cropping),
                recorders.get(source.name),
                plan.seconds,
            )
            for source in sources
        ]
        earlier = EarlierCrops(self._crops, plan.take, plan.product, self._marks, recorded=self._recorded is not None)
        take = Take(plan, workers, self._crops, self._frames, earlier, self._say)
        with single_threaded():
            take.run(stop, watch)
        return take

    def _label(self, product: str) -> str:
        return product_label(product, (*self._crops.classes, *self._classes))

    def _name_take(self, label: str | None) -> str:
        """Files always give the same take, so that cropping them again adds nothing twice."""
        if self._recorded:
            return self._recorded.take
        if self._live:
            return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        return f"f{content_hash(repr([label, *sorted(map(fingerprint, self._sources))]).encode())[:11]}"

    def _set_earlier_aside(self, take: Take, made: set[str]) -> int:
        """Crops of the same footage from another detector, or under another name, go to `<out>-replaced`."""
        cameras, mark = {source.name for source in self._sources}, take.plan.take
        named = [file for file in self._crops.files() if mark in file and file not in made]
        earlier = [s for s in self._crops.samples(named) if s.take == mark and s.camera in cameras]
        if earlier:
            with DatasetWriter(sibling_path(self._root, "replaced"), take_files.STAGE) as aside:
                take.problems += take_files.move(earlier, self._crops, aside).problems
        return len(earlier)


def _spooled(sources: Sequence[Source], recorders: Recorders) -> list[Source]:
    """The same cameras, played from their spools."""
    spools = {name: spool for name, spool in recorders.items() if isinstance(spool, recording.Spool)}
    return [replace(source, kind="recording", spool=spools[source.name]) for source in sources]
