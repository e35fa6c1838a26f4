"""Runs a slow detector on a few frames a second, and follows its boxes forwards and backwards by optical flow."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Boxes, Features, Image, Mask, Scores
from retailkit.imaging.images import shrink
from retailkit.imaging.sharing import obscured
from retailkit.labels.boxes import containment
from retailkit.video.frames import DamagedFrame, Frame, Window

FLOW_SIDE_PX = 320  # the longer side of the pictures in which boxes are followed
REACH = 4  # key frames across which a box is followed, to bridge those in which its product is blurred or hidden
_FACE_REACH = 2  # the same for a face, which the detector may miss in one key frame
_EVERY_S = 0.33  # from one key frame to the next
_CANDIDATES = 16  # product boxes that are kept in each key frame
_STILL_FRACTION = 0.001  # of the picture; if less has changed, the detector's last answer is used again
_CHANGED_LEVELS = 18  # a pixel that differs by less shows only noise
_MIN_FLOW_PX = 32  # OpenCV finds no flow in a smaller picture
_COLOUR_BINS = 6  # for each channel; few, since cameras differ in white balance and exposure


class Detections(NamedTuple):
    """What one image shows. Each array has a row (left, top, right, bottom, score) for a box, the surest first."""

    products: Array
    hands: Array
    faces: Array

    def touched(self) -> Scores:
        """For each product, from 0 to 1, how surely a hand is on it."""
        corners = self.products[:, :4]
        shared = containment(corners + 0.05 * (corners - corners[:, [2, 3, 0, 1]]), self.hands[:, :4])
        return (shared / 0.15).clip(0, 1).max(axis=1, initial=0)


@dataclass
class KeyFrame:
    """A frame that the detector has looked at. Boxes are in the pixels of a picture of `size_wh`.

    Attributes:
        colours: Each product's histogram.
        products_in: By the index of a frame nearby, a row for each product: its corners there, and how like its first
            look it still is, from 0 to 1.
        faces_in: The same for the faces.
    """

    index: int
    time_s: float
    size_wh: tuple[int, int]
    seen: Detections
    colours: Features
    products_in: dict[int, Array] = field(default_factory=dict)
    faces_in: dict[int, Array] = field(default_factory=dict)

    def frames_between(self, first: "KeyFrame", last: "KeyFrame") -> list[int]:
        """The indices of the frames from one key frame nearby to a later one, both included."""
        return sorted(index for index in self.products_in if first.index <= index <= last.index)


class _View(NamedTuple):
    frame: Frame
    window: Window | None
    small: Image
    soft: Image


class _Follower:
    """Carries a key frame's boxes from frame to frame in one direction, and notes them in that key frame."""

    def __init__(self, key: KeyFrame, image: Image) -> None:
        self._key = key
        self._corners = np.vstack([key.seen.products, key.seen.faces])[:, :4]
        self._look = sample_boxes(image, self._corners).astype(np.float32)
        self._contrast = np.abs(self._look - self._look.mean(axis=1, keepdims=True)).mean(axis=(1, 2))
        self._note(key.index, image)

    def step(self, index: int, flow: Array, image: Image) -> None:
        self._corners = carry_boxes(self._corners, flow)
        self._note(index, image)

    def _note(self, index: int, image: Image) -> None:
        difference = np.abs(self._look - sample_boxes(image, self._corners)).mean(axis=(1, 2))
        rows = np.column_stack([self._corners, np.exp(-difference / (2 * self._contrast + 20))]).astype(np.float32)
        self._key.products_in[index], self._key.faces_in[index] = np.split(rows, [len(self._key.seen.products)])


def find_key_frames(
    frames: Iterable[Frame], look: Callable[[Image], Detections], region: Callable[[Frame], Window] | None = None
) -> list[KeyFrame]:
    """The first and last frames are among them. `look` is the detector, which sees a frame's `region`."""
    keys: list[KeyFrame] = []
    followers: deque[_Follower] = deque(maxlen=REACH)
    steps_back: list[tuple[int, Array, Image]] = []  # each recent frame, with the flow that leads back to it
    last: _View | None = None
    for view, is_last in _views(frames, region):
        frame, small, soft = view.frame, view.small, view.soft
        if last:
            steps_back.append((last.frame.index, optical_flow(small, last.small), last.soft))
            flow = optical_flow(last.small, small)
            for follower in followers:
                follower.step(frame.index, flow, soft)
        else:
            looked_at = at_key = small
        last = view
        if keys and not is_last and frame.time_s - keys[-1].time_s < _EVERY_S:
            continue
        if not keys or changed_pixels(looked_at, small).mean() > _STILL_FRACTION:
            looked_at, whole = small, frame.pixels(view.window)
            scale = [*np.tile(np.divide(small.shape[1::-1], whole.shape[1::-1]), 2), 1]
            seen = Detections(*(rows * scale for rows in look(whole)))
        key = _key_frame(frame, small, seen, changed_pixels(at_key, small))
        keys.append(key)
        at_key = small
        followers.append(_Follower(key, soft))
        backwards = _Follower(key, soft)
        for step in reversed(steps_back):
            backwards.step(*step)
        steps_back = [step for step in steps_back if step[0] >= keys[-REACH:][0].index]
    return keys


def _views(frames: Iterable[Frame], region: Callable[[Frame], Window] | None) -> Iterator[tuple[_View, bool]]:
    """Each frame at the small size of the first one, and whether it is the last."""
    view: _View | None = None
    for frame in frames:
        try:
            window = region(frame) if region else None
            small = frame.small(FLOW_SIDE_PX, window)
        except DamagedFrame:  # it is counted when the footage is played again
            continue
        if view:
            yield view, False
            small = cv2.resize(small, view.small.shape[1::-1], interpolation=cv2.INTER_AREA)
        small = shrink(small, FLOW_SIDE_PX)
        view = _View(frame, window, small, cv2.blur(small, (5, 5)))
    if view:
        yield view, True


def _key_frame(frame: Frame, small: Image, seen: Detections, changed: Mask) -> KeyFrame:
    """Only the likeliest products are kept, and those that have changed since the last key frame are preferred."""
    ranks = seen.products[:, 4] * (0.15 + sample_boxes(changed, seen.products).mean(axis=1))
    products = seen.products[np.argsort(-ranks, kind="stable")[:_CANDIDATES]]
    kept = seen._replace(products=products)
    return KeyFrame(frame.index, frame.time_s, small.shape[1::-1], kept, colour_histograms(small, products))


class FaceHider:
    """Obscures the faces that were followed from the key frames of whole frames. With no key frames it does nothing."""

    def __init__(self, keys: Sequence[KeyFrame] = ()) -> None:
        self._faces: dict[int, list[Boxes]] = defaultdict(list)  # by the frame's index, as fractions of the frame
        for number, key in enumerate(keys):
            near = keys[max(number - _FACE_REACH, 0) : number + _FACE_REACH + 1]
            for index in key.frames_between(near[0], near[-1]):
                self._faces[index].extend(key.faces_in[index][:, :4] / np.tile(key.size_wh, 2))

    def without_faces(self, frame: Frame) -> Frame:
        faces = self._faces.get(frame.index)
        if not faces:
            return frame
        image = obscured(frame.pixels(), np.vstack(faces) * np.tile(frame.size_wh, 2))
        return Frame(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), frame.index, frame.time_s)


def optical_flow(first: Image, second: Image) -> Array:
    """For each pixel of a small image, the (x, y) by which it has moved in another."""
    if first.shape != second.shape or min(first.shape[:2]) < _MIN_FLOW_PX:
        return np.zeros((*first.shape[:2], 2), np.float32)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    search.setFinestScale(1)
    return search.calc(cv2.cvtColor(first, cv2.COLOR_RGB2GRAY), cv2.cvtColor(second, cv2.COLOR_RGB2GRAY), None)  # type: ignore[call-overload]


def carry_boxes(corners: Boxes, flow: Array) -> Boxes:
    """Move each box by the median flow inside it, so that fingers and background do not lead it astray."""
    return corners + np.tile(np.median(sample_boxes(flow, corners), axis=1), 2)


def changed_pixels(first: Image, second: Image) -> Mask:
    """Where two small images of one size differ by more than noise."""
    return cv2.blur(cv2.absdiff(first, second), (3, 3)).max(axis=2) > _CHANGED_LEVELS


def sample_boxes(image: Array, corners: Boxes, points_per_side: int = 6) -> Array:
    """The values on a grid over the middle of each box, of shape (boxes, points, channels) or (boxes, points)."""
    steps = np.linspace(0.15, 0.85, points_per_side)
    grid = np.column_stack([np.tile(steps, points_per_side), steps.repeat(points_per_side)])
    points = corners[:, None, :2] + grid * (corners[:, None, 2:4] - corners[:, None, :2])
    x, y = points.clip(0, np.subtract(image.shape[1::-1], 1)).astype(np.intp).transpose(2, 0, 1)
    return image[y, x]


def colour_histograms(image: Image, corners: Boxes) -> Features:
    """A row that sums to 1 for the middle of each box. A colour is shared among its nearest bins."""
    scaled = sample_boxes(image, corners, points_per_side=16) * ((_COLOUR_BINS - 1) / 255)
    shares = (1 - np.abs(scaled[..., None] - np.arange(_COLOUR_BINS))).clip(0)
    red, green, blue = shares.transpose(2, 0, 1, 3)
    counts = np.einsum("npr,npg,npb->nrgb", red, green, blue)
    return counts.reshape(len(corners), _COLOUR_BINS**3) / scaled.shape[1]


def colour_similarity(first: Features, second: Features) -> Scores:
    """For each histogram of `first`, its intersection with the most similar one of `second`, from 0 to 1."""
    return np.minimum(first[:, None], second).sum(axis=2).max(axis=1, initial=0)
