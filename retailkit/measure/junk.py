"""Images that plainly show no product."""

from retailkit._core.opencv import cv2
from retailkit.measure.measurements import Measurements

_LEAST_PX, _BLANK_LEVELS = 24, 2.0


def plain_junk(measured: Measurements, index: int) -> str | None:
    """Why an image is junk, where its size or its lack of contrast is enough to tell."""
    if (side_px := measured.sides_px[index]) < _LEAST_PX:
        return f"it is only {side_px} px long"
    return "it is blank" if cv2.meanStdDev(measured.thumbnail(index))[1].max() < _BLANK_LEVELS else None
