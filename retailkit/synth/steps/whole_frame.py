"""What the shelf and the counter share: a frame of many products, its camera and its light."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.labels.convert import MIN_VISIBLE
from retailkit.synth.picture import Picture
from retailkit.synth.scenes.backgrounds import background_photo, draw_photo
from retailkit.synth.scenes.canvas import Camera, Canvas, turning
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.steps import (
    RANGE,
    BuiltInStep,
    FractionRange,
    Params,
    probability,
    random_seed,
    ranged,
    switch,
    uniform,
)

_Aspect = Annotated[float, Field(strict=True, ge=0.25, le=4)]
_Tilt = Annotated[float, Field(strict=True, ge=-40, le=40)]
TiltRange = Annotated[tuple[_Tilt, _Tilt], *RANGE]
_GLARE_PX = 48  # glare is soft, so it is drawn small


def tilts(low: float, high: float) -> Any:
    return ranged((low, high), "degrees from -40 to 40")


class WholeFrameStep(BuiltInStep):
    """The layout follows from a recorded seed, since a hundred poses would make a manifest's line too long."""

    enabled: bool = switch()
    size_px: int = Field(960, strict=True, ge=64, le=2048, description="a whole number from 64 to 2048")
    aspect: Annotated[tuple[_Aspect, _Aspect], *RANGE] = ranged((0.56, 1.78), "a width over height from 0.25 to 4")
    yaw_deg: TiltRange = tilts(-20.0, 20.0)
    pitch_deg: TiltRange = tilts(-8.0, 28.0)
    roll_deg: TiltRange = tilts(-4.0, 4.0)
    crumple: FractionRange = ranged((0.4, 1.0), "a number from 0 to 1")
    uneven_light: float = Field(0.3, strict=True, ge=0, le=0.9, description="a number from 0 to 0.9")
    glare: float = probability(0.2)
    min_visible: float = Field(0.3, strict=True, ge=MIN_VISIBLE, le=0.9, description=f"from {MIN_VISIBLE} to 0.9")

    def draw(self, picture: Picture, rng: np.random.Generator) -> Params | None:
        if not self.enabled:
            return None
        aspect = math.exp(uniform(rng, (math.log(self.aspect[0]), math.log(self.aspect[1]))))
        sides = min(aspect, 1), min(1 / aspect, 1)
        size_wh = [max(16, round(self.size_px * picture.scale * side)) for side in sides]
        return {
            "size_wh": size_wh,
            "seed": random_seed(rng),
            **draw_photo(picture.assets.backgrounds, rng),
            "angles_deg": [uniform(rng, span) for span in (self.yaw_deg, self.pitch_deg, self.roll_deg)],
            "distance": uniform(rng, (1, 1.8)),  # the camera's, over the picture's longer side
            "crumple": list(self.crumple),
            "light": [uniform(rng, (1 - self.uneven_light, 1 + self.uneven_light / 2)) for _ in range(9)],  # a 3×3 grid
            "glare": uniform(rng, (0.1, 0.45)) if rng.random() < self.glare else 0,
            "min_visible": self.min_visible,
        } | self._draw_contents(picture, size_wh, rng)

    def render(self, picture: Picture, params: Params) -> None:
        packshots, rng = picture.assets.packshots, np.random.default_rng(params["seed"])
        own = packshots.pack(picture.source_hash, picture.source)
        width, height = params["size_wh"]
        turn = turning(*params["angles_deg"])
        camera = Camera((width, height), params["unit_px"], complex(*params["target"]), turn, params["distance"])
        photo = background_photo(picture.assets.backgrounds, params, max(width, height))
        canvas = Canvas(
            (self._background(max(width, height), rng) if photo is None else photo)[:height, :width], camera
        )
        self._paint(canvas, [own, *map(packshots.pack, params["packshots"])], picture, params, rng)
        picture.products = canvas.finish(own, params["min_visible"])
        picture.image, picture.layers = _in_light(canvas.image, params, rng), None

    def _draw_contents(self, picture: Picture, size_wh: list[int], rng: np.random.Generator) -> Params:
        """The step's own parameters. They include the camera's `unit_px` and `target`, and the further `packshots`."""
        raise NotImplementedError

    def _background(self, side_px: int, rng: np.random.Generator) -> Image:
        """A square to use where there is no photo."""
        raise NotImplementedError

    def _paint(
        self, canvas: Canvas, packs: Sequence[Pack], picture: Picture, params: Params, rng: np.random.Generator
    ) -> None:
        raise NotImplementedError


def _in_light(image: Image, params: Params, rng: np.random.Generator) -> Image:
    """Unevenly lit, and with any glare: the streaks that lamps leave on a glass door or a lens."""
    size_wh = image.shape[1::-1]
    gains = cv2.resize((128 * np.reshape(params["light"], (3, 3))).astype(np.uint8), size_wh)
    image = cv2.multiply(image, cv2.cvtColor(gains, cv2.COLOR_GRAY2RGB), scale=1 / 128)
    if not params["glare"]:
        return image
    streaks = np.zeros((_GLARE_PX, _GLARE_PX), np.uint8)
    for x, y, length, width, angle in rng.random((3, 5)).tolist():
        axes = _GLARE_PX * (0.2 + length), _GLARE_PX * (0.03 + 0.15 * width)
        cv2.ellipse(streaks, ((x * _GLARE_PX, y * _GLARE_PX), axes, 180 * angle), (255 * params["glare"],), -1)
    veil = cv2.cvtColor(cv2.resize(cv2.GaussianBlur(streaks, (0, 0), 1.5), size_wh), cv2.COLOR_GRAY2RGB)
    return cv2.add(image, cv2.multiply(veil, cv2.bitwise_not(image), scale=1 / 255))
