"""The size step: shrinks a larger image to a drawn longer side."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from retailkit.imaging.images import shrink
from retailkit.synth.picture import Picture
from retailkit.synth.steps.step import RANGE, BuiltInStep, random_int, ranged

_Side = Annotated[int, Field(strict=True, ge=8, le=8000)]


class SizeSettings(BuiltInStep):
    key: ClassVar[str] = "size_px"
    px: Annotated[tuple[_Side, _Side], *RANGE] = ranged((8000, 8000), "a whole number from 8 to 8000")

    def draw(self, picture: Picture, rng: np.random.Generator) -> int | None:
        side_px = random_int(rng, self.px)
        return side_px if side_px * picture.scale < max(picture.size_wh) else None

    def render(self, picture: Picture, params: int) -> None:
        full_px = max(picture.size_wh) / picture.scale
        image = shrink(picture.image, params)
        picture.reframe(image, (0, 0, *image.shape[1::-1]))
        picture.scale = max(image.shape[:2]) / min(params, full_px) if picture.scale != 1 else 1
