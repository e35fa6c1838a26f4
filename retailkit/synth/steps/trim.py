"""The trim step: cuts a packshot's plain margin off."""

import numpy as np
from pydantic import Field

from retailkit.labels.boxes import pixel_box
from retailkit.synth.picture import Picture
from retailkit.synth.steps.step import BuiltInStep, switch


class TrimSettings(BuiltInStep):
    enabled: bool = switch()
    margin: float = Field(0.0, strict=True, ge=0, le=1, description="a fraction of the product's size, from 0 to 1")

    def draw(self, picture: Picture, rng: np.random.Generator) -> list[int] | None:
        if not self.enabled or picture.products[0].found_by == "saliency":  # an estimate would cut into the product
            return None
        return list(pixel_box(tuple(picture.products[0].box), picture.size_wh, self.margin))

    def render(self, picture: Picture, params: list[int]) -> None:
        (left, top, right, bottom), (width, height) = params, picture.size_wh
        picture.reframe(picture.image[top:bottom, left:right], (-left, -top, width - left, height - top))
