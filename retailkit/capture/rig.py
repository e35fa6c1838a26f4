"""The cameras, open and ready for one take after another."""

import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.messages import Listener, logger, messages_to
from retailkit._core.paths import sibling_path
from retailkit._core.types import StrPath
from retailkit.capture import takes as take_files
from retailkit.capture.cropping import CropSettings
from retailkit.capture.live import open_readers
from retailkit.capture.take import CameraCount, CameraWorker, RunningTake
from retailkit.capture.takes import MovedTake, TakePlan, TakeWriter
from retailkit.data.results import DatasetResult
from retailkit.data.writer import DatasetWriter, require_separate
from retailkit.detect.detector import CONFIDENCE, Detector
from retailkit.detect.finder import default_detector, face_detector, footage_detector
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.errors import Problem, RetailkitError, UnavailableError
from retailkit.imaging.sheets import save_dataset_sheet
from retailkit.video import recording
from retailkit.video.sources import Camera, Source, find_sources, fingerprint

_Recorders = Mapping[Source, recording.Recorder | recording.Spool]

_OPEN_REMEDY = "move the product inside the region, and say what it is with `prompts`"
_OTHER_REMEDY = (
    "start with the product out of view or standing, then handle it inside the region, or use `detector='open'`"
)


@dataclass(frozen=True)
class TakeResult(DatasetResult):
    """`dataset` has this take's crops among those of the others. `frames` counts whole frames saved for labelling.
    `replaced` counts crops of an earlier pass that were set aside. `warnings` say why the crops are in doubt, and what
    to do."""

    take: str
    product: str | None
    crops: int = 0
    seconds: float = 0
    cameras: tuple[CameraCount, ...] = ()
    frames: int = 0
    replaced: int = 0
    interrupted: bool = False
    recording: Path | None = None
    sheet: Path | None = None
    warnings: tuple[str, ...] = ()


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
        say: Receives the library's messages, such as one for each camera fault as it happens.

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
        say: Listener | None = None,
    ) -> None:
        if record and obscure_faces:
            raise RetailkitError("a recording keeps every face as it is; leave out `record` or `obscure_faces`")
        if not 0 <= margin <= 1:
            raise RetailkitError(f"the margin must be from 0 to 1, not {margin}")
        self._root = Path(out)
        self._sources = find_sources(cameras)
        for source in self._sources:
            if source.kind == "folder":
                require_separate(Path(source.place), self._root)
        self._recorded = _recording_info(self._sources)
        self._record = record and not self._recorded
        self._live = any(source.live for source in self._sources)
        self._classes = [classes] if isinstance(classes, str) else classes
        self._say = say
        self.unavailable: UnavailableError | None = None
        self._settings = CropSettings()
        with messages_to(say):
            is_default = detector is None
            if detector is None:
                detector, prompts = default_detector(self._root, prompts)
                logger.info(f"Detector: {detector}")
            try:
                model = footage_detector(detector, prompts, confidence)
                self._settings = CropSettings(model, margin, standing, frames, face_detector(obscure_faces, model))
            except UnavailableError as error:
                if not is_default or obscure_faces:  # a recording would keep the faces
                    raise
                self.unavailable = error
                if self._live:
                    logger.warning("That detector is not available, so takes are only recorded for now")
        self._marks = _name_marks(detector, confidence, self._settings, self._sources)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(messages_to(self._say))
            self._crops = stack.enter_context(DatasetWriter(self._root, take_files.STAGE))
            self._frames = None
            if self._settings.frames:
                self._frames = stack.enter_context(DatasetWriter(sibling_path(self._root, "frames"), "capture frames"))
            self._counts: dict[str | None, Counter[str]] | None = None
            self._readers = stack.enter_context(open_readers(self._sources))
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
        _watch: Callable[[RunningTake], None] = lambda _: None,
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
            >>> take.product, len(take.dataset)
            ('cola', 10)
        """
        if (count is not None and count < 1) or (seconds is not None and not seconds > 0):
            raise RetailkitError("the count and the seconds must be above 0")
        label = self._label(product) if product is not None else self._recorded.product if self._recorded else None
        plan = TakePlan(self._name_take(label), label, count, seconds, None if count or seconds else quota)
        result = TakeResult(self._root, plan.take, label)
        stop = stop or threading.Event()
        if self.unavailable and not self._live:  # files need no recording
            return self._without_crops(result)
        take_files.note_take(self._crops, plan.take, [*self._classes, *([label] if label else [])])
        crops_later = self._live and (self._settings.looks_ahead or self.unavailable is not None)
        if self._record or (crops_later and not self._settings.faces):
            result = replace(result, recording=self._start_recording(plan, crops_later))
        with ExitStack() as stack:
            recorders = self._open_recorders(result.recording, stack) if result.recording or crops_later else {}
            workers = self._workers(CropSettings() if crops_later else self._settings, recorders)
            if crops_later:
                filming = RunningTake(replace(plan, count=None, quota=None if seconds else 1), workers, None)
                filming.run(stop, _watch)
                result = _with_outcome(result, filming)
                if self.unavailable:
                    return self._without_crops(result)
                stop.clear()
                logger.info("Recorded. Cropping takes a few times as long as the take did")
                recorded = find_sources(result.recording) if result.recording else _spooled(recorders)
                workers = [CameraWorker(source, self._settings, None, None) for source in recorded]
            live = self._live and not crops_later
            writer = TakeWriter(plan, self._crops, self._frames, self._marks, live)
            take = RunningTake(plan if live else replace(plan, quota=None), workers, writer)
            take.run(stop, _watch)
        return self._finish(result, take, writer)

    def takes(self, product: str) -> dict[str, int]:
        """The product's takes in the dataset, each with its number of crops."""
        if self._counts is None:
            self._counts = take_files.crops_by_take(self._crops)
        return dict(self._counts.get(self._label(product), {}))

    def withdraw(self, take: str | None = None) -> MovedTake:
        """As `withdraw_take`, while the rig holds the dataset."""
        self._counts = None
        return take_files.withdraw(self._crops, take)

    def restore(self, take: str | None = None) -> MovedTake:
        """As `restore_take`, while the rig holds the dataset."""
        self._counts = None
        return take_files.restore(self._crops, take)

    def _workers(self, settings: CropSettings, recorders: _Recorders) -> list[CameraWorker]:
        return [CameraWorker(each, settings, self._readers.get(each), recorders.get(each)) for each in self._sources]

    def _without_crops(self, result: TakeResult) -> TakeResult:
        """The result where no detector can be had."""
        self._counts = None
        cameras = tuple(replace(each, crops=0, scraps=0) for each in result.cameras)
        waiting = Problem(f"take {result.take}", f"has no crops yet: {self.unavailable}")
        return replace(result, cameras=cameras, problems=(*result.problems, waiting))

    def _finish(self, result: TakeResult, take: RunningTake, writer: TakeWriter) -> TakeResult:
        plan = take.plan
        has_all_cameras = not self._recorded or len(self._recorded.cameras) == len(self._sources)
        if has_all_cameras and not take.interrupted:
            (sibling_path(self._root, "recordings") / plan.take / recording.UNCROPPED).unlink(missing_ok=True)
        if self._counts is not None and self._live and take.crops:  # recounting 70,000 crops would keep the operator
            self._counts.setdefault(plan.product, Counter())[plan.take] = take.crops
        else:
            self._counts = None
        remedy = _OPEN_REMEDY if isinstance(self._settings.detector, OpenDetector) else _OTHER_REMEDY
        if not take.crops and not take.interrupted:
            take.problems.append(Problem(f"take {plan.take}", f"gave no crop; {remedy}"))
        is_whole = not (self._live or take.interrupted or plan.count or plan.seconds or take.problems)
        for source in take.blind_cameras():
            cause = "gave no crop while another camera saw the product; check its view with `retailkit cameras`"
            take.problems.append(Problem(str(source), f"{cause}, {remedy}"))
        replaced = writer.set_others_aside([source.name for source in self._sources]) if is_whole else None
        take.problems += replaced.problems if replaced else ()
        doubts = [f"{each.source}: {doubt}" for each in take.workers for doubt in each.cropper.finder.quality.doubts()]
        return replace(
            _with_outcome(result, take),
            crops=len(writer.files) if is_whole else take.crops,
            frames=writer.frame_count,
            replaced=replaced.crops if replaced else 0,
            sheet=save_dataset_sheet(self._root, list(writer.files)),
            warnings=tuple(doubts),
        )

    def _open_recorders(self, folder: Path | None, stack: ExitStack) -> _Recorders:
        """With no folder they are spools, beside the crops where there is room, for the stack's life."""
        if folder:
            paths = {source: recording.stream_path(folder, source.name) for source in self._sources}
            return {source: stack.enter_context(closing(recording.Recorder(path))) for source, path in paths.items()}
        return {s: recording.Spool(stack.enter_context(tempfile.TemporaryFile(dir=self._root))) for s in self._sources}

    def _start_recording(self, plan: TakePlan, crops_later: bool) -> Path:
        folder = sibling_path(self._root, "recordings") / plan.take
        cameras = tuple(source.settings.model_copy(update={"source": source.shown}) for source in self._sources)
        recording.write_info(folder, recording.RecordingInfo(take=plan.take, product=plan.product, cameras=cameras))
        if crops_later:
            (folder / recording.UNCROPPED).touch()
        return folder

    def _label(self, product: str) -> str:
        return take_files.product_label(product, (*self._crops.classes, *self._classes))

    def _name_take(self, label: str | None) -> str:
        """Files always give the same take, so that cropping them again adds nothing twice."""
        if self._recorded:
            return self._recorded.take
        if self._live:
            return f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        return f"f{content_hash(repr([label, *sorted(map(fingerprint, self._sources))]).encode())[:11]}"


def _recording_info(sources: Sequence[Source]) -> recording.RecordingInfo | None:
    recorded = [recording.read_info(Path(source.place).parent) for source in sources if source.kind == "recording"]
    if recorded and (len(recorded) < len(sources) or len({info.take for info in recorded}) > 1):
        raise RetailkitError("a recording is one take; crop it by itself, with no other camera")
    return recorded[0] if recorded else None


def _name_marks(
    detector: Detector | StrPath, confidence: float | None, settings: CropSettings, sources: Sequence[Source]
) -> dict[bool, str]:
    """The end of a crop's name, by whether the cameras are live and so may drop frames. Releases agree on it."""
    if isinstance(settings.detector, OpenDetector):
        identity: list[object] = [settings.detector.identity, confidence]
    else:
        model = file_hash(detector) or detector if isinstance(detector, str | os.PathLike) else type(detector).__name__
        identity = [model, CONFIDENCE if confidence is None else confidence]
    identity += [*(["faces"] if settings.faces else []), settings.margin, settings.standing]
    regions = [source.settings.region for source in sources]
    return {live: f"-{content_hash(repr((*identity, live, regions)).encode())[:4]}" for live in (False, True)}


def _with_outcome(result: TakeResult, take: RunningTake) -> TakeResult:
    return replace(
        result,
        seconds=round(take.time_s, 2),
        cameras=tuple(worker.count for worker in take.workers),
        interrupted=take.interrupted,
        problems=(*result.problems, *take.problems),
    )


def _spooled(recorders: _Recorders) -> list[Source]:
    """The same cameras, played from their spools."""
    spools = {source: spool for source, spool in recorders.items() if isinstance(spool, recording.Spool)}
    return [replace(source, kind="recording", spool=spool) for source, spool in spools.items()]
