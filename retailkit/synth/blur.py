"""The motion-blur step: the mean of the pixels along a straight or bent path, with mirrored borders."""

from typing import TypedDict

import numpy as np

from retailkit.imaging.images import Pixels
from retailkit.imaging.opencv import cv2
from retailkit.synth.draws import random_int, uniform
from retailkit.synth.recipe import MAX_BLUR_PX, BlurSettings


class BlurParams(TypedDict):
    """`angle_deg` is anticlockwise from horizontal; the path turns by `bend_deg` from one end to the other."""

    length_px: int
    angle_deg: float
    bend_deg: float


def draw_blur(settings: BlurSettings, size_wh: tuple[int, int], rng: np.random.Generator) -> BlurParams:
    span = settings.length[random_int(rng, (0, len(settings.length) - 1))]
    length = (
        random_int(rng, span) if settings.unit == "px" else min(round(uniform(rng, span) * max(size_wh)), MAX_BLUR_PX)
    )
    return {
        "length_px": length,
        "angle_deg": uniform(rng, settings.direction),
        "bend_deg": uniform(rng, settings.bend_deg),
    }


def motion_blur(image: Pixels, length_px: int, angle_deg: float = 0, bend_deg: float = 0) -> Pixels:
    """The blurred image, or the same array for a length below 2. The path may be longer than the image.

    Along a row or column this is a box filter, whose cost does not grow with the length. It equals the paper's k×k
    kernel, except that for even k the paper's also moves the picture by one row.
    """
    if length_px < 2:
        return image
    if not bend_deg and angle_deg % 90 == 0:
        size = (length_px, 1) if angle_deg % 180 == 0 else (1, length_px)
        # OpenCV's 8-bit box filter brightens a mean of two pixels by one level.
        return cv2.blur(image, size) if length_px > 2 else cv2.filter2D(image, -1, np.full(size[::-1], 0.5))
    kernel, anchor = path_kernel(length_px, angle_deg, bend_deg)
    return cv2.filter2D(image, -1, kernel, anchor=anchor)


def path_kernel(length_px: int, angle_deg: float, bend_deg: float) -> tuple[Pixels, tuple[int, int]]:
    """A kernel that sums to 1, and the (x, y) of its centre of mass, which is a whole pixel: nothing is shifted."""
    heading = np.radians(angle_deg + bend_deg * ((np.arange(1, length_px) / length_px) - 0.5))
    path = np.concatenate([[0], np.cumsum(np.exp(-1j * heading))])
    points = np.stack([path.real, path.imag]) - [[path.real.mean()], [path.imag.mean()]]
    anchor = np.ceil(-points.min(axis=1)).astype(int)
    points += anchor[:, None]
    (x, y), (right, down) = points.astype(int), points % 1
    kernel = np.zeros((y.max() + 2, x.max() + 2), np.float32)
    for dy, weight_y in (0, 1 - down), (1, down):
        for dx, weight_x in (0, 1 - right), (1, right):
            np.add.at(kernel, (y + dy, x + dx), weight_x * weight_y / length_px)
    return kernel, (int(anchor[0]), int(anchor[1]))
