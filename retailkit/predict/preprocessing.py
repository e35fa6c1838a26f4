"""How an image is shown to a trained model."""

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels


def centre_view(image: Pixels, size_px: int, centre_crop: float) -> Pixels:
    """The image squeezed to a square of `size_px / centre_crop`, and the middle `size_px` of that."""
    side = round(size_px / centre_crop)
    how = cv2.INTER_AREA if max(image.shape[:2]) > side else cv2.INTER_LINEAR
    start = (side - size_px) // 2
    return cv2.resize(image, (side, side), interpolation=how)[start : start + size_px, start : start + size_px]
