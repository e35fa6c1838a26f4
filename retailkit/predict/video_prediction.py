"""`predict_video`: one answer for each pass of a product."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from retailkit._core.types import Pixels, Progress, StrPath
from retailkit.data.results import Result
from retailkit.detect.choosing import default_detector, open_cropping
from retailkit.detect.detector import Detector
from retailkit.detect.faces import open_face_detector
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.labels.boxes import Box
from retailkit.predict.annotation import write_annotated
from retailkit.predict.classifier import Classifier, Prediction, Scores
from retailkit.predict.sightings import Sighting, find_sightings
from retailkit.video.recording import is_recording
from retailkit.video.sources import VIDEO_SUFFIXES, Source, find_sources
from retailkit.video.votes import across_cameras, mean_scores

_MARGIN = 0.1  # that of capture's crops, on which classifiers are trained


@dataclass(frozen=True)
class ProductPass:
    """`start` and `end` are seconds into the footage. `votes` counts the crops, of these `cameras`, that decided it."""

    start: float
    end: float
    label: str | None
    barcode: str | None
    confidence: float
    category: str | None
    cameras: tuple[str, ...]
    votes: int


@dataclass(frozen=True)
class VideoResult(Result):
    """The `passes` are in order of time. `annotated` has the videos written. `warnings` say why boxes are doubtful."""

    passes: tuple[ProductPass, ...]
    calibrated: bool
    annotated: tuple[Path, ...]
    warnings: tuple[str, ...]


def is_footage(path: Path) -> bool:
    return is_recording(path) if path.is_dir() else path.suffix.lower() in (*VIDEO_SUFFIXES, ".mjpeg")


def predict_video(
    classifier: Classifier,
    footage: StrPath | Sequence[StrPath],
    *,
    detector: Detector | StrPath | None = None,
    prompts: Sequence[str] = (),
    min_confidence: float | None = None,
    annotated: StrPath | None = None,
    keep_faces: bool = False,
    progress: Progress | None = None,
) -> VideoResult:
    """Name each product that is handled in a video, by a vote over its track and over the cameras.

    Args:
        classifier: From `retailkit.predict.open_model` or `retailkit.adapt.open_run`.
        footage: A video, a folder of frames or a recording; or the videos of several cameras, which start together.
        detector: "motion", what `retailkit.detect.open_detector` takes, or a `Detector`. The default is as for
            `retailkit.capture.Rig`: the project's, or the open-vocabulary one.
        prompts: What the open-vocabulary detector looks for.
        min_confidence: Below this confidence a pass gets no label; 0 forces an answer.
        annotated: A new `.mp4` file for the video with its boxes and labels. With several cameras, each one's name is
            added to the file's.
        keep_faces: Whether to leave the faces in that video as they are. If not, they are obscured.
        progress: Receives the number of items done, and their total.

    Returns:
        The passes. Damaged frames are among its problems.

    Raises:
        RetailkitError: The footage is a live camera or cannot be read, or `annotated` is there already.
    """
    sources = find_sources(footage)
    if live := [source for source in sources if source.live]:
        raise RetailkitError(f"{live[0].shown} is a camera; record it first, with `retailkit capture --record`")
    videos = _annotated_paths(Path(annotated), sources) if annotated else {}
    if detector is None:
        detector, prompts = default_detector(Path(sources[0].place), prompts)
    faces = open_face_detector() if annotated and not keep_faces else None
    cropping = open_cropping(detector, prompts, None, _MARGIN, standing=False, frames=False, obscure_faces=False)
    problems, warnings = list[Problem](), list[str]()

    def classify(crop: Pixels) -> tuple[Scores, Prediction]:
        scores = classifier.score(classifier.view(crop)[None])
        return scores, classifier.predictions(scores, min_confidence)[0]

    sightings = [s for each in sources for s in find_sightings(each, cropping, classify, problems, warnings, progress)]
    groups = [[sightings[number] for number in group] for group in across_cameras([each.span for each in sightings])]
    passes = [(_voted(group, classifier, min_confidence), group) for group in groups]
    for source, path in videos.items():
        write_annotated(source, _boxes(passes, source.name), classifier.card.classes, path, faces)
    in_order = tuple(sorted((each for each, _ in passes), key=lambda each: each.start))
    calibrated = classifier.card.temperature is not None
    return VideoResult(in_order, calibrated, tuple(videos.values()), tuple(warnings), problems=tuple(problems))


def _annotated_paths(path: Path, sources: Sequence[Source]) -> dict[Source, Path]:
    if path.suffix.lower() != ".mp4":
        raise FileError(path, "the annotated video is MPEG-4; give a name that ends in .mp4")
    paths = {source: path.with_stem(f"{path.stem}-{source.name}") if sources[1:] else path for source in sources}
    for taken in filter(os.path.lexists, paths.values()):
        raise FileError(taken, "is there already; remove it, or choose another name")
    return paths


def _voted(group: Sequence[Sighting], classifier: Classifier, min_confidence: float | None) -> ProductPass:
    """A camera that cannot name the product, as from behind, does not vote against those that can."""
    voting = [sighting for sighting in group if sighting.span.label is not None] or group
    scores = Scores.joined([scores for sighting in voting for scores in sighting.scores])
    [answer] = classifier.predictions(mean_scores(scores), min_confidence)
    return ProductPass(
        start=round(min(sighting.span.start_s for sighting in group), 2),
        end=round(max(sighting.span.end_s for sighting in group), 2),
        cameras=tuple(dict.fromkeys(sighting.span.camera for sighting in voting)),
        votes=len(scores.probabilities),
        **asdict(answer),
    )


def _boxes(passes: Sequence[tuple[ProductPass, list[Sighting]]], camera: str) -> dict[int, list[Box]]:
    boxes = defaultdict[int, list[Box]](list)
    for voted, group in passes:
        for index, corners in (pair for each in group if each.span.camera == camera for pair in each.boxes.items()):
            boxes[index].append(Box(voted.label or "?", corners, voted.confidence))
    return boxes
