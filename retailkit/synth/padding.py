"""The padding step."""

from retailkit.imaging.images import Pixels
from retailkit.imaging.opencv import cv2


def pad(image: Pixels, scale: float = 0.9) -> Pixels:
    """The image, shrunk by `scale`, in the centre of a black square as long as its longer side."""
    side = max(image.shape[:2])
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR if scale > 0.5 else cv2.INTER_AREA)
    top, left = (side - height) // 2, (side - width) // 2
    return cv2.copyMakeBorder(small, top, side - height - top, left, side - width - left, cv2.BORDER_CONSTANT, value=0)
