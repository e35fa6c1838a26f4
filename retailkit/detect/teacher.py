"""The teacher's part: chooses the frames of which it is sure, and writes them with their boxes for labelImg."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from retailkit._core.fingerprint import digest
from retailkit._core.paths import folder_name
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import open_input
from retailkit.data.folders import scan
from retailkit.data.layouts import manifest_fields
from retailkit.data.output import OutputFolder
from retailkit.detect.faces import FaceDetector
from retailkit.detect.open_vocabulary import OpenDetector, detect_in_turn
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import encode_image, read_image
from retailkit.imaging.sharing import obscured
from retailkit.imaging.sheets import evenly_spaced
from retailkit.labels.boxes import Box, LabelledImage, placed
from retailkit.labels.formats import voc
from retailkit.measure.takes import group_by_take, thumbnails_in
from retailkit.video import recording
from retailkit.video.key_frames import FaceHider, KeyFrame, find_key_frames
from retailkit.video.linking import handled_passes
from retailkit.video.sources import VIDEO_SUFFIXES, Source, find_footage, fingerprint, play

_EVERY_S = 0.06
_FRAMES_PER_CAMERA, _EMPTY_FRACTION = 250, 0.1
_SURE_SCORE = 0.05


class Labelled(NamedTuple):
    """A frame with its boxes; with none, it is empty. `file` is `<take>/<name>.jpg`."""

    file: str
    pixels: Pixels
    boxes: Sequence[Box]


def footage_sources(footage: Sequence[Path]) -> list[Source]:
    """A source for each video, folder of frames and recorded camera. A folder may hold many videos or recordings."""
    sources = []
    for path in footage:
        inner = [] if not path.is_dir() or recording.is_recording(path) else list(_footage_in(path))
        sources += [source for each in inner or [path] for source in find_footage([each])]
    return sources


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

    def label(self, source: Source, output: OutputFolder) -> None:
        """Write a source's frames. Those that somebody has corrected or deleted since stay so."""
        for file, pixels, boxes in self._stills(source) if source.kind == "folder" else self._video(source):
            label_file, size_wh = f"{file.removesuffix('.jpg')}.xml", (pixels.shape[1], pixels.shape[0])
            if not output.was_changed(file) and not output.was_changed(label_file):
                output.write(file, encode_image(pixels))
                output.write(
                    label_file, voc.write([LabelledImage(file, size_wh, tuple(boxes), model_labelled=True)], {})
                )

    def _video(self, source: Source) -> Iterator[Labelled]:
        times = {
            f.index: f.time_s for f in play(source, lambda cause: self.problems.append(Problem(source.shown, cause)))
        }
        keys = find_key_frames(play(source, progress=self._progress), self._detector.look, source.window)
        hider = FaceHider(find_key_frames(play(source), self._faces.look) if self._faces else ())
        chosen, take = self._choose(keys, times), _take_folder(source)
        for frame in (frame for frame in play(source) if frame.index in chosen):
            pixels = hider.without_faces(frame).pixels(source.window(frame))
            boxes = [placed(box, pixels.shape[1::-1]) for box in chosen[frame.index]]
            yield Labelled(f"{take}/{source.name}_{frame.index:06}.jpg", pixels, boxes)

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

    def _stills(self, source: Source) -> Iterator[Labelled]:
        """The frames of a folder may lie far apart, so each is looked at by itself."""
        root, files = Path(source.place), [sample.file for sample in open_input(source.place)]
        takes = [
            evenly_spaced(take, _FRAMES_PER_CAMERA)
            for take in group_by_take(files, manifest_fields(root), thumbnails_in(root))
        ]
        done, total = 0, sum(map(len, takes))
        for take in takes:
            detect, folder = detect_in_turn(self._detector), _named(root.resolve().name, digest([take[0]]))
            for file in take:
                if self._progress:
                    self._progress(done := done + 1, total)
                try:
                    pixels = read_image(root / file)
                except FileError as error:
                    self.problems.append(error.problem(str(root / file)))
                    continue
                boxes = detect(pixels)
                if (
                    len(self._detector.look(pixels).hands)
                    and min((b.confidence or 0 for b in boxes), default=0) < _SURE_SCORE
                ):
                    self.doubtful += 1
                    continue
                pixels = obscured(pixels, self._faces.look(pixels).faces[:, :4]) if self._faces else pixels
                yield Labelled(f"{folder}/{_named(Path(file).stem, digest([file]))}.jpg", pixels, boxes)


def _take_folder(source: Source) -> str:
    if source.kind == "recording":
        return recording.read_info(Path(source.place).parent).take
    return _named(Path(source.place).stem, fingerprint(source))


def _named(name: str, identity: str) -> str:
    return f"{folder_name(name[:50])}-{identity[:8]}"
