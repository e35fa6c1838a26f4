"""Follows the products in one camera's footage, and classifies each several times a second."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from retailkit._core.types import Pixels, Progress
from retailkit.capture.cropper import Cropper
from retailkit.detect.choosing import Cropping
from retailkit.errors import Problem
from retailkit.labels.boxes import Corners, pixel_box
from retailkit.predict.classifier import Prediction, Scores
from retailkit.video.flow import colour_histograms
from retailkit.video.frames import DamagedFrame, Window
from retailkit.video.passes import Answer, Spot, find_passes, usual_label
from retailkit.video.sources import Source, play, replay
from retailkit.video.votes import TrackSpan

_EVERY_S = 0.095  # ten times a second, less what frames' times are rounded by
_EDGE = 0.02  # of the picture's width


@dataclass(frozen=True)
class Sighting:
    """One pass as one camera sees it. `boxes` are by the frame's index. `scores` are those of the crops that vote:
    where the pass has a label, the crops that got none, such as blurred ones, are left out."""

    span: TrackSpan
    boxes: dict[int, Corners]
    scores: list[Scores]


def find_sightings(
    source: Source,
    cropping: Cropping,
    classify: Callable[[Pixels], tuple[Scores, Prediction]],
    problems: list[Problem],
    warnings: list[str],
    progress: Progress | None,
) -> list[Sighting]:
    """In order of time."""
    total = sum(1 for _ in play(source, lambda cause: problems.append(Problem(source.shown, cause))))
    cropper = Cropper(source, cropping)
    if cropper.looks_ahead:
        cropper.look_ahead(lambda: replay(source, total, progress))
    tracks = defaultdict[int, list[Spot]](list)
    scores: dict[Spot, Scores] = {}
    classified_s: dict[int, float] = {}
    for frame in replay(source, total, progress):
        try:
            found = cropper.find(frame)
        except DamagedFrame:
            problems.append(Problem(source.shown, f"frame {frame.index} is damaged"))
            continue
        for number, box in zip((track.number for track in found.tracks), found.boxes, strict=True):
            track, answer = tracks[number], None
            is_after_gap = not track or track[-1].index < frame.index - 1
            if is_after_gap or frame.time_s - classified_s[number] >= _EVERY_S:
                crop = frame.pixels(pixel_box(box.corners, frame.size_wh, cropping.margin))
                scored, named = classify(crop)
                colours = colour_histograms(crop, np.array([[0, 0, crop.shape[1], crop.shape[0]]]))
                answer, classified_s[number] = Answer(named.label, named.confidence, colours), frame.time_s
            at_edge = _is_at_edge(box.corners, source.window(frame))
            track.append(Spot(frame.index, frame.time_s, box.corners, at_edge, answer))
            if answer:
                scores[track[-1]] = scored
    warnings += (f"{source}: {doubt}" for doubt in cropper.doubts())
    passes = find_passes(tracks.values(), in_parts=cropping.detector is None)
    return [_sighting(source.name, spots, scores) for spots in passes]


def _sighting(camera: str, spots: list[Spot], scores: dict[Spot, Scores]) -> Sighting:
    span = TrackSpan(camera, spots[0].time_s, spots[-1].time_s, usual_label(spots))
    voting = [spot for spot in spots if spot.answer and (span.label is None or spot.answer.label is not None)]
    return Sighting(span, {spot.index: spot.corners for spot in reversed(spots)}, [scores[spot] for spot in voting])


def _is_at_edge(corners: Corners, window: Window) -> bool:
    gaps = np.subtract(corners, window) * (1, 1, -1, -1)
    return bool(gaps.min() < _EDGE * (window[2] - window[0]))
