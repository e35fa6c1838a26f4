"""Makes faces unrecognisable."""

import numpy as np
from numpy.typing import ArrayLike

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

_MARGIN = 0.15  # of a box's size on each side, which takes in the hairline and the ears
_BLOCKS = 4  # across a face; people are still recognised from about eight


def obscured(image: Pixels, faces: ArrayLike) -> Pixels:
    """A copy in which each box, a row of corners in pixels, is replaced by a few blocks of its mean colours."""
    image, corners = image.copy(), np.reshape(faces, (-1, 4))
    widened = (corners + _MARGIN * (corners - corners[:, [2, 3, 0, 1]])).clip(0).round().astype(np.intp)
    for left, top, right, bottom in widened.tolist():
        if (part := image[top:bottom, left:right]).size:
            blocks = cv2.resize(part, (_BLOCKS, _BLOCKS), interpolation=cv2.INTER_AREA)
            part[:] = cv2.resize(blocks, part.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return image
