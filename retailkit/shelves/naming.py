"""Finds the packs of every frame, follows them from frame to frame, and gives each track one product."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from retailkit._core.messages import logger
from retailkit._core.types import Array, Image, Progress
from retailkit.data.boxes import REVIEWED
from retailkit.data.dataset import Dataset
from retailkit.data.opening import open_input
from retailkit.data.sample import Sample
from retailkit.detect.detector import Detector
from retailkit.detect.fusion import as_rows
from retailkit.errors import FileError, Problem, count
from retailkit.imaging.images import encode_image, read_image
from retailkit.labels.boxes import UNKNOWN_PRODUCT, Box, LabelledImage
from retailkit.match.image_matching import along_tracks
from retailkit.match.scoring import Match, find_matches
from retailkit.match.search import TOO_LITTLE_PRINT, Catalogue
from retailkit.predict.box_prediction import crop_of, find_packs, named
from retailkit.predict.classifier import Classifier, ClassifierOutput, Prediction
from retailkit.shelves.frames import FrameFolder
from retailkit.video.votes import pooled, voters
from retailkit.video.walks import link_tracks, sightings

_MATCHED = 0.5  # the least confidence of a match, as by default in `match_images`


class _Pack(NamedTuple):
    """`crop` is the file of its picture. `is_checked` says that a person gave its label."""

    frame: int
    box: Box
    crop: str
    is_checked: bool


class TrackedPacks:
    """Making one runs the detector, and writes each pack's crop below `work`.

    Attributes:
        takes: For each frame that overlaps a neighbour, a name for their run of frames.
        crops: The packs' pictures, with no labels.
        known: Those of them that a person or, after `match`, matching has named, in a dataset for each.
    """

    def __init__(self, output: FrameFolder, detector: Detector, work: Path, progress: Progress | None) -> None:
        self._output, self._progress = output, progress
        self._packs: list[_Pack] = []
        self._matches: dict[str, Match] = {}
        self.problems: list[Problem] = []
        logger.info(f"Finding the packs of {count(len(output.frames), 'frame')}")
        folder = work / "crops"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        walk = list(sightings(self._find(detector, folder)))
        tracks = [number for of_frame in link_tracks(walk) for number in of_frame.tolist()]
        self._packs = [p._replace(box=replace(p.box, track=n)) for p, n in zip(self._packs, tracks, strict=True)]
        self.takes: dict[str, str] = {}
        for last, sample, seen in zip(output.frames, output.frames[1:], walk[1:], strict=False):
            if seen.from_last is not None:
                self.takes[sample.file] = self.takes.setdefault(last.file, f"walk-{str(last.hash)[:8]}")
        self.crops = Dataset(
            folder, tuple(Sample(p.crop, fields={"take": "", "track": p.box.track}) for p in self._packs), ()
        )
        checked = tuple(Sample(pack.crop, pack.box.label) for pack in self._packs if pack.is_checked)
        self.known = [Dataset(folder, checked, ())] if checked else []

    def _find(self, detector: Detector, folder: Path) -> Iterator[tuple[Image, Array]]:
        for number, sample in enumerate(self._output.frames):
            image, checked = read_image(self._output.root / sample.file), self._output.checked.get(sample.file)
            boxes = checked.boxes if checked else find_packs(detector, image)
            for at, box in enumerate(boxes):
                crop = f"{number:06}-{at:03}.jpg"
                (folder / crop).write_bytes(encode_image(crop_of(image, box)))
                is_by_person = checked is not None and (box.origin == REVIEWED or not checked.model_labelled)
                self._packs.append(_Pack(number, box, crop, is_by_person and box.label != UNKNOWN_PRODUCT))
            if self._progress:
                self._progress(number + 1, len(self._output.frames))
            yield image, as_rows(boxes)

    def match(self, packshots: Dataset) -> None:
        """Matching names few packs, and hardly ever wrongly. Its labels spread along the tracks."""
        if not self.crops:
            return
        logger.info(f"Matching {count(len(self.crops), 'pack')} against {packshots.root}")
        try:
            catalogue = Catalogue.read(packshots, None, self._progress)
        except FileError:  # goods with no print are left to the classifier
            return
        crops = open_input(self.crops)
        matches, problems = find_matches(catalogue, crops, None, self._progress)
        matches |= along_tracks(self.crops.samples, matches, _MATCHED)
        self.problems += [problem for problem in problems if problem.cause != TOO_LITTLE_PRINT]
        self._matches = {file: match for file, match in matches.items() if match.confidence >= _MATCHED}
        unchecked = (pack.crop for pack in self._packs if not pack.is_checked and pack.crop in self._matches)
        matched = tuple(Sample(file, self._matches[file].product) for file in unchecked)
        self.known += [replace(self.crops, samples=matched)] if matched else []

    def named(self, classifier: Classifier | None, min_confidence: float) -> list[LabelledImage]:
        """Every frame with its boxes. The `classifier` may be None only where there are no packs."""
        boxes: list[list[Box]] = [[] for _ in self._output.frames]
        if classifier and self._packs:
            logger.info(f"Naming {count(len(self._packs), 'pack')}")
            for pack, (prediction, origin) in zip(self._packs, self._answers(classifier, min_confidence), strict=True):
                boxes[pack.frame].append(named(pack.box, prediction, origin, min_confidence))
        return list(map(self._output.labelled, self._output.frames, boxes))

    def _answers(self, classifier: Classifier, min_confidence: float) -> Iterator[tuple[Prediction, str]]:
        """Each pack's product, and where that comes from. The crops of a track vote, so the sharp name the blurred."""
        batches = classifier.views(self.crops, self.problems, self._progress)
        scores = ClassifierOutput.joined([classifier.score(views) for _, views in batches])
        least = 0 if min_confidence == 0 else None
        alone = classifier.predictions(scores, least)
        voted = classifier.predictions(pooled(scores, voters(self.crops.samples, "track")), least)
        for pack, own, of_track in zip(self._packs, alone, voted, strict=True):
            match = self._matches.get(pack.crop)
            if match:
                agreed = of_track.confidence if of_track.label == match.product else 0
                yield Prediction(match.product, max(match.confidence, agreed)), match.by
            else:
                is_own = own.label == of_track.label and own.confidence >= min_confidence
                yield of_track, "classifier" if is_own else "track"
