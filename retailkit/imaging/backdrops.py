"""The plain background of a packshot: its colour, and the frame or padding that a web shop has put around it."""

from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image

_PLAIN_LEVELS = 14  # of 255: how far a pixel of a plain backdrop may be from its colour
_FLAT_LEVELS = 3  # the same for padding, and for a backdrop that was retouched
_FRAME_LEVELS = 30  # the same for a frame's line, which JPEG roughens
_LIGHT_LEVEL = 200  # a colour above this in every channel is a white
_PLAIN_LIGHT_RIM = 0.6  # of the rim must be of one white; the product may touch the rest
_PLAIN_DARK_RIM = 0.97  # with less, the colour may be a dark pack's own
_PURE_WHITE = 251  # of 255, in every channel
_TIGHT_RIM = 0.15  # of the rim: so much is pure white beside a bottle that touches all four sides
MAX_FRAME = 0.025  # of the picture's longer side: a frame's thickness
_WHOLE_LINE = 0.9  # of a line's length: a frame covers at least this much
_MIN_PADDED = 0.6  # of each side: a smaller white rectangle with padding all round is taken for a box
_PADDED_RIM = 0.1  # of the rim: padding on one side takes up more

Window = tuple[slice, slice]
"""The rows and columns of a part of an image."""


class Backdrop(NamedTuple):
    """`noise` is in levels of 255."""

    colour: Array
    noise: float


def find_backdrop(image: Image) -> Backdrop | None:
    """That of an RGB image, or None where its rim is not plain."""
    colour, spread = _rim(image)
    needed = _PLAIN_LIGHT_RIM if colour.min() > _LIGHT_LEVEL else _PLAIN_DARK_RIM
    if np.mean(spread < _PLAIN_LEVELS) >= needed:
        return Backdrop(colour, float(np.median(spread)))
    # A packshot that is cropped tightly shows its backdrop in the corners, and on little of the rim.
    is_white = _rim_pixels(image).min(1) >= _PURE_WHITE
    has_white_corners = image[[0, 0, -1, -1], [0, -1, 0, -1]].min() >= _PURE_WHITE
    return Backdrop(np.full(3, 255), 0) if has_white_corners and is_white.mean() > _TIGHT_RIM else None


def inside_border(image: Image) -> Window:
    """The part of an RGB image that lies within any frame, edge or padding, where it has a white backdrop."""
    frame_px = max(2, round(MAX_FRAME * max(image.shape[:2])))
    framed = _inside_frame(image, np.s_[0 : image.shape[0], 0 : image.shape[1]], frame_px)
    unpadded = _narrowed(framed, [_padding_px(side) for side in _from_each_side(image[framed])])
    shares = np.divide(image[unpadded].shape[:2], image[framed].shape[:2])
    if shares.min() < _MIN_PADDED and (shares.max() < 1 or shares.min() == 0):
        return framed
    inner = _inside_frame(image, unpadded, frame_px)
    white = _flat_white(image[inner])
    if white is None:
        return framed
    # Lines of the backdrop's own white are no padding, unless a frame follows them.
    is_other_white = np.abs(_rim_pixels(image[framed]) - white).max(1) > _FLAT_LEVELS
    return inner if inner != unpadded or is_other_white.mean() > _PADDED_RIM else framed


def _rim_pixels(image: Image) -> Array:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _rim(image: Image) -> tuple[Array, Array]:
    """The rim's median colour, and how far each of its pixels is from that."""
    rim = _rim_pixels(image)
    colour = np.median(rim, 0).round()
    return colour, np.abs(rim - colour).max(1)


def _flat_white(image: Image) -> Array | None:
    """The colour of a rim that is one white, without the shading that a white pack has."""
    colour, spread = _rim(image)
    return colour if colour.min() > _LIGHT_LEVEL and np.mean(spread <= _FLAT_LEVELS) >= _PLAIN_LIGHT_RIM else None


def _inside_frame(image: Image, window: Window, frame_px: int) -> Window:
    part = image[window]
    white = _flat_white(part[frame_px:-frame_px, frame_px:-frame_px]) if min(part.shape[:2]) > 4 * frame_px else None
    if white is None:
        return window
    return _narrowed(window, [_frame_px(side[:frame_px, frame_px:-frame_px], white) for side in _from_each_side(part)])


def _frame_px(lines: Image, white: Array) -> int:
    """How many of these lines lie outside the last one that is of one colour, which is not the backdrop's."""
    is_even = np.abs(lines - np.median(lines, 1, keepdims=True)).max(2) <= _FRAME_LEVELS
    is_frame = (is_even & (np.abs(lines - white).max(2) > _FLAT_LEVELS)).mean(1) >= _WHOLE_LINE
    return int(np.flatnonzero(is_frame)[-1]) + 2 if is_frame.any() else 0  # the next line is mixed with it


def _padding_px(image: Image) -> int:
    """How many of the first rows are all of one colour."""
    colour = np.median(image[0], 0)
    is_flat = cv2.inRange(image, colour - _FLAT_LEVELS, colour + _FLAT_LEVELS).all(1)
    return int(is_flat.argmin())


def _from_each_side(image: Image) -> list[Image]:
    """Views whose first row is the top, bottom, left and right edge."""
    across = cv2.transpose(image)
    return [image, image[::-1], across, across[::-1]]


def _narrowed(window: Window, depths_px: list[int]) -> Window:
    (rows, columns), (top, bottom, left, right) = window, depths_px
    return np.s_[rows.start + top : rows.stop - bottom, columns.start + left : columns.stop - right]
