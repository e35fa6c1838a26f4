"""`predict_video`: one answer for each pass of a product.

A frame goes to the finder, and each box that it gives to the classifier. The boxes' tracks are then repaired, grouped
across the cameras, and voted on.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.types import Image, Progress, StrPath
from retailkit.data.results import Result
from retailkit.detect.detector import Detector
from retailkit.detect.faces import FaceDetector, YuNet, open_face_detector
from retailkit.detect.finder import ProductFinder, default_detector, footage_detector
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import shrink
from retailkit.imaging.sharing import obscured
from retailkit.labels.boxes import Box, draw_boxes, pixel_box
from retailkit.predict.box_prediction import CROP_MARGIN
from retailkit.predict.classifier import Classifier, ClassifierOutput
from retailkit.video.frames import DamagedFrame
from retailkit.video.key_frames import FaceHider, colour_histograms, find_key_frames
from retailkit.video.recording import is_recording
from retailkit.video.sources import VIDEO_SUFFIXES, Source, find_footage, play
from retailkit.video.tracking import CropAnswer, TrackPoint, repair_tracks, track_label
from retailkit.video.votes import TrackSpan, across_cameras, pooled

_EVERY_S = 0.095  # a track is classified ten times a second, less what frames' times are rounded by
_EDGE = 0.02  # of the picture's width; a box that is closer to the edge may be leaving
_ANNOTATED_PX = 1280  # the longer side of an annotated video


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


class _CameraPass(NamedTuple):
    """One pass as one camera sees it."""

    span: TrackSpan
    points: list[TrackPoint]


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
    sources = find_footage(footage)
    videos = _annotated_paths(Path(annotated), sources) if annotated else {}
    if detector is None:
        detector, prompts = default_detector(Path(sources[0].place), prompts)
    faces = open_face_detector() if annotated and not keep_faces else None
    model = footage_detector(detector, prompts)
    problems: list[Problem] = []
    warnings: list[str] = []
    seen: list[_CameraPass] = []
    for source in sources:
        finder = ProductFinder(source, model)
        pieces = _classify_tracks(source, finder, classifier, min_confidence, problems, progress)
        for track in repair_tracks(pieces, in_parts=model is None):
            span = TrackSpan(source.name, track[0].time_s, track[-1].time_s, track_label(track))
            seen.append(_CameraPass(span, track))
        warnings += (f"{source}: {doubt}" for doubt in finder.quality.doubts())
    groups = [[seen[number] for number in numbers] for numbers in across_cameras([each.span for each in seen])]
    passes = [_vote(group, classifier, min_confidence) for group in groups]
    for source, path in videos.items():
        from retailkit.video.decoding import write_video  # PyAV is slow to import

        boxes = _labelled_boxes(source.name, groups, passes)
        write_video(path, _annotated_images(source, boxes, classifier.card.classes, faces))
    passes.sort(key=lambda each: each.start)
    calibrated = classifier.card.temperature is not None
    return VideoResult(tuple(passes), calibrated, tuple(videos.values()), tuple(warnings), problems=tuple(problems))


def _classify_tracks(
    source: Source,
    finder: ProductFinder,
    classifier: Classifier,
    min_confidence: float | None,
    problems: list[Problem],
    progress: Progress | None,
) -> list[list[TrackPoint]]:
    """One camera's tracks, broken wherever a frame has no box. Each piece begins with an answer."""
    finder.look_ahead(play(source, progress=progress))
    pieces: dict[int, list[list[TrackPoint]]] = defaultdict(list)
    classified_s: dict[int, float] = {}
    for frame in play(source, lambda cause: problems.append(Problem(source.shown, cause)), progress):
        try:
            found = finder.find(frame)
        except DamagedFrame:
            problems.append(Problem(source.shown, f"frame {frame.index} is damaged"))
            continue
        for track, box in zip(found.tracks, found.boxes, strict=True):
            own = pieces[track.number]
            if not own or own[-1][-1].frame < frame.index - 1:
                own.append([])
            answer = None
            if not own[-1] or frame.time_s - classified_s[track.number] >= _EVERY_S:
                crop = frame.pixels(pixel_box(box.corners, frame.size_wh, CROP_MARGIN))
                answer = _classify(crop, classifier, min_confidence)
                classified_s[track.number] = frame.time_s
            window = source.window(frame)
            gaps = np.subtract(box.corners, window) * (1, 1, -1, -1)
            at_edge = bool(gaps.min() < _EDGE * (window[2] - window[0]))
            own[-1].append(TrackPoint(frame.index, frame.time_s, box.corners, at_edge, answer))
    return [piece for own in pieces.values() for piece in own]


def _classify(crop: Image, classifier: Classifier, min_confidence: float | None) -> CropAnswer:
    scores = classifier.score(classifier.view(crop)[None])
    [prediction] = classifier.predictions(scores, min_confidence)
    colours = colour_histograms(crop, np.array([[0, 0, crop.shape[1], crop.shape[0]]]))
    return CropAnswer(prediction.label, prediction.confidence, scores, colours)


def _vote(group: Sequence[_CameraPass], classifier: Classifier, min_confidence: float | None) -> ProductPass:
    """If any camera can name the product, the cameras and crops that cannot, as from behind or in a blur, abstain."""
    naming = [each for each in group if each.span.label is not None]
    answers = [point.answer for each in naming or group for point in each.points if point.answer]
    ballots = [answer.scores for answer in answers if answer.label is not None or not naming]
    scores = pooled(ClassifierOutput.joined(ballots), [list(range(len(ballots)))])
    return ProductPass(
        start=round(min(span.start_s for span, _ in group), 2),
        end=round(max(span.end_s for span, _ in group), 2),
        cameras=tuple(span.camera for span, _ in naming or group),
        votes=len(ballots),
        **asdict(classifier.predictions(scores, min_confidence)[0]),
    )


def _annotated_paths(path: Path, sources: Sequence[Source]) -> dict[Source, Path]:
    if path.suffix.lower() != ".mp4":
        raise FileError(path, "the annotated video is MPEG-4; give a name that ends in .mp4")
    paths = {source: path.with_stem(f"{path.stem}-{source.name}") if sources[1:] else path for source in sources}
    for taken in filter(os.path.lexists, paths.values()):
        raise FileError(taken, "is there already; remove it, or choose another name")
    return paths


def _labelled_boxes(camera: str, groups: list[list[_CameraPass]], passes: list[ProductPass]) -> dict[int, list[Box]]:
    """By the frame's index. Where a pass has several boxes in a frame, its first is shown."""
    boxes = defaultdict(list)
    for group, voted in zip(groups, passes, strict=True):
        points = [point for each in group if each.span.camera == camera for point in each.points]
        for index, corners in {point.frame: point.corners for point in reversed(points)}.items():
            boxes[index].append(Box(voted.label or "?", corners, voted.confidence))
    return boxes


def _annotated_images(
    source: Source, boxes: Mapping[int, list[Box]], classes: Sequence[str], faces: FaceDetector | None
) -> Iterator[tuple[Image, float]]:
    """Each frame with its time."""
    hider = FaceHider(find_key_frames(play(source), faces.look) if faces else ())
    for frame in play(source):
        try:
            image = shrink(hider.without_faces(frame).pixels(), _ANNOTATED_PX)
        except DamagedFrame:
            continue
        if isinstance(faces, YuNet):  # it is fast enough to catch a face that shows between two key frames
            image = obscured(image, faces.look(image).faces[:, :4])
        yield draw_boxes(image, boxes.get(frame.index, ()), classes, _ANNOTATED_PX, frame.size_wh[0]), frame.time_s
