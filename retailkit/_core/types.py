"""Names for the kinds of argument and array that every package passes on.

An array's element type is left open, because OpenCV's stubs do not track it.
"""

import os
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

StrPath = str | os.PathLike[str]

Progress = Callable[[int, int], None]
"""Is told how many items are done, and of how many."""

Image = NDArray[Any]
"""(height, width, 3), upright, RGB and `uint8`, unless its user says that it is grey, RGBA or floating-point."""

Mask = NDArray[Any]
"""(height, width): whether, or how much, each pixel belongs to something."""

Points = NDArray[Any]
"""(points, 2): x and y in pixels."""

Boxes = NDArray[Any]
"""(boxes, 4): left, top, right and bottom in pixels."""

Transform = NDArray[Any]
"""(2, 3) for an affine map of the image plane, or (3, 3) for a homography."""

Features = NDArray[Any]
"""(items, dimensions): an embedding or descriptor in each row."""

Scores = NDArray[Any]
"""(items,) or (items, classes): logits, probabilities, similarities or distances."""

Indices = NDArray[Any]
"""(items,): positions in another sequence, such as class ids."""

Array = NDArray[Any]
"""Any other array, whose shape is given where it is made."""
