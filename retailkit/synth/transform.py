"""Synthesis on one array: draw the parameters, then render them."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from retailkit.data.files import StrPath
from retailkit.data.images import Pixels, as_rgb
from retailkit.synth.bank import HandBank, as_bank
from retailkit.synth.blur import draw_blur, motion_blur
from retailkit.synth.hands import draw_hands, paste_hands
from retailkit.synth.noise import add_noise, draw_noise
from retailkit.synth.padding import pad
from retailkit.synth.recipe import Recipe, load_recipe


class Synthesiser:
    """A recipe and its hands as a picklable transform, for a PyTorch `DataLoader` or any loop.

    `recipe` is a level, a TOML file or a `Recipe`; `hands` is a folder, a `HandBank`, or None for the built-in ones.
    """

    def __init__(self, recipe: StrPath | Recipe = "M", hands: StrPath | HandBank | None = None) -> None:
        self.recipe = load_recipe(recipe)
        self.hands = as_bank(hands)

    def __call__(self, image: ArrayLike, rng: np.random.Generator | int | None = None) -> Pixels:
        """A new RGB array from an RGB array or Pillow image, which is left as it was.

        With no `rng`, each call draws afresh: from torch's generator in a program that has imported torch, so that
        `torch.manual_seed` holds and a DataLoader's workers and epochs differ, and otherwise from the system.
        """
        pixels = as_rgb(image)
        if rng is None and (torch := sys.modules.get("torch")) is not None:
            rng = int(torch.randint(2**62, ()))
        return self.render(pixels, self.draw((pixels.shape[1], pixels.shape[0]), np.random.default_rng(rng)))

    def draw(self, size_wh: tuple[int, int], rng: np.random.Generator) -> dict[str, Any]:
        """Everything random about one image, as the manifest's `params`."""
        return {
            "hands": draw_hands(self.recipe.hands, self.hands, size_wh, rng),
            "blur": draw_blur(self.recipe.blur, size_wh, rng),
            "noise": draw_noise(self.recipe.noise, rng),
            "padding": padding_params(self.recipe),
        }

    def render(self, image: ArrayLike, params: Mapping[str, Any]) -> Pixels:
        """The image that `params` describe. The recipe plays no part."""
        pixels = motion_blur(paste_hands(as_rgb(image), params["hands"], self.hands), **params["blur"])
        add_noise(pixels, **params["noise"])
        return pad(pixels, **params["padding"]) if params["padding"] else pixels


def synthesise(
    image: ArrayLike,
    recipe: StrPath | Recipe = "M",
    *,
    rng: np.random.Generator | int | None = None,
    hands: StrPath | HandBank | None = None,
) -> Pixels:
    """Hands, motion blur, noise and padding on one RGB image. In a loop, a `Synthesiser` saves reading the recipe."""
    return Synthesiser(recipe, hands)(image, rng)


def padding_params(recipe: Recipe) -> dict[str, float] | None:
    return {"scale": recipe.padding.scale} if recipe.padding.enabled else None
