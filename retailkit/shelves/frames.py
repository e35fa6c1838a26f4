"""The folder that `label_frames` writes: copies of the frames, their manifest, and a VOC file beside each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.records import json_line
from retailkit.data.classes import CLASSES, class_list, read_classes
from retailkit.data.dataset import decided_files
from retailkit.data.manifest import MANIFEST, MANIFEST_FORMAT, made_by, read_lines
from retailkit.data.output import OutputFolder
from retailkit.data.sample import Sample
from retailkit.detect.faces import FaceDetector
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import encode_image
from retailkit.imaging.sharing import obscured, without_metadata
from retailkit.labels.boxes import Box, LabelledImage
from retailkit.labels.convert import distinct_names, without_suffix
from retailkit.labels.formats import voc
from retailkit.labels.reading import find_labels
from retailkit.video.whole_frames import WholeFrame


class FrameFolder(OutputFolder):
    """What somebody has corrected or deleted here is not written again. A frame that has left the source stays.

    Attributes:
        frames: The frames to label, in order of time.
        corrected: By their files, the frames whose boxes somebody has corrected, in labelImg or in review.
        last_track: The highest track number in the label files that will not be written again.
        problems: The frames that could not be written.
    """

    def __init__(self, root: Path, stage: str, source: Path) -> None:
        maker, _ = made_by(root)
        if maker not in (None, stage):
            raise FileError(root, f"was made by `{maker}`; choose another output folder")
        super().__init__(root, stage, source, keep_outdated=True)
        self.frames: list[Sample] = []
        self.corrected: dict[str, LabelledImage] = {}
        self.last_track = 0
        self.problems: list[Problem] = []
        self._rejected: list[Sample] = []
        self._sizes: dict[str, tuple[int, int]] = {}

    @property
    def earlier_classes(self) -> Sequence[str]:
        return read_classes(self.root / CLASSES) if (self.root / CLASSES).is_file() else ()

    def add_frames(self, frames: Iterable[WholeFrame], faces: FaceDetector | None) -> None:
        """A photo keeps its pixels, but not its metadata."""
        stored = find_labels(self.root).images
        self.corrected = {i.file: i for i in stored if i.found and i.label_file and self._is_corrected(i)}
        name_of = distinct_names()
        for frame in frames:
            try:
                data, file = _encoded(frame, name_of(frame.file), faces)
                self._add_frame(Sample(file, None, content_hash(data), frame.fields), data)
                self._sizes[file] = frame.pixels.shape[1], frame.pixels.shape[0]
            except FileError as error:
                self.problems.append(error.problem(frame.file))
        rejected, _ = decided_files(self.root, (sample.file for sample in self.frames))
        self._rejected = [sample for sample in self.frames if sample.file in rejected]
        self.frames = [sample for sample in self.frames if sample.file not in rejected]
        anew = {sample.file for sample in self.frames} - self.corrected.keys()
        self.last_track = max((box.track or 0 for i in stored if i.file not in anew for box in i.boxes), default=0)

    def _is_corrected(self, image: LabelledImage) -> bool:
        return image.reviewed or self.was_changed(_label_file(image.file))

    def _add_frame(self, sample: Sample, data: bytes) -> None:
        path = self.root / sample.file
        if self.was_changed(sample.file) and not path.exists():
            return
        if sample.file in self.corrected and read_bytes(path) != data:
            raise FileError(
                sample.file, f"has changed, and its boxes in {self.root} were corrected; give it a new name"
            )
        self.write(sample.file, data)
        self.frames.append(sample)

    def labelled(self, sample: Sample, boxes: Iterable[Box]) -> LabelledImage:
        """A frame with a model's boxes, unless somebody has corrected it."""
        image = LabelledImage(sample.file, self._sizes[sample.file], tuple(boxes), label_file=_label_file(sample.file))
        return self.corrected.get(sample.file) or replace(image, model_labelled=True)

    def write_labels(self, images: Iterable[LabelledImage], classes: Sequence[str]) -> None:
        self.write(CLASSES, class_list(classes))
        for image in images:
            if image.file not in self.corrected and not self.was_changed(_label_file(image.file)):
                self.write(_label_file(image.file), voc.write([image], {}))

    def write_manifest(self, about: Mapping[str, Any], takes: Mapping[str, str]) -> None:
        """`takes` are by file, and hold for the frames that have none of their own."""
        earlier = read_lines(self.root / MANIFEST) if (self.root / MANIFEST).is_file() else ()
        lines = {sample.file: line for sample, line in earlier if (self.root / sample.file).exists()}
        for sample in *self.frames, *self._rejected:
            take = {"take": takes[sample.file]} if sample.file in takes else {}
            lines[sample.file] = replace(sample, fields={**take, **sample.fields}).to_line()
        header = json_line(MANIFEST_FORMAT.stamped({"stage": self.about["stage"], **about}))
        self.write(MANIFEST, b"".join([header, *(lines[file] for file in sorted(lines))]))


def _encoded(frame: WholeFrame, name: str, faces: FaceDetector | None) -> tuple[bytes, str]:
    found = faces.look(frame.pixels).faces[:, :4] if faces else ()
    if frame.path and not len(found):
        return without_metadata(read_bytes(frame.path), name)
    return encode_image(obscured(frame.pixels, found)), f"{without_suffix(name)}.jpg"


def _label_file(file: str) -> str:
    return f"{without_suffix(file)}.xml"
