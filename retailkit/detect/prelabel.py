"""Writes frames with a detector's boxes, for a person to correct in labelImg: all of them, or those that a teacher
is sure of."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from retailkit._core.fingerprint import digest
from retailkit._core.messages import logger
from retailkit._core.paths import folder_name
from retailkit._core.types import Image, Progress, StrPath
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.folders import scan
from retailkit.data.layouts import manifest_fields
from retailkit.data.opening import open_input
from retailkit.data.output import OutputFolder
from retailkit.data.results import DatasetResult
from retailkit.detect.detector import Detector, as_detector
from retailkit.detect.faces import FaceDetector
from retailkit.detect.open_vocabulary import OpenDetector, detect_in_turn
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import encode_image, read_image
from retailkit.imaging.sharing import obscured
from retailkit.imaging.sheets import evenly_spaced, save_sheet_beside
from retailkit.labels.boxes import SHEET_IMAGES, Box, LabelFormat, LabelledImage, LabelSet, boxes_sheet, placed
from retailkit.labels.convert import output_names, write_labels
from retailkit.labels.formats import WRITTEN_FORMATS, label_format, voc
from retailkit.measure.takes import group_by_take, thumbnails_in
from retailkit.video import recording
from retailkit.video.key_frames import FaceHider, KeyFrame, find_key_frames
from retailkit.video.linking import handled_passes
from retailkit.video.sources import VIDEO_SUFFIXES, Source, find_footage, fingerprint, play

ORDER = "least-certain-first.list"
_EVERY_S = 0.06  # frames that lie closer are too alike to teach more
_FRAMES_PER_CAMERA = 250  # of one take, so that a long one does not outweigh the rest
_EMPTY_FRACTION = 0.1  # of frames with no product, from which the student learns the background
_SURE_SCORE = 0.05  # a frame with a box below this is doubtful


@dataclass(frozen=True)
class Prelabelled:
    """`file` is relative to the output. `confidence` is that of its least sure box, or 0 where it has none."""

    file: str
    boxes: int
    confidence: float


@dataclass(frozen=True)
class PrelabelResult(DatasetResult):
    """`images` are in the order of the file `order`: least certain first."""

    images: tuple[Prelabelled, ...]
    order: Path
    sheet: Path | None


def prelabel(
    detector: Detector | StrPath,
    frames: DatasetLike,
    out: StrPath,
    *,
    to: LabelFormat = "voc",
    progress: Progress | None = None,
) -> PrelabelResult:
    """Copy frames to a folder, each with a detector's boxes as a label file. Files corrected since stay as they are.

    Args:
        detector: A detector, or what `open_detector` takes.
        frames: A folder of images, at any depth, or a dataset.
        out: The folder to write.
        to: The label format: "voc", "yolo", "createml" or "coco".
        progress: Receives the number of items done, and their total.

    Returns:
        The frames, least confident first.

    Raises:
        RetailkitError: There are no frames, the detector cannot be opened, or `out` holds something else or is being
            written.
    """
    label_format(to, WRITTEN_FORMATS)
    dataset, detector, root = open_input(frames), as_detector(detector, None), Path(out)
    detect = detect_in_turn(detector)
    images, problems = [], []
    # Nothing is removed: a frame that has left the source may have been corrected here.
    with OutputFolder(root, "detector prelabel", dataset.root, keep_outdated=True, handed_on=True) as output:
        for done, sample in enumerate(dataset, 1):
            try:
                pixels = dataset.read(sample)
            except FileError as error:
                problems.append(error.problem(sample.file))
                continue
            size_wh = pixels.shape[1], pixels.shape[0]
            boxes = tuple(detect(pixels))
            images.append(LabelledImage(sample.file, size_wh, boxes, label_file=sample.file, model_labelled=True))
            if progress:
                progress(done, len(dataset))
        classes = merge_classes(detector.classes, (box.label for image in images for box in image.boxes))
        _, written, unwritten = write_labels(LabelSet(dataset.root, tuple(images), classes), output, to)
        # A copy that is no JPEG or PNG has a new suffix.
        names = {image.file: name for image, name in zip(images, output_names(images), strict=True)}
        names |= {file: image.file for file, image in written.items()}
        images.sort(key=_least_confidence)
        listed = tuple(Prelabelled(names[image.file], len(image.boxes), _least_confidence(image)) for image in images)
        output.write(ORDER, "".join(f"{image.file}\n" for image in listed).encode("utf-8", "replace"))
    drawn = boxes_sheet(dataset.root, images[:SHEET_IMAGES], classes)
    sheet = None if drawn is None else save_sheet_beside(drawn, root)
    return PrelabelResult(root, listed, root / ORDER, sheet, problems=(*problems, *unwritten))


def _least_confidence(image: LabelledImage) -> float:
    return min((box.confidence or 0 for box in image.boxes), default=0)


class _TaughtFrame(NamedTuple):
    """A frame with its boxes; with none, it is empty. `file` is `<take>/<name>.jpg`."""

    file: str
    pixels: Image
    boxes: Sequence[Box]


def footage_sources(footage: Sequence[DatasetLike]) -> list[Source | Dataset]:
    """A source for each video and recorded camera, and a dataset for each folder of frames. A folder may hold many
    videos or recordings."""
    found: list[Source | Dataset] = []
    for given in footage:
        if isinstance(given, Dataset):
            found.append(open_input(given))
            continue
        path = Path(given)
        inner = [] if not path.is_dir() or recording.is_recording(path) else list(_footage_in(path))
        sources = (source for each in inner or [path] for source in find_footage([each]))
        found += (open_input(source.place) if source.kind == "folder" else source for source in sources)
    return found


def _footage_in(folder: Path) -> Iterator[Path]:
    for inner in scan(folder).walk():
        here = folder / inner.prefix(folder)
        yield from [here] if recording.is_recording(here) else ()
        yield from (here / name for name in inner.others if name.lower().endswith(VIDEO_SUFFIXES))


class Teacher:
    """`faces` finds those to obscure. `doubtful` counts the frames that were left out."""

    def __init__(self, detector: OpenDetector, faces: FaceDetector | None, progress: Progress | None) -> None:
        self._detector, self._faces, self._progress = detector, faces, progress
        self.problems: list[Problem] = []
        self.doubtful = 0

    def label(self, source: Source | Dataset, output: OutputFolder) -> None:
        """Write a source's frames. Those that somebody has corrected or deleted since stay so."""
        logger.info(f"Labelling {source.root if isinstance(source, Dataset) else source.shown}")
        for file, pixels, boxes in self._stills(source) if isinstance(source, Dataset) else self._video(source):
            label_file = f"{file.removesuffix('.jpg')}.xml"
            image = LabelledImage(file, (pixels.shape[1], pixels.shape[0]), tuple(boxes), model_labelled=True)
            if not output.was_changed(file) and not output.was_changed(label_file):
                output.write(file, encode_image(pixels))
                output.write(label_file, voc.write([image], {}))

    def _video(self, source: Source) -> Iterator[_TaughtFrame]:
        frames = play(source, lambda cause: self.problems.append(Problem(source.shown, cause)))
        times = {frame.index: frame.time_s for frame in frames}
        keys = find_key_frames(play(source, progress=self._progress), self._detector.look, source.window)
        hider = FaceHider(find_key_frames(play(source), self._faces.look) if self._faces else ())
        chosen, take = self._choose(keys, times), _take_folder(source)
        for frame in (frame for frame in play(source) if frame.index in chosen):
            pixels = hider.without_faces(frame).pixels(source.window(frame))
            boxes = [placed(box, pixels.shape[1::-1]) for box in chosen[frame.index]]
            yield _TaughtFrame(f"{take}/{source.name}_{frame.index:06}.jpg", pixels, boxes)

    def _choose(self, keys: Sequence[KeyFrame], times: dict[int, float]) -> dict[int, list[Box]]:
        """By index: frames whose every box is sure, and a few with no hand that are far from any pass."""
        boxes, busy, doubtful = defaultdict[int, list[Box]](list), set[int](), set[int]()
        for each in handled_passes(keys):
            busy.update(times.keys() & range(min(each.boxes), max(each.boxes) + 1))
            for index, box in each.boxes.items():
                boxes[index].append(box)
                if index not in each.sure or (box.confidence or 0) < _SURE_SCORE:
                    doubtful.add(index)
        sure = sorted(boxes.keys() - doubtful)
        self.doubtful += len(busy) - len(sure)
        spaced = {int(times[index] / _EVERY_S): index for index in sure}
        chosen = {index: boxes[index] for index in evenly_spaced(list(spaced.values()), _FRAMES_PER_CAMERA)}
        empty = [
            key.index
            for number, key in enumerate(keys)
            if not any(near.index in busy or len(near.seen.hands) for near in keys[max(number - 1, 0) : number + 2])
        ]
        return chosen | {index: [] for index in evenly_spaced(empty, 1 + int(_EMPTY_FRACTION * len(chosen)))}

    def _stills(self, frames: Dataset) -> Iterator[_TaughtFrame]:
        """The frames of a folder may lie far apart, so each is looked at by itself."""
        root, files = frames.root, [sample.file for sample in frames]
        whole_takes = group_by_take(files, manifest_fields(root), thumbnails_in(root))
        takes = [evenly_spaced(take, _FRAMES_PER_CAMERA) for take in whole_takes]
        done, total = count(1), sum(map(len, takes))
        for take in takes:
            detect = detect_in_turn(self._detector)
            folder = _named(root.resolve().name, digest([take[0]]))
            for file in take:
                if self._progress:
                    self._progress(next(done), total)
                try:
                    pixels = read_image(root / file)
                except FileError as error:
                    self.problems.append(error.problem(str(root / file)))
                    continue
                boxes = detect(pixels)
                is_sure = min((box.confidence or 0 for box in boxes), default=0) >= _SURE_SCORE
                if not is_sure and len(self._detector.look(pixels).hands):
                    self.doubtful += 1
                    continue
                pixels = obscured(pixels, self._faces.look(pixels).faces[:, :4]) if self._faces else pixels
                yield _TaughtFrame(f"{folder}/{_named(Path(file).stem, digest([file]))}.jpg", pixels, boxes)


def _take_folder(source: Source) -> str:
    if source.kind == "recording":
        return recording.read_info(Path(source.place).parent).take
    return _named(Path(source.place).stem, fingerprint(source))


def _named(name: str, identity: str) -> str:
    return f"{folder_name(name[:50])}-{identity[:8]}"
