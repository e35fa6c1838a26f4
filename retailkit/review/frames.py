"""The frames under review: their boxes as they now stand, their tracks, and the page's filters."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

from retailkit._core.fingerprint import digest
from retailkit.data.boxes import REVIEWED, Box, boxes_to_json
from retailkit.data.dataset import StageInput
from retailkit.data.sample import Sample
from retailkit.errors import first_few
from retailkit.labels.boxes import LabelledImage
from retailkit.labels.frames import FrameLabels


@dataclass(frozen=True)
class Frame:
    """`image` has its boxes, with review applied."""

    sample: Sample
    image: LabelledImage
    rejected: bool

    @property
    def boxes(self) -> tuple[Box, ...]:
        return self.image.boxes

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.image.size_wh or (0, 0)

    @property
    def checked(self) -> bool:
        return self.image.reviewed and all(box.origin == REVIEWED for box in self.boxes)

    @property
    def version(self) -> str:
        return digest([boxes_to_json(self.boxes), self.rejected])


SHOWS: dict[str, Callable[[Frame], bool]] = {
    "all": lambda frame: not frame.rejected,
    "unchecked": lambda frame: not frame.rejected and not frame.checked,
    "checked": lambda frame: not frame.rejected and frame.checked,
    "rejected": lambda frame: frame.rejected,
}


class Frames:
    """Those of a dataset's `shown` images that can be read.

    Attributes:
        by_file: The frames, in order of their files.
        labels: Their label files.
        problems: The images that cannot be read.
        notes: The faults of the label files, which the page can mend.
    """

    def __init__(self, dataset: StageInput, labels: FrameLabels, shown: Set[str]) -> None:
        self._decisions, self.labels = dataset.decisions, labels
        self.by_file: dict[str, Frame] = {}
        self._by_track = defaultdict[tuple[object, int | None], set[str]](set)
        self._keep(self._frame(sample) for sample in dataset if sample.file in shown and labels.stored(sample).found)
        self.problems = tuple(p for p in labels.problems if p.file in shown and p.file not in self.by_file)
        faults = [str(problem) for problem in labels.problems if problem.file not in shown]
        self.notes: tuple[str, ...] = (f"the label files have faults: {first_few(faults)}",) if faults else ()

    def update(self, step: Iterable[Mapping[str, Any]] | None) -> list[tuple[Frame, Frame]]:
        """Bring the frames of some decisions up to date, or all for None. Returns each change, as before and after."""
        hashes = {values.get("hash") for values in step or ()}
        files = [file for file, frame in self.by_file.items() if frame.sample.hash in hashes]
        is_known = step is not None and hashes == {self.by_file[file].sample.hash for file in files}
        before = [self.by_file[file] for file in (files if is_known else self.by_file)]
        after = [self._frame(frame.sample) for frame in before]
        self._keep(after)
        return [(old, new) for old, new in zip(before, after, strict=True) if old != new]

    def track(self, frame: Frame, box: Box) -> list[Frame]:
        """The frames that show the same pack, this one among them."""
        files = self._by_track.get((_take_of(frame.sample), box.track), ())
        frames = (self.by_file[file] for file in sorted(files))
        return [each for each in frames if any(other.track == box.track for other in each.boxes)] or [frame]

    def box_counts(self) -> Counter[tuple[str, bool]]:
        """By label, and by whether they are checked."""
        kept = filter(SHOWS["all"], self.by_file.values())
        return Counter((box.label, box.origin == REVIEWED) for frame in kept for box in frame.boxes)

    def order(self, filters: Mapping[str, Any]) -> list[Frame]:
        """The frames that pass the filters, and that of `file`. The least sure come first, unless `order` is "name"."""
        shows, label = SHOWS.get(filters.get("show", "all"), SHOWS["all"]), filters.get("label")

        def passes(frame: Frame) -> bool:
            return shows(frame) and (label is None or any(box.label == label for box in frame.boxes))

        frames = [frame for file, frame in self.by_file.items() if passes(frame) or file == filters.get("file")]
        return frames if filters.get("order") == "name" else sorted(frames, key=self._doubt, reverse=True)

    def _doubt(self, frame: Frame) -> float:
        """How many labels are expected to be wrong; one where there is no label file. It is judged before review, so
        that the frames keep their order when the page is reloaded."""
        stored = self.labels.stored(frame.sample)
        return sum(1 - box.confidence for box in stored.boxes if box.confidence is not None) + (not stored.label_file)

    def _keep(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self.by_file[frame.sample.file] = frame
            for track in {box.track for box in frame.boxes} - {None}:
                self._by_track[_take_of(frame.sample), track].add(frame.sample.file)

    def _frame(self, sample: Sample) -> Frame:
        return Frame(sample, self.labels.of(sample), self._decisions.of(sample).rejected)


def _take_of(sample: Sample) -> object:
    """That within which a track's number is unique. With no manifest, it is the frame's folder."""
    return (sample.take, sample.camera) if sample.take else posixpath.dirname(sample.file)
