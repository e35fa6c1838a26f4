"""Follows the products in one camera's footage, and classifies each a few times a second."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from retailkit.capture.cropper import Cropper
from retailkit.capture.cropping import Cropping
from retailkit.errors import Problem
from retailkit.labels.boxes import Corners, overlaps, pixel_box
from retailkit.parallel.map import Progress
from retailkit.predict.classifier import Classifier, Scores
from retailkit.predict.voting import mean_scores
from retailkit.video.frames import DamagedFrame, Window
from retailkit.video.playback import play, replay
from retailkit.video.sources import Source

_EVERY_S = 0.2
_HIDDEN_S, _FLICKER_S, _SHORTEST_S = 2.0, 0.5, 0.3
_EDGE = 0.02


@dataclass
class Sighting:
    """One product for as long as one camera sees it handled. `boxes` are by the frame's index, and `scores` by time."""

    camera: str
    start_s: float
    end_s: float = 0.0
    ends_at_edge: bool = False
    boxes: dict[int, Corners] = field(default_factory=dict)
    scores: list[tuple[float, Scores]] = field(default_factory=list)

    def choice(self) -> int:
        return int(mean_scores(Scores.joined([scores for _, scores in self.scores])).probabilities.argmax())

    def absorb(self, other: "Sighting") -> None:
        self.end_s, self.ends_at_edge = max((each.end_s, each.ends_at_edge) for each in (self, other))
        self.boxes, self.scores = other.boxes | self.boxes, self.scores + other.scores


def find_sightings(
    source: Source,
    cropping: Cropping,
    classifier: Classifier,
    problems: list[Problem],
    warnings: list[str],
    progress: Progress | None,
) -> list[Sighting]:
    """In order of time."""
    total = sum(1 for _ in play(source, lambda cause: problems.append(Problem(source.shown, cause))))
    cropper, tracks = Cropper(source, cropping), dict[int, Sighting]()
    if cropper.looks_ahead:
        cropper.look_ahead(lambda: replay(source, total, progress))
    for frame in replay(source, total, progress):
        try:
            found = cropper.crop(frame)
        except DamagedFrame:
            problems.append(Problem(source.shown, f"frame {frame.index} is damaged"))
            continue
        for number, box in zip(found.tracks, found.boxes, strict=True):
            track = tracks.setdefault(number, Sighting(source.name, frame.time_s))
            track.boxes[frame.index], track.end_s = box.corners, frame.time_s
            track.ends_at_edge = _is_at_edge(box.corners, source.window(frame))
            if not track.scores or frame.time_s - track.scores[-1][0] >= _EVERY_S:
                crop = frame.pixels(pixel_box(box.corners, frame.size_wh, cropping.margin))
                track.scores.append((frame.time_s, classifier.score(classifier.view(crop)[None])))
    warnings += (f"{source}: {doubt}" for doubt in cropper.doubts())
    joined = join_tracks(list(tracks.values()), by_motion=cropping.detector is None)
    return [each for each in joined if each.end_s - each.start_s >= _SHORTEST_S]


def join_tracks(tracks: Sequence[Sighting], by_motion: bool) -> list[Sighting]:
    """A tracker loses a product that is covered or held still for a moment, and motion sees it in several parts."""

    def continues(earlier: Sighting, later: Sighting) -> bool:
        gap_s = later.start_s - earlier.end_s
        if gap_s <= _FLICKER_S:
            return by_motion or gap_s > 0 or earlier.choice() == later.choice()
        if gap_s > _HIDDEN_S or earlier.ends_at_edge:
            return False
        is_near = overlaps(earlier.boxes[max(earlier.boxes)], later.boxes[min(later.boxes)])[0, 0] > 0
        return is_near or earlier.choice() == later.choice()

    joined: list[Sighting] = []
    for track in tracks:
        if earlier := next((each for each in reversed(joined) if continues(each, track)), None):
            earlier.absorb(track)
        else:
            joined.append(track)
    return joined


def _is_at_edge(corners: Corners, window: Window) -> bool:
    gaps = np.subtract(corners, window) * (1, 1, -1, -1)
    return bool(gaps.min() < _EDGE * (window[2] - window[0]))
