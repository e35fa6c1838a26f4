"""The cameras, open and ready for one take after another."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from retailkit.capture import recording
from retailkit.capture import takes as take_files
from retailkit.capture.camera_worker import CameraWorker
from retailkit.capture.cropper import Cropper, Cropping
from retailkit.capture.earlier_crops import EarlierCrops
from retailkit.capture.playback import fingerprint
from retailkit.capture.reader import LiveReader
from retailkit.capture.sources import Camera, find_sources
from retailkit.capture.take import Plan, Take, TakeResult
from retailkit.data.writer import DatasetWriter, require_separate
from retailkit.detect.detector import CONFIDENCE, Detector, as_detector
from retailkit.errors import Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.imaging.opencv import single_threaded
from retailkit.report.sheet import save_dataset_sheet
from retailkit.store.hashing import content_hash, file_hash
from retailkit.store.paths import clean_name, folder_name, name_key, sibling_path


class Rig:
    """Holds the cameras and the dataset of crops open, inside a `with` block, for one take after another.

    Args:
        cameras: Each is a `CameraSettings`, or only its source: a device, an address, a video, a folder of frames or
            a recording.
        out: The dataset that gets the crops.
        detector: "motion", a model file, or a `Detector`, which is called from one thread per camera.
        confidence: A model's boxes below this confidence are dropped.
        margin: The fraction of a box's size that is added on each side of a crop.
        standing: Whether to save a model's boxes even where nobody handles the product.
        record: Whether to keep every frame in `<out>-recordings`.
        frames: Whether to save varied whole frames in `<out>-frames`, for labelling.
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
        confidence: float = CONFIDENCE,
        margin: float = 0.1,
        standing: bool = False,
        record: bool = False,
        frames: bool = False,
        classes: Sequence[str] = (),
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        if not 0 <= margin <= 1:
            raise RetailkitError(f"the margin must be from 0 to 1, not {margin}")
        self._sources, self._root = find_sources(cameras), Path(out)
        for source in self._sources:
            if source.kind == "folder":
                require_separate(Path(source.place), self._root)
        recorded = [recording.read_info(Path(s.place).parent) for s in self._sources if s.kind == "recording"]
        if recorded and (len(recorded) < len(self._sources) or len({about.take for about in recorded}) > 1):
            raise RetailkitError("a recording is one take; crop it by itself, with no other camera")
        self._recorded, self._record = recorded[0] if recorded else None, record and not recorded
        self._cropping = Cropping(
            None if detector == "motion" else as_detector(detector, confidence), margin, standing, frames
        )
        self._live, self._classes, self._say = any(source.live for source in self._sources), classes, say
        model = file_hash(detector) or detector if isinstance(detector, str | os.PathLike) else type(detector).__name__
        regions = [source.settings.region for source in self._sources]
        settings = {live: (model, confidence, margin, standing, live, regions) for live in (False, True)}
        # The end of a crop's name tells which settings made it, and whether live cameras may have dropped frames.
        self._marks = {live: f"-{content_hash(repr(values).encode())[:4]}" for live, values in settings.items()}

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
            stop: End when this is set.

        Returns:
            The take's id and counts. Camera faults are among its problems.

        Raises:
            RetailkitError: A limit or the product's name is wrong, or a camera's region lies outside its frame.
        """
        if (count is not None and count < 1) or (seconds is not None and not seconds > 0):
            raise RetailkitError("the count and the seconds must be above 0")
        label = self._label(product) if product is not None else self._recorded.product if self._recorded else None
        unbounded = self._live and count is None and seconds is None
        plan = Plan(
            self._name_take(label), label, self._marks[self._live], count, seconds, quota if unbounded else None
        )
        take_files.note_take(self._crops, plan.take, [*self._classes, *([label] if label else [])])
        folder = sibling_path(self._root, "recordings") / plan.take if self._record else None
        if folder:
            cameras = tuple(source.settings.model_copy(update={"source": source.shown}) for source in self._sources)
            recording.write_info(folder, recording.RecordingInfo(take=plan.take, product=label, cameras=cameras))
        workers = [
            CameraWorker(
                source,
                self._readers.get(source.name),
                Cropper(source, self._cropping),
                recording.Recorder(recording.stream_path(folder, source.name)) if folder else None,
                seconds,
            )
            for source in self._sources
        ]
        earlier = EarlierCrops(self._crops, plan.take, label, self._marks, recorded=self._recorded is not None)
        take = Take(plan, workers, self._crops, self._frames, earlier, self._say)
        with single_threaded():
            take.run(stop or threading.Event(), _watch)
        if self._counts is not None and self._live and take.files:  # recounting 70,000 crops would keep the operator
            self._counts.setdefault(label, Counter())[plan.take] = len(take.files)
        else:
            self._counts = None
        if not take.files and not take.interrupted:
            cause = "gave no crop; start with the product out of view or standing, then handle it inside the region"
            take.problems.append(Problem(f"take {plan.take}", cause))
        files = {*earlier.files, *take.written}
        whole = not (self._live or take.interrupted or count or seconds or take.problems)
        return TakeResult(
            plan.take,
            label,
            len(files) if whole else len(take.files),
            round(take.time_s, 2),
            tuple(worker.count for worker in workers),
            take.frames,
            self._set_earlier_aside(take, files) if whole else 0,
            take.interrupted,
            folder,
            save_dataset_sheet(self._root, list(files)),
            tuple(take.problems),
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

    def _label(self, product: str) -> str:
        """A class that differs only in letter case is the same one, as its folder would be on most disks."""
        if not (name := folder_name(clean_name(product))) or len(name.encode(errors="replace")) > 200:
            raise RetailkitError(f"{product!r} cannot be a product's name; give 1 to 200 characters")
        known = (
            other
            for other in (*self._crops.classes, *self._classes)
            if name_key(other).lower() == name_key(name).lower()
        )
        return next(known, name)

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
