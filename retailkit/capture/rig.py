"""The cameras, open and ready for one take after another."""

import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from retailkit.capture import takes as take_files
from retailkit.capture.camera_worker import CameraWorker
from retailkit.capture.cropper import Cropper
from retailkit.capture.cropping import Cropping, open_cropping
from retailkit.capture.earlier_crops import EarlierCrops
from retailkit.capture.reader import LiveReader
from retailkit.capture.take import Plan, Take, TakeResult
from retailkit.capture.takes import product_label
from retailkit.data.writer import DatasetWriter, require_separate
from retailkit.detect.detector import Detector
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.errors import Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.imaging.opencv import single_threaded
from retailkit.project.details import ProductDetails
from retailkit.report.sheet import save_dataset_sheet
from retailkit.store.hashing import content_hash
from retailkit.store.paths import sibling_path
from retailkit.video import recording
from retailkit.video.playback import fingerprint
from retailkit.video.sources import Camera, Source, find_sources

_REMEDIES = {  # by whether the detector is the open one
    False: "start with the product out of view or standing, then handle it inside the region, or use `detector='open'`",
    True: "move the product inside the region, and say what it is with `prompts`",
}


class Rig:
    """Holds the cameras and the dataset of crops open, inside a `with` block, for one take after another.

    Args:
        cameras: Each is a `CameraSettings`, or only its source: a device, an address, a video, a folder of frames or
            a recording.
        out: The dataset that gets the crops.
        detector: "motion", what `open_detector` takes, or a `Detector`, which is called from one thread per camera.
            With the open-vocabulary one, live cameras are recorded, and cropped after the take.
        prompts: What the open-vocabulary detector looks for. The default covers ordinary goods.
        confidence: A model's boxes below this are dropped. The default is as for `open_detector`.
        margin: The fraction of a box's size that is added on each side of a crop.
        standing: Whether to save a model's boxes even where nobody handles the product.
        record: Whether to keep every frame in `<out>-recordings`.
        frames: Whether to save varied whole frames in `<out>-frames`, with their boxes, for labelling.
        obscure_faces: Whether to obscure faces in crops and frames; or the open-vocabulary model that finds them.
            Live cameras are then recorded too, and the recording is deleted once it has been cropped.
        classes: Product names in id order.
        say: Receives a message for each camera fault as it happens.

    Raises:
        RetailkitError: A camera or the detector cannot be opened, or another process is writing to `out`.
    """

    def __init__(
        self,
        cameras: Sequence[Camera],
        out: StrPath,
        *,
        detector: Detector | StrPath = "motion",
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
        self._cropping = open_cropping(detector, prompts, confidence, margin, standing, frames, obscure_faces)
        self._live, self._classes, self._say = any(source.live for source in self._sources), classes, say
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
            >>> with Rig(["take.avi"], "target", detector="motion") as rig:
            ...     take = rig.take("cola", count=10)
            >>> take.product, take.crops
            ('cola', 10)
        """
        if (count is not None and count < 1) or (seconds is not None and not seconds > 0):
            raise RetailkitError("the count and the seconds must be above 0")
        label = self._label(product) if product is not None else self._recorded.product if self._recorded else None
        name, stop, live = self._name_take(label), stop or threading.Event(), self._live
        take_files.note_take(self._crops, name, [*self._classes, *([label] if label else [])])
        crops_later, sources, faults = live and self._cropping.looks_ahead, self._sources, list[Problem]()
        folder = self._start_recording(name, label) if self._record or crops_later else None
        if crops_later and folder:
            plan = Plan(name, label, "", None, seconds, None if seconds else 1, only_records=True)
            faults = self._run(plan, sources, Cropping(), folder, stop, _watch).problems
            sources, live = find_sources([folder]), False
            stop.clear()
            self._say(f"Recorded. Cropping {folder}, which takes a few times as long as the take did")
        unbounded = live and count is None and seconds is None
        details = ProductDetails(self._root).of(label)
        plan = Plan(name, label, self._marks[live], count, seconds, quota if unbounded else None, details=details)
        take = self._run(plan, sources, self._cropping, None if crops_later else folder, stop, _watch)
        if folder and crops_later and self._cropping.faces and not take.interrupted:
            shutil.rmtree(folder)
            folder = None
        if self._counts is not None and self._live and take.files:  # recounting 70,000 crops would keep the operator
            self._counts.setdefault(label, Counter())[plan.take] = len(take.files)
        else:
            self._counts = None
        if not take.files and not take.interrupted:
            remedy = _REMEDIES[isinstance(self._cropping.detector, OpenDetector)]
            take.problems.append(Problem(f"take {plan.take}", f"gave no crop; {remedy}"))
        files = {*take.earlier.files, *take.written}
        whole = not (self._live or take.interrupted or count or seconds or take.problems)
        return TakeResult(
            plan.take,
            label,
            len(files) if whole else len(take.files),
            round(take.time_s, 2),
            tuple(worker.count for worker in take.workers),
            take.frames,
            self._set_earlier_aside(take, files) if whole else 0,
            take.interrupted,
            folder,
            save_dataset_sheet(self._root, list(files)),
            (*faults, *take.problems),
            take.warnings(),
        )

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

    def _start_recording(self, take: str, label: str | None) -> Path:
        folder = sibling_path(self._root, "recordings") / take
        cameras = tuple(source.settings.model_copy(update={"source": source.shown}) for source in self._sources)
        recording.write_info(folder, recording.RecordingInfo(take=take, product=label, cameras=cameras))
        return folder

    def _run(
        self,
        plan: Plan,
        sources: Sequence[Source],
        cropping: Cropping,
        record_to: Path | None,
        stop: threading.Event,
        watch: Callable[[Take], None],
    ) -> Take:
        workers = [
            CameraWorker(
                source,
                self._readers[source.name] if source.live else None,
                Cropper(source, cropping),
                recording.Recorder(recording.stream_path(record_to, source.name)) if record_to else None,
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
