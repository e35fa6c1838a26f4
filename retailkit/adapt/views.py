"""What the network is shown of an image: training crops, and NVC's positive and negative views."""

import math

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.adapt.recipe import ImageSettings

_PAPER_PX = 224
_PAPER_GRID = 7


def random_crop(image: Pixels, settings: ImageSettings, rng: np.random.Generator) -> Pixels:
    """A random resized crop, perhaps mirrored. Area and aspect are those of the image once squeezed to a square."""
    across = down = 1.0
    for area, stretch in rng.random((10, 2)).tolist():
        area = settings.crop_area[0] + area * (settings.crop_area[1] - settings.crop_area[0])
        aspect = settings.crop_aspect ** (2 * stretch - 1)
        if max(area * aspect, area / aspect) <= 1:
            across, down = math.sqrt(area * aspect), math.sqrt(area / aspect)
            break
    x, y, mirror = rng.random(3).tolist()
    x, y = (0.5, 0.5) if settings.centred else (x, y)
    height, width = max(1, round(down * image.shape[0])), max(1, round(across * image.shape[1]))
    left, top = int(x * (image.shape[1] - width + 1)), int(y * (image.shape[0] - height + 1))
    how = cv2.INTER_AREA if max(height, width) > 1.5 * settings.size_px else cv2.INTER_LINEAR
    crop = cv2.resize(image[top : top + height, left : left + width], (settings.size_px,) * 2, interpolation=how)
    return cv2.flip(crop, 1) if mirror < settings.flip else crop


def positive_view(image: Pixels, images: ImageSettings, colour: float, flip: float, rng: np.random.Generator) -> Pixels:
    """Another crop, with colour jitter, grey and Gaussian blur. The blur's σ is 0.1 to 2 at 224 px, and in proportion
    at other sizes."""
    view = random_crop(image, images.model_copy(update={"flip": flip}), rng)
    if rng.random() < 0.8:
        view = _jitter(view, colour, rng)
    if rng.random() < 0.2 * colour:
        view = _grey(view)
    return cv2.GaussianBlur(view, (0, 0), rng.uniform(0.1, 2) * images.size_px / _PAPER_PX)


def shuffle_patches(image: Pixels, side: int, rng: np.random.Generator) -> Pixels:
    """The negative view, P-Shuffle: a square image cut into squares, in a random order. Texture stays, shape is
    lost."""
    count = len(image) // side
    squares = image.reshape(count, side, count, side, 3).swapaxes(1, 2).reshape(count**2, side, side, 3)
    return squares[rng.permutation(count**2)].reshape(count, count, side, side, 3).swapaxes(1, 2).reshape(image.shape)


def square_px(size_px: int, patch_px: int) -> int:
    """The side that cuts the image most nearly into the paper's 7×7 squares, each a whole number of patches."""
    sides = [side for side in range(patch_px, size_px, patch_px) if size_px % side == 0] or [size_px]
    return min(sides, key=lambda side: abs(size_px / side - _PAPER_GRID))


def _grey(image: Pixels) -> Pixels:
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _jitter(image: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Brightness, contrast, saturation and hue, in a random order: by up to 0.8, 0.8, 0.8 and 0.2 at strength 1."""
    for change, amount in zip(rng.permutation(4).tolist(), rng.uniform(-strength, strength, 4).tolist(), strict=True):
        factor = 1 + 0.8 * amount
        if change == 0:
            image = cv2.addWeighted(image, factor, image, 0, 0)
        elif change == 1:
            image = cv2.addWeighted(image, factor, image, 0, (1 - factor) * cv2.mean(_grey(image))[0])
        elif change == 2:
            image = cv2.addWeighted(image, factor, _grey(image), 1 - factor, 0)
        else:
            hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
            hsv[..., 0] += np.uint8(round(0.2 * amount * 256) % 256)
            image = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)
    return image
