"""Whole frames of a walk or of a fixed camera: which to keep of a video, and which boxes show one pack."""

from collections.abc import Iterable, Iterator

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.imaging.images import shrink
from retailkit.video.frames import DamagedFrame, Frame
from retailkit.video.key_frames import FLOW_SIDE_PX, changed_pixels, optical_flow

_STEP = 0.15  # of the picture; the camera moves this far from one kept frame to the next, so a pack is in several
_LONGEST_S = 1.0  # between kept frames, while something changes
_CHANGED_FRACTION = 0.003  # of the picture, which is about one small pack
_SAME_IOU = 0.4  # between a carried box and its pack's box in the next frame


def spaced_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The sharpest frame of each step of the camera, or of each second, unless it shows nothing new."""
    kept: Image | None = None
    for frame, small in _sharpest_of_steps(frames):
        if kept is None or kept.shape != small.shape or changed_pixels(kept, small).mean() > _CHANGED_FRACTION:
            kept = small
            yield frame


def _sharpest_of_steps(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Image]]:
    step: list[tuple[Frame, Image]] = []
    travel, start_s, last = 0.0, 0.0, None
    for frame in frames:
        try:
            small = shrink(frame.small(FLOW_SIDE_PX), FLOW_SIDE_PX)
        except DamagedFrame:
            continue
        travel += 0 if last is None else camera_shift(last, small)
        if travel > _STEP or frame.time_s - start_s >= _LONGEST_S:
            yield from step
            step, travel, start_s = [], 0, frame.time_s
        step = [max([*step, (frame, small)], key=lambda each: cv2.Laplacian(each[1], cv2.CV_32F).var())]
        last = small
    yield from step


def camera_shift(first: Image, second: Image) -> float:
    """How far most of a small picture has moved in another, as a fraction of its width or height."""
    shifts = np.abs(optical_flow(first, second)[::8, ::8]) / first.shape[1::-1]
    return float(np.median(shifts.max(axis=2)))
