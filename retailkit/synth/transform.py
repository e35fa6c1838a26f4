"""Synthesis on one array: draw the parameters, then render them."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from retailkit.errors import FileError, RetailkitError
from retailkit.files import StrPath
from retailkit.imaging.cut_out import cut_out
from retailkit.imaging.images import Pixels, as_rgb, shrink
from retailkit.synth.backgrounds import Backgrounds, as_backgrounds
from retailkit.synth.bank import HandBank, as_bank
from retailkit.synth.blur import draw_blur, motion_blur
from retailkit.synth.colour import draw_colour, recolour
from retailkit.synth.draws import random_int
from retailkit.synth.hands import draw_hands, paste_hands
from retailkit.synth.noise import add_noise, draw_noise
from retailkit.synth.padding import pad
from retailkit.synth.recipe import Recipe, load_recipe
from retailkit.synth.scene import draw_scene, render_scene

_PLAIN = Recipe(name="plain")


class Synthesiser:
    """A recipe and its hands as a picklable transform, for a PyTorch `DataLoader` or any loop.

    `recipe` is a level, a TOML file or a `Recipe`; `hands` is a folder, a `HandBank`, or None for the built-in ones.
    With a folder of `backgrounds`, each product is cut out and set in a scene first; images may then be RGBA.
    """

    def __init__(
        self,
        recipe: StrPath | Recipe = "M",
        hands: StrPath | HandBank | None = None,
        backgrounds: StrPath | Backgrounds | None = None,
    ) -> None:
        self.recipe = load_recipe(recipe) if backgrounds is None else load_recipe(recipe).in_scene()
        self.hands = as_bank(hands)
        self.backgrounds = as_backgrounds(backgrounds)
        if self.recipe.scene.enabled and backgrounds is None:
            raise RetailkitError(f"the recipe {self.recipe.name} makes scenes, which need `backgrounds`")

    def __call__(self, image: ArrayLike, rng: np.random.Generator | int | None = None) -> Pixels:
        """A new RGB array from an RGB array or Pillow image, which is left as it was.

        With no `rng`, each call draws afresh: from torch's generator in a program that has imported torch, so that
        `torch.manual_seed` holds and a DataLoader's workers and epochs differ, and otherwise from the system.
        """
        pixels = _checked(image, self.backgrounds is not None)
        if rng is None and (torch := sys.modules.get("torch")) is not None:
            rng = int(torch.randint(2**62, ()))
        return self.render(pixels, self.draw((pixels.shape[1], pixels.shape[0]), np.random.default_rng(rng)))

    def draw(self, size_wh: tuple[int, int], rng: np.random.Generator) -> dict[str, Any]:
        """Everything random about one image, as the manifest's `params`. `scene`, `colour` and `size_px` are there
        only where the recipe has those steps."""
        recipe, extra = self.recipe, dict[str, Any]()
        if self.backgrounds is not None:
            extra["scene"] = draw_scene(recipe.scene, self.backgrounds, self.hands, rng)
            size_wh = recipe.scene.size_px, recipe.scene.size_px
        params = {
            "hands": draw_hands(recipe.hands, self.hands, size_wh, rng),
            "blur": draw_blur(recipe.blur, size_wh, rng),
            "noise": draw_noise(recipe.noise, rng),
            "padding": padding_params(recipe),
        }
        if recipe.colour != _PLAIN.colour:
            extra["colour"] = draw_colour(recipe.colour, rng)
        if recipe.size != _PLAIN.size:
            extra["size_px"] = random_int(rng, recipe.size.px)
        return params | extra

    def render(self, image: ArrayLike, params: Mapping[str, Any]) -> Pixels:
        """The image that `params` describe. The recipe plays no part."""
        pixels, _ = self.unpadded(image, params)
        return pad(pixels, **params["padding"]) if params["padding"] else pixels

    def unpadded(self, image: ArrayLike, params: Mapping[str, Any]) -> tuple[Pixels, Pixels | None]:
        """As `render`, without the padding; and in a scene, the product's box."""
        scene, box = params.get("scene"), None
        pixels = _checked(image, scene is not None)
        blur: Callable[[Pixels], Pixels] = partial(motion_blur, **params["blur"])
        if scene is not None:
            if self.backgrounds is None:
                raise RetailkitError("this image is a scene; give the backgrounds that it was made with")
            if (pack := cut_out(pixels)) is None:
                raise FileError("image", "has neither a plain background nor transparency, so it cannot be cut out")
            move, blur = (blur, _unchanged) if scene["still_background"] else (_unchanged, blur)
            pixels, box = render_scene(pack, scene, self.backgrounds, self.hands, move)
        pixels = blur(paste_hands(pixels, params["hands"], self.hands))
        if "colour" in params:
            pixels = recolour(pixels, **params["colour"])
        if "size_px" in params:
            before, pixels = max(pixels.shape[:2]), shrink(pixels, params["size_px"])
            box = None if box is None else box * max(pixels.shape[:2]) / before
        add_noise(pixels, **params["noise"])
        return pixels, box


def synthesise(
    image: ArrayLike,
    recipe: StrPath | Recipe = "M",
    *,
    rng: np.random.Generator | int | None = None,
    hands: StrPath | HandBank | None = None,
) -> Pixels:
    """Add hands, motion blur, noise and padding to one image. In a loop, a `Synthesiser` saves reading the recipe.

    Args:
        image: An RGB array or Pillow image.
        recipe: A level by name, a TOML file or a `Recipe`.
        rng: A generator or a seed. The default draws afresh.
        hands: A folder of RGBA cut-outs or a `HandBank`. The default is the built-in hands.

    Returns:
        A new RGB array.

    Raises:
        RetailkitError: The image is not `uint8` RGB, or the recipe is wrong.
    """
    return Synthesiser(recipe, hands)(image, rng)


def padding_params(recipe: Recipe) -> dict[str, float] | None:
    return {"scale": recipe.padding.scale} if recipe.padding.enabled else None


def _checked(image: ArrayLike, alpha_allowed: bool) -> Pixels:
    pixels = np.asarray(image)
    if alpha_allowed and pixels.ndim == 3 and pixels.shape[2] == 4:
        return np.dstack([as_rgb(pixels[..., :3]), pixels[..., 3]])
    return as_rgb(pixels)


def _unchanged(image: Pixels) -> Pixels:
    return image
