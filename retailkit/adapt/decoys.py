"""Decoys: images of no known product, made from the training images. From them a network learns to answer "unknown".

A decoy is a known pack with other colours or with part of another's print, or a scene with no product. It goes through
the same synthesis as the known products, so that only the pack tells the two apart.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.adapt.domain import Item
from retailkit.labels.boxes import pixel_box
from retailkit.synth import Synthesiser
from retailkit.synth.scenes.backgrounds import generated_background, photo_window

_EMPTY = 0.1  # the probability of a scene with no product
_PATCHED = 0.65  # the probability that a band of the pack shows another's print
_LEAST_BAND = 0.45  # of the pack's height; a hand may hide as much
_LEAST_HUE_TURN = 0.14  # of the colour wheel, which is more than a shop's light does
_SKIN_HSV = np.array([(0, 0, 0), (22, 165, 255)], np.uint8)  # the bounds of skin's colour, with hue from 0 to 255
_MIDDLE = (0.2, 0.1, 0.8, 0.9)  # where a product is taken to be in a photo with no box, as fractions of its sides
_FEATHER = 0.15  # of a box's sides, so that no seam gives a decoy away
_EMPTY_RECIPE = {"extends": "shake", "hands": {"count": [0, 2], "size_rate": [0.6, 1.3], "gloves": 0.1}}


def render_decoy(item: Item, other: Item, rng: np.random.Generator) -> Pixels:
    """An image that is made as `item`'s are, of a product that does not exist. `other` lends its print."""
    # A fruit in other colours is another fruit, or the same one less ripe.
    if rng.random() < _EMPTY or _is_loose(item):
        return _empty_scene(item, rng)
    if _is_scene(item):
        pixels = _pack(item).copy()
        pixels[..., :3] = _repainted(pixels[..., :3].copy(), _print(other), rng)
    else:
        pixels = item.photo.read().copy()
        product = _product_in(pixels, item)
        weight = _feathered(*product.shape[:2])
        product[:] = weight * _repainted(product.copy(), _print(other), rng) + (1 - weight) * product
    photo = replace(item.photo, pixels=pixels, sample=replace(item.photo.sample, hash=None))
    return item._replace(photo=photo).render(rng)


def _repainted(product: Pixels, other: Pixels, rng: np.random.Generator) -> Pixels:
    if rng.random() >= _PATCHED:
        return _hue_turned(product, rng)
    height, width = product.shape[:2]
    band = max(1, round(height * rng.uniform(_LEAST_BAND, 1)))
    top = rng.integers(height - band + 1)
    patch = cv2.resize(_random_window(other, rng), (width, band), interpolation=cv2.INTER_AREA)
    product[top : top + band] = _hue_turned(patch, rng) if rng.random() < 0.5 else patch[:, ::-1]
    return _hue_turned(product, rng) if rng.random() < 0.3 else product


def _hue_turned(image: Pixels, rng: np.random.Generator) -> Pixels:
    """White keeps the colour of the light, and skin its own: a green thumb would give the decoy away."""
    light = np.percentile(image.reshape(-1, 3), 95, axis=0) + 1
    gains = light.min() / light
    hsv = cv2.cvtColor((image * gains).astype(np.uint8), cv2.COLOR_RGB2HSV_FULL)
    skin = cv2.blur(cv2.inRange(hsv, *_SKIN_HSV), (3, 3))[..., None] / 255
    hsv[..., 0] += np.uint8(256 * rng.uniform(_LEAST_HUE_TURN, 1 - _LEAST_HUE_TURN))
    turned = np.minimum(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL) / gains, 255)
    return (skin * image + (1 - skin) * turned).astype(np.uint8)


def _random_window(image: Pixels, rng: np.random.Generator) -> Pixels:
    height, width = np.ceil(image.shape[:2] * rng.uniform((0.4, 0.7), 1)).astype(int)
    top, left = rng.integers(image.shape[0] - height + 1), rng.integers(image.shape[1] - width + 1)
    return image[top : top + height, left : left + width]


def _feathered(height: int, width: int) -> Pixels:
    down, across = (np.minimum((1 - np.abs(np.linspace(-1, 1, side))) / (2 * _FEATHER), 1) for side in (height, width))
    return np.outer(down, across)[..., None]


def _is_scene(item: Item) -> bool:
    return item.synthesiser is not None and item.synthesiser.recipe.scene.enabled


def _is_loose(item: Item) -> bool:
    packshots = item.synthesiser.assets.packshots if item.synthesiser and _is_scene(item) else None
    return packshots is not None and packshots.pack(item.photo.sample.hash).shape == "loose"


def _pack(item: Item) -> Pixels:
    """A scene's packshot, cut out as RGBA."""
    assert item.synthesiser
    pack = item.synthesiser.assets.packshots.pack(item.photo.sample.hash)
    return cv2.cvtColor(pack.pixels(item.photo.side_px), cv2.COLOR_mRGBA2RGBA)


def _product_in(image: Pixels, item: Item) -> Pixels:
    height, width = image.shape[:2]
    corners = np.multiply(item.photo.box or _MIDDLE, (width, height, width, height))
    left, top, right, bottom = pixel_box(tuple(corners), (width, height))
    return image[top:bottom, left:right]


def _print(item: Item) -> Pixels:
    return _pack(item)[..., :3] if _is_scene(item) else _product_in(item.photo.read(), item)


def _empty_scene(item: Item, rng: np.random.Generator) -> Pixels:
    side_px, photos = item.photo.side_px, item.synthesiser and item.synthesiser.backgrounds
    if photos:
        background = photo_window(photos.read(rng.choice(photos.hashes)), rng.uniform((0.2, 0, 0), 1).tolist(), side_px)
    else:
        background = cv2.resize(generated_background(side_px, rng)[..., :3], (side_px, side_px))
    return _hands_and_shake()(background, rng)


@cache
def _hands_and_shake() -> Synthesiser:
    return Synthesiser(_EMPTY_RECIPE)
