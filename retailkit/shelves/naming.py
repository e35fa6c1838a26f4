"""Finds the packs of every frame, follows them from frame to frame, and gives each track one product."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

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
from retailkit.match.scoring import find_matches
from retailkit.match.search import TOO_LITTLE_PRINT, Catalogue
from retailkit.predict.box_prediction import crop_of, find_packs, named
from retailkit.predict.classifier import Classifier, ClassifierOutput
from retailkit.shelves.frames import FrameFolder
from retailkit.video.votes import pooled, voters
from retailkit.video.walks import link_tracks, sightings

_MATCHED = 0.5  # the least confidence of a match, as by default in `match_images`
_MATCH_ODDS = 5.0  # by which a match multiplies its product's odds; it is no proof, as a sibling flavour may match too
_SURE_CONFIDENCE = 0.7  # of an answer that the classifier goes on to learn from
_AGREED_CONFIDENCE = 0.3  # the same, for one that a match bears out


class _Pack(NamedTuple):
    """`crop` is the file of its picture. `is_checked` says that a person gave it its class."""

    frame: int
    box: Box
    crop: str
    is_checked: bool


class TrackedPacks:
    """Making one runs the detector, and writes each pack's crop into a scratch `folder`.

    Attributes:
        takes: For each frame that overlaps a neighbour, a name for their run of frames.
        crops: The packs' pictures, with their tracks.
    """

    def __init__(self, output: FrameFolder, detector: Detector, folder: Path, progress: Progress | None) -> None:
        self._output, self._progress = output, progress
        self._packs: list[_Pack] = []
        self.problems: list[Problem] = []
        logger.info(f"Finding the packs of {count(len(output.frames), 'frame')}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        walk = list(sightings(self._find(detector, folder)))
        linked = [output.last_track + number for of_frame in link_tracks(walk) for number in of_frame.tolist()]
        stored = {new: pack.box.track for new, pack in zip(linked, self._packs, strict=True) if pack.box.track}
        tracks = [stored.get(new, new) for new in linked]  # a track through a corrected frame keeps its number there
        self.takes: dict[str, str] = {}
        for last, sample, seen in zip(output.frames, output.frames[1:], walk[1:], strict=False):
            if seen.from_last is not None:
                self.takes[sample.file] = self.takes.setdefault(last.file, f"walk-{str(last.hash)[:8]}")
        crops = (Sample(pack.crop, fields={"track": track}) for pack, track in zip(self._packs, tracks, strict=True))
        self.crops = Dataset(folder, tuple(crops), ())
        self._matches: list[str | None] = [None] * len(self._packs)

    def _find(self, detector: Detector, folder: Path) -> Iterator[tuple[Image, Array]]:
        for number, sample in enumerate(self._output.frames):
            image, corrected = read_image(self._output.root / sample.file), self._output.corrected.get(sample.file)
            boxes = corrected.boxes if corrected else find_packs(detector, image)
            for at, box in enumerate(boxes):
                crop = f"{number:07}-{at:04}.jpg"
                (folder / crop).write_bytes(encode_image(crop_of(image, box)))
                is_by_person = corrected is not None and (box.origin == REVIEWED or not corrected.model_labelled)
                self._packs.append(_Pack(number, box, crop, is_by_person))
            if self._progress:
                self._progress(number + 1, len(self._output.frames))
            yield image, as_rows(boxes)

    def match(self, packshots: Dataset) -> None:
        """Matching reads the fine print that tells flavours apart, but only of packs that are flat and sharp."""
        try:
            catalogue = Catalogue.read(packshots, None, self._progress)
        except FileError:  # goods with no print are left to the classifier
            return
        logger.info(f"Matching {count(len(self._packs), 'pack')} against {packshots.root}")
        matches, problems = find_matches(catalogue, open_input(self.crops), None, self._progress)
        self.problems += [problem for problem in problems if problem.cause != TOO_LITTLE_PRINT]
        found = (matches[pack.crop] for pack in self._packs)
        self._matches = [match.product if match.confidence >= _MATCHED else None for match in found]

    def examples(self, classifier: Classifier) -> Dataset:
        """The crops that a person has named, and those of which a classifier is sure or agrees with matching."""
        samples = []
        for pack, box in zip(self._packs, self._named_boxes(classifier, _AGREED_CONFIDENCE), strict=True):
            is_sure = box.origin == "match" or (box.confidence or 0) >= _SURE_CONFIDENCE
            label = pack.box.label if pack.is_checked else box.label if is_sure else UNKNOWN_PRODUCT
            if label != UNKNOWN_PRODUCT:
                samples.append(Sample(pack.crop, label))
        return replace(self.crops, samples=tuple(samples))

    def named(self, classifier: Classifier | None, min_confidence: float) -> list[LabelledImage]:
        """Every frame with its boxes. The `classifier` may be None only where there are no packs."""
        boxes: list[list[Box]] = [[] for _ in self._output.frames]
        if classifier and self._packs:
            for pack, box in zip(self._packs, self._named_boxes(classifier, min_confidence), strict=True):
                boxes[pack.frame].append(box)
        return list(map(self._output.labelled, self._output.frames, boxes))

    def _named_boxes(self, classifier: Classifier, min_confidence: float) -> Iterator[Box]:
        """The crops of a track vote by their confidence, so that its sharp frames name its blurred ones."""
        logger.info(f"Naming {count(len(self._packs), 'pack')}")
        batches = classifier.views(self.crops, self.problems, self._progress)
        alone = ClassifierOutput.joined([classifier.score(views) for _, views in batches])
        matches, tracks = self._matches, voters(self.crops.samples, "track")
        voted = pooled(_with_matches(alone, matches, classifier.card.classes), tracks)
        sureness = np.array([pack.box.confidence or 1 for pack in self._packs])
        for track in tracks:  # one pack has one product, so its boxes are all named, or none
            sureness[track], voted.strangeness[track] = sureness[track].mean(), alone.strangeness[track].min()
        least = 0 if min_confidence == 0 else None
        answers = zip(classifier.predictions(alone, least), classifier.predictions(voted, least), matches, strict=True)
        for pack, crop, sure, (own, answer, match) in zip(self._packs, self.crops, sureness, answers, strict=True):
            is_own = own.label == answer.label and own.confidence >= min_confidence
            origin = "match" if match == answer.label else "classifier" if is_own else "track"
            yield named(replace(pack.box, confidence=float(sure), track=crop.track), answer, origin, min_confidence)


def _with_matches(scores: ClassifierOutput, matches: Sequence[str | None], classes: Sequence[str]) -> ClassifierOutput:
    is_matched = np.equal.outer(np.array(matches, object), np.array(classes, object))
    odds = scores.probabilities * np.where(is_matched, _MATCH_ODDS, 1)
    return scores._replace(probabilities=odds / odds.sum(axis=1, keepdims=True))
