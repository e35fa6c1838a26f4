"""Compositing premultiplied RGBA."""

from collections.abc import Sequence

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image

_ALPHA_BITS = np.array([0, 0, 0, 255], np.uint8).view(np.uint32)[0]


def alpha_over(under: Image, over: Image) -> Image:
    """under × (1 - alpha) + over, both premultiplied."""
    through = cv2.merge([cv2.bitwise_not(cv2.extractChannel(over, 3))] * 4)
    return cv2.add(cv2.multiply(under, through, scale=1 / 255), over)


def cover_opaque(under: Image, over: Image) -> None:
    """`alpha_over`, in place and faster: an opaque background gets the alpha 255 - alpha, and is premultiplied."""
    words = over.view(np.uint32) & _ALPHA_BITS
    words ^= under.view(np.uint32)
    cv2.add(cv2.cvtColor(words.view(np.uint8), cv2.COLOR_RGBA2mRGBA), over, under)


def cover_rgb(image: Image, layer: Image) -> Image:
    """A new RGB image with a layer of any size stretched over it."""
    canvas = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    if layer.shape != canvas.shape:  # on four channels, the exact method is the faster one
        layer = cv2.resize(layer, image.shape[1::-1], interpolation=cv2.INTER_LINEAR_EXACT)
    cover_opaque(canvas, layer)
    return cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB)


def scaled_colour(layer: Image, gains: Sequence[float]) -> Image:
    """With red, green and blue multiplied. Premultiplied colour never outshines its alpha."""
    scaled = cv2.transform(layer, np.diag([*gains, 1.0]))
    return cv2.min(scaled, cv2.merge([cv2.extractChannel(scaled, 3)] * 4)) if max(gains) > 1 else scaled


def with_shadow(layer: Image, opacity: float, soft_px: int, to_lamp: complex) -> Image:
    """The same layer, over its own soft shadow. That falls away from the lamp, whose direction is at most 1 long."""
    alpha, anchor = cv2.extractChannel(layer, 3), soft_px * (1 + 1j + to_lamp)
    soft = cv2.blur(alpha, (2 * soft_px + 1,) * 2, anchor=(round(anchor.real), round(anchor.imag)))
    return cv2.insertChannel(cv2.max(alpha, cv2.convertScaleAbs(soft, alpha=opacity)), layer, 3)
