"""The compression step: the JPEG loss of a webcam."""

from typing import Annotated

import numpy as np
from pydantic import Field

from retailkit.imaging.images import decode_image, encode_image
from retailkit.synth.picture import Picture
from retailkit.synth.steps.step import RANGE, BuiltInStep, random_int, ranged

_Quality = Annotated[int, Field(strict=True, ge=5, le=100)]


class CompressionSettings(BuiltInStep):
    quality: Annotated[tuple[_Quality, _Quality], *RANGE] = ranged((100, 100), "a whole number from 5 to 100 (no loss)")

    def draw(self, picture: Picture, rng: np.random.Generator) -> int | None:
        # Shrinking hides the loss in proportion.
        quality = 100 - round((100 - random_int(rng, self.quality)) * picture.scale)
        return quality if quality < 100 else None

    def render(self, picture: Picture, params: int) -> None:
        picture.image = decode_image(encode_image(picture.image, quality=params), "image")
