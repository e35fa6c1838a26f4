"""What the network is shown of an image: training crops, and NVC's positive and negative views."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

from retailkit._core.types import Image
from retailkit.adapt.settings import ImageSettings

_PAPER_PX = 224  # the image size for which the paper gives its blur
_PAPER_GRID = 7  # squares along each side of the paper's negative view


def random_crop(image: Image, settings: ImageSettings, rng: np.random.Generator) -> Image:
    """A random resized crop, perhaps mirrored."""
    with _torch_seeded_from(rng):
        return _as_image(_crop(image, settings, settings.flip))


def positive_view(image: Image, images: ImageSettings, colour: float, flip: float, rng: np.random.Generator) -> Image:
    """Another crop, with SimCLR's colour jitter, greying and Gaussian blur. `colour` scales the first two."""
    scale = images.size_px / _PAPER_PX
    transforms = [
        v2.RandomApply([v2.ColorJitter(0.8 * colour, 0.8 * colour, 0.8 * colour, 0.2 * colour)], p=0.8),
        v2.RandomGrayscale(0.2 * colour),
        v2.GaussianBlur(kernel_size=2 * math.ceil(6 * scale) + 1, sigma=(0.1 * scale, 2 * scale)),
    ]
    with _torch_seeded_from(rng):
        return _as_image(v2.Compose(transforms)(_crop(image, images, flip)))


def shuffle_patches(image: Image, side: int, rng: np.random.Generator) -> Image:
    """The negative view, P-Shuffle: a square image cut into squares, in a random order. It keeps only the texture."""
    count = len(image) // side
    squares = image.reshape(count, side, count, side, 3).swapaxes(1, 2).reshape(count**2, side, side, 3)
    return squares[rng.permutation(count**2)].reshape(count, count, side, side, 3).swapaxes(1, 2).reshape(image.shape)


def square_px(size_px: int, patch_px: int) -> int:
    """The side that cuts the image most nearly into the paper's 7×7 squares, each a whole number of patches."""
    sides = [side for side in range(patch_px, size_px, patch_px) if size_px % side == 0] or [size_px]
    return min(sides, key=lambda side: abs(size_px / side - _PAPER_GRID))


def _crop(image: Image, settings: ImageSettings, flip: float) -> Tensor:
    """The crop's aspect is relative to the image's own, since prediction squeezes an image to a square."""
    whole, aspect = torch.from_numpy(image.copy()).permute(2, 0, 1), image.shape[1] / image.shape[0]
    ratios = aspect / settings.crop_aspect, aspect * settings.crop_aspect
    top, left, height, width = v2.RandomResizedCrop.get_params(whole, settings.crop_area, ratios)
    if settings.centred:
        top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    crop = v2.functional.resized_crop_image(whole, top, left, height, width, [settings.size_px] * 2)
    return v2.functional.horizontal_flip(crop) if flip and torch.rand(()) < flip else crop


def _as_image(view: Tensor) -> Image:
    return view.permute(1, 2, 0).contiguous().numpy()


@contextmanager
def _torch_seeded_from(rng: np.random.Generator) -> Iterator[None]:
    """torchvision draws from torch's global generator, which is put back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**32)))
        yield
