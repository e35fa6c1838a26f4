"""Decoys: images of no known product, made from the training images. From them a network learns to answer "unknown".

A decoy is a known pack with other colours or with part of another's print, or a scene with no product. It goes through
the same synthesis as the known products, so that only the pack tells the two apart. Their class has a fixed logit of
0, as in outlier exposure (Hendrycks et al., ICLR 2019). Loose goods get only the scenes, since a fruit in other colours
is another fruit.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image, Mask
from retailkit.adapt.domain import Example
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


def render_decoy(example: Example, other: Example, rng: np.random.Generator) -> Image:
    """An image that is made as `example`'s are, of a product that does not exist. `other` lends its print."""
    # A fruit in other colours is another fruit, or the same one less ripe.
    if rng.random() < _EMPTY or _is_loose(example):
        return _empty_scene(example, rng)
    if example.is_scene:
        pixels = _pack(example).copy()
        pixels[..., :3] = _repainted(pixels[..., :3].copy(), _print(other), rng)
    else:
        pixels = example.photo.read().copy()
        product = _product_in(pixels, example)
        weight = _feathered(*product.shape[:2])
        product[:] = weight * _repainted(product.copy(), _print(other), rng) + (1 - weight) * product
    photo = replace(example.photo, pixels=pixels, sample=replace(example.photo.sample, hash=None))
    return example._replace(photo=photo).render(rng)


def _repainted(product: Image, other: Image, rng: np.random.Generator) -> Image:
    if rng.random() >= _PATCHED:
        return _hue_turned(product, rng)
    height, width = product.shape[:2]
    band = max(1, round(height * rng.uniform(_LEAST_BAND, 1)))
    top = rng.integers(height - band + 1)
    patch = cv2.resize(_random_window(other, rng), (width, band), interpolation=cv2.INTER_AREA)
    product[top : top + band] = _hue_turned(patch, rng) if rng.random() < 0.5 else patch[:, ::-1]
    return _hue_turned(product, rng) if rng.random() < 0.3 else product


def _hue_turned(image: Image, rng: np.random.Generator) -> Image:
    """White keeps the colour of the light, and skin its own: a green thumb would give the decoy away."""
    light = np.percentile(image.reshape(-1, 3), 95, axis=0) + 1
    gains = light.min() / light
    hsv = cv2.cvtColor((image * gains).astype(np.uint8), cv2.COLOR_RGB2HSV_FULL)
    skin = cv2.blur(cv2.inRange(hsv, *_SKIN_HSV), (3, 3))[..., None] / 255
    hsv[..., 0] += np.uint8(256 * rng.uniform(_LEAST_HUE_TURN, 1 - _LEAST_HUE_TURN))
    turned = np.minimum(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL) / gains, 255)
    return (skin * image + (1 - skin) * turned).astype(np.uint8)


def _random_window(image: Image, rng: np.random.Generator) -> Image:
    height, width = np.ceil(image.shape[:2] * rng.uniform((0.4, 0.7), 1)).astype(int)
    top, left = rng.integers(image.shape[0] - height + 1), rng.integers(image.shape[1] - width + 1)
    return image[top : top + height, left : left + width]


def _feathered(height: int, width: int) -> Mask:
    down, across = (np.minimum((1 - np.abs(np.linspace(-1, 1, side))) / (2 * _FEATHER), 1) for side in (height, width))
    return np.outer(down, across)[..., None]


def _is_loose(example: Example) -> bool:
    packshots = example.synthesiser.assets.packshots if example.synthesiser and example.is_scene else None
    return packshots is not None and packshots.pack(example.hash).shape == "loose"


def _pack(example: Example) -> Image:
    """A scene's packshot, cut out as RGBA."""
    assert example.synthesiser
    pack = example.synthesiser.assets.packshots.pack(example.hash)
    return cv2.cvtColor(pack.pixels(example.photo.side_px), cv2.COLOR_mRGBA2RGBA)


def _product_in(image: Image, example: Example) -> Image:
    height, width = image.shape[:2]
    corners = np.multiply(example.photo.box or _MIDDLE, (width, height, width, height))
    left, top, right, bottom = pixel_box(tuple(corners), (width, height))
    return image[top:bottom, left:right]


def _print(example: Example) -> Image:
    return _pack(example)[..., :3] if example.is_scene else _product_in(example.photo.read(), example)


def _empty_scene(example: Example, rng: np.random.Generator) -> Image:
    side_px, photos = example.photo.side_px, example.synthesiser and example.synthesiser.backgrounds
    if photos:
        background = photo_window(photos.read(rng.choice(photos.hashes)), rng.uniform((0.2, 0, 0), 1).tolist(), side_px)
    else:
        background = cv2.resize(generated_background(side_px, rng)[..., :3], (side_px, side_px))
    return _hands_and_shake()(background, rng)


@cache
def _hands_and_shake() -> Synthesiser:
    return Synthesiser(_EMPTY_RECIPE)
