"""The counter step: the product lies in a heap of others, seen from above, and hands reach for them."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from retailkit._core.types import Image
from retailkit.synth.picture import Picture
from retailkit.synth.scenes.canvas import Canvas
from retailkit.synth.scenes.fittings import worktop
from retailkit.synth.scenes.heaps import paint_counter
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.scenes.pose import draw_grip
from retailkit.synth.steps import RANGE, Params, probability, random_int, ranged, uniform
from retailkit.synth.steps.whole_frame import TiltRange, WholeFrameStep, tilts

_Products = Annotated[int, Field(strict=True, ge=1, le=60)]
_Hands = Annotated[int, Field(strict=True, ge=0, le=4)]
_Span = Annotated[float, Field(strict=True, ge=0.05, le=0.6)]
_Spacing = Annotated[float, Field(strict=True, ge=0.1, le=3)]


class CounterSettings(WholeFrameStep):
    pitch_deg: TiltRange = tilts(-25.0, 10.0)
    products: Annotated[tuple[_Products, _Products], *RANGE] = ranged((3, 12), "a whole number from 1 to 60")
    span: Annotated[tuple[_Span, _Span], *RANGE] = ranged((0.2, 0.4), "a number from 0.05 to 0.6")
    spacing: Annotated[tuple[_Spacing, _Spacing], *RANGE] = ranged((0.4, 1.0), "a number from 0.1 to 3")
    hands: Annotated[tuple[_Hands, _Hands], *RANGE] = ranged((0, 2), "a whole number from 0 to 4")
    gloves: float = probability(0.1)

    def _draw_contents(self, picture: Picture, size_wh: list[int], rng: np.random.Generator) -> Params:
        unit_px = min(max(size_wh) * uniform(rng, self.span), min(size_wh))
        free = 0.25 * (min(size_wh) / unit_px - 1)  # how far the source's own product is off the middle
        bank, products = picture.assets.hands, random_int(rng, self.products)
        return {
            "unit_px": round(unit_px, 2),
            "target": [uniform(rng, (-free, free)) for _ in range(2)],
            "packshots": picture.assets.packshots.choose(products - 1, rng),
            "products": products,
            "spacing": uniform(rng, self.spacing),
            "hands": [draw_grip(bank, self.gloves, rng) for _ in range(random_int(rng, self.hands))],
        }

    def _background(self, side_px: int, rng: np.random.Generator) -> Image:
        return worktop(side_px, rng)

    def _paint(
        self, canvas: Canvas, packs: Sequence[Pack], picture: Picture, params: Params, rng: np.random.Generator
    ) -> None:
        paint_counter(canvas, packs, picture.assets.hands, params, rng)
