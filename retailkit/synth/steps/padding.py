"""The padding step."""

import numpy as np
from pydantic import Field

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.synth.picture import Picture
from retailkit.synth.steps.step import BuiltInStep, switch


class PaddingSettings(BuiltInStep):
    enabled: bool = switch()
    scale: float = Field(0.9, strict=True, gt=0, le=1, description="a number above 0, up to 1")

    def draw(self, picture: Picture | None = None, rng: np.random.Generator | None = None) -> dict[str, float] | None:
        return {"scale": self.scale} if self.enabled else None

    def render(self, picture: Picture, params: dict[str, float]) -> None:
        side, (width, height) = max(picture.size_wh), (max(1, round(n * params["scale"])) for n in picture.size_wh)
        left, top = (side - width) // 2, (side - height) // 2
        picture.reframe(pad(picture.image, **params), (left, top, left + width, top + height))


def pad(image: Pixels, scale: float = 0.9) -> Pixels:
    """The image, shrunk by `scale`, in the centre of a black square as long as its longer side."""
    side = max(image.shape[:2])
    height, width = (max(1, round(length * scale)) for length in image.shape[:2])
    small = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR if scale > 0.5 else cv2.INTER_AREA)
    top, left = (side - height) // 2, (side - width) // 2
    return cv2.copyMakeBorder(small, top, side - height - top, left, side - width - left, cv2.BORDER_CONSTANT, value=0)
