"""The colour step: brightness, contrast, saturation and the light's colour."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.synth.picture import Picture
from retailkit.synth.steps.step import BuiltInStep, FactorRange, factor_range, uniform


class ColourSettings(BuiltInStep):
    brightness: FactorRange = factor_range()
    contrast: FactorRange = factor_range()
    saturation: FactorRange = factor_range()
    warmth: FactorRange = factor_range()
    tint: FactorRange = factor_range()

    def draw(self, picture: Picture, rng: np.random.Generator) -> dict[str, float] | None:
        factors = {name: uniform(rng, span) for name, span in self}
        return factors if set(factors.values()) != {1} else None

    def render(self, picture: Picture, params: dict[str, float]) -> None:
        picture.image = recolour(picture.image, **params)


def recolour(
    image: Pixels, brightness: float, contrast: float, saturation: float, warmth: float, tint: float
) -> Pixels:
    """Each is a factor, and 1 changes nothing. Contrast is scaled about the mean colour. `warmth` multiplies red over
    blue, and `tint` green over both."""
    gains = brightness * np.array([warmth**0.5, tint, warmth**-0.5]) / tint ** (1 / 3)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    offset = (1 - contrast) * mixing @ cv2.mean(image)[:3]
    return cv2.transform(image, gains[:, None] * np.column_stack([contrast * mixing, offset]))


def measure_colour(image: Pixels) -> dict[str, float]:
    """Five figures of an image, each of which follows the factor of its name."""
    pixels = image.reshape(-1, 3).astype(np.float32) + 1
    red, green, blue = means = pixels.mean(0)
    balanced = pixels / means
    grey = balanced.mean(1)
    contrast = float(grey.std()) + 0.01
    return {
        "brightness": float(means.prod() ** (1 / 3)),
        "contrast": contrast,
        "saturation": (float((balanced - grey[:, None]).std()) + 0.003) / contrast,
        "warmth": float(red / blue),
        "tint": float(green / np.sqrt(red * blue)),
    }
