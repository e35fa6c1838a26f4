"""The shelf step: the product stands among others of the catalogue, in rows of facings."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.synth.picture import Picture
from retailkit.synth.scenes.backgrounds import generated_background
from retailkit.synth.scenes.canvas import Canvas
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.scenes.shelving import Shelving
from retailkit.synth.steps import RANGE, FractionRange, Params, probability, random_int, ranged, uniform
from retailkit.synth.steps.whole_frame import WholeFrameStep

_Rows = Annotated[float, Field(strict=True, ge=1, le=10)]
_Facings = Annotated[int, Field(strict=True, ge=1, le=20)]
_MOST_PRODUCTS = 24  # in one scene; each must be cut out, and is named in the manifest


class ShelfSettings(WholeFrameStep):
    rows: Annotated[tuple[_Rows, _Rows], *RANGE] = ranged((2.5, 6.0), "a number from 1 to 10")
    facings: Annotated[tuple[_Facings, _Facings], *RANGE] = ranged((1, 4), "a whole number from 1 to 20")
    sold_out: FractionRange = ranged((0.0, 0.15), "a fraction from 0 to 1")
    untidy: FractionRange = ranged((0.1, 1.0), "a number from 0 to 1")
    fences: float = probability(0.5)
    fridges: float = probability(0.15)

    def _draw_contents(self, picture: Picture, size_wh: list[int], rng: np.random.Generator) -> Params:
        unit_px = min(max(size_wh) / uniform(rng, self.rows), min(size_wh))
        across, down = (side / unit_px for side in size_wh)
        # The source's own product stands on the origin, and stays in the picture however the camera is turned.
        free = 0.3 * max(min(across, down) - 1.2, 0)
        params: Params = {
            "unit_px": round(unit_px, 2),
            "target": [uniform(rng, (-free, free)), uniform(rng, (-0.3 - free, -0.3 + free))],
            "packshots": picture.assets.packshots.choose(min(round(2 + 1.5 * across * down), _MOST_PRODUCTS), rng),
            "facings": list(self.facings),
            "sold_out": uniform(rng, self.sold_out),
            "untidy": uniform(rng, self.untidy),
            "fence": rng.random() < self.fences,
            "fridge": rng.random() < self.fridges,
            "open_back": rng.random() < 0.15,  # the background shows through the shelves
            "signs": max(random_int(rng, (-2, 2)), 0),
        }
        return params | ({"glare": uniform(rng, (0.2, 0.5))} if params["fridge"] else {})

    def _background(self, side_px: int, rng: np.random.Generator) -> Image:
        return cv2.resize(cv2.cvtColor(generated_background(side_px, rng), cv2.COLOR_RGBA2RGB), (side_px, side_px))

    def _paint(
        self, canvas: Canvas, packs: Sequence[Pack], picture: Picture, params: Params, rng: np.random.Generator
    ) -> None:
        Shelving(canvas, packs, params, rng).paint()
