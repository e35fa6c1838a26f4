"""Converts the images that callers hold to the package's arrays, and back."""

import sys
from typing import Any, TypeVar

import numpy as np
import PIL.Image

from retailkit._core.types import Array, Image
from retailkit.errors import RetailkitError
from retailkit.imaging.images import eight_bit, on_white

ImageLike = Any
"""A Pillow image; an array of shape (height, width, channels); or a tensor of shape (channels, height, width).

It is grey, RGB or RGBA, and a grey one may lack the axis of channels. The element type alone gives the range: that of
`uint8` or `uint16`, or 0 to 1 for floats.
"""
SameKind = TypeVar("SameKind")

_OVERSHOOT = 0.3  # how far past 0 and 1 floats may lie, as they do after bicubic resizing


def as_rgb(image: ImageLike) -> Image:
    """`uint8` RGB of shape (height, width, 3), with transparency on white. Such an array is given back as it is."""
    return on_white(as_rgb_or_rgba(image))


def as_rgb_or_rgba(image: ImageLike) -> Image:
    """As `as_rgb`, but RGBA where the image has transparency."""
    if isinstance(image, PIL.Image.Image):
        image = image if image.mode == "F" else eight_bit(image, "the image")
    given = _tensor_values(image) if _is_tensor(image) else np.asarray(image)
    pixels = given[..., None] if given.ndim == 2 else given
    if _is_tensor(image) and given.ndim == 3:
        pixels = np.moveaxis(given, 0, 2)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise RetailkitError(
            "expected one grey, RGB or RGBA image: a Pillow image, an array of shape (height, width, channels) or a "
            f"tensor of shape (channels, height, width); got {type(image).__name__} of shape {given.shape}"
        )
    pixels = _as_uint8(pixels)
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)


def converted_like(rgb: Image, original: SameKind) -> SameKind:
    """An RGB array with the class, element type, range, order of axes and device of the `original` image."""
    like: Any = original
    converted: Any
    if isinstance(like, PIL.Image.Image):
        converted = PIL.Image.fromarray(rgb)
    elif _is_tensor(like):
        values = _from_uint8(rgb, _tensor_values(like[..., :0]).dtype)
        tensor = sys.modules["torch"].from_numpy(np.moveaxis(values, 2, 0).copy())
        converted = tensor.to(like.device, like.dtype).as_subclass(type(like))
    else:
        converted = _from_uint8(rgb, np.asarray(like).dtype)
    return converted


def _is_tensor(image: object) -> bool:
    """Whoever has a tensor has imported torch, so it is never imported here."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(image, torch.Tensor)


def _tensor_values(tensor: Any) -> Array:
    tensor = tensor.float() if tensor.is_floating_point() else tensor  # NumPy lacks bfloat16
    return np.asarray(tensor.numpy(force=True))


def _as_uint8(pixels: Image) -> Image:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.uint16:
        return (pixels >> 8).astype(np.uint8)
    if pixels.dtype.kind != "f":
        raise RetailkitError(f"expected an image of uint8, uint16 or floats from 0 to 1, got {pixels.dtype}")
    low, high = pixels.min(), pixels.max()
    if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
        raise RetailkitError(
            f"expected a float image's values to be from 0 to 1, got {low:g} to {high:g}; "
            "give it as uint8 or divided by 255, and before any normalisation"
        )
    return np.rint(pixels.clip(0, 1) * np.float32(255)).astype(np.uint8)


def _from_uint8(pixels: Image, dtype: np.dtype[Any]) -> Image:
    if dtype == np.uint8:
        return pixels
    return pixels.astype(dtype) / dtype.type(255) if dtype.kind == "f" else pixels.astype(dtype) * 257
