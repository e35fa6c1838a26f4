"""Links one camera's boxes into tracks."""

import math
from collections import deque
from collections.abc import Sequence

from retailkit.labels.boxes import Box, Corners

_LOST_S = 0.5  # a track that gets no box for this long has ended
_RECENT_S = 2.0  # a product that moved this long ago still counts as handled


class Track:
    """`usual_area` is that of its box when the whole product shows, where that is known beforehand."""

    def __init__(self, number: int, box: Box, time_s: float) -> None:
        self.number, self.box, self.time_s, self.speed_px_s = number, box, time_s, 0.0
        self.born_s, self.usual_area = time_s, 0.0
        self._path = deque([(time_s, box.corners)])

    def extend(self, box: Box, time_s: float) -> None:
        self.speed_px_s = _shift(self.box.corners, box.corners) / max(time_s - self.time_s, 1e-2)
        self.box, self.time_s = box, time_s
        self._path.append((time_s, box.corners))
        while self._path[0][0] < time_s - _RECENT_S:
            self._path.popleft()

    def moved_lately(self) -> bool:
        return any(_shift(corners, self.box.corners) > 0.15 * box_size(corners) for _, corners in self._path)


class Tracker:
    def __init__(self) -> None:
        self._tracks: list[Track] = []
        self._made, self._time_s = 0, 0.0

    def update(self, boxes: Sequence[Box], time_s: float) -> list[Track]:
        """The track of each box. Nearest pairs link first, up to a box's own size apart."""
        # A track of the last frame lives on, however slowly frames come.
        self._tracks = [track for track in self._tracks if track.time_s >= min(time_s - _LOST_S, self._time_s)]
        self._time_s = time_s
        pairs = sorted(
            (distance(track.box.corners, box.corners), old, new)
            for old, track in enumerate(self._tracks)
            for new, box in enumerate(boxes)
        )
        linked: dict[int, Track] = {}
        for apart, old, new in pairs:
            if apart < 1 and new not in linked and self._tracks[old] not in linked.values():
                linked[new] = self._tracks[old]
                linked[new].extend(boxes[new], time_s)
        for new, box in enumerate(boxes):
            if new not in linked:
                self._made += 1
                linked[new] = Track(self._made, box, time_s)
                self._tracks.append(linked[new])
        return [linked[new] for new in range(len(boxes))]


def box_size(corners: Corners) -> float:
    return max(corners[2] - corners[0], corners[3] - corners[1], 1)


def distance(first: Corners, second: Corners) -> float:
    """How far apart two boxes are, in sizes of the larger one."""
    return math.dist(first, second) / math.sqrt(2) / max(box_size(first), box_size(second))


def _shift(first: Corners, second: Corners) -> float:
    """How far the box moved as a whole. One side alone moves when a hand covers it, and that does not count."""
    steps = [new - old for old, new in zip(first, second, strict=True)]
    return math.hypot(*(min(abs(a), abs(b)) * (a * b > 0) for a, b in zip(steps[:2], steps[2:], strict=True)))
