"""Converts photos with an ICC profile, such as an iPhone's Display P3, to sRGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_RGB_PROFILES_APPLY = ContextVar("rgb_profiles_apply", default=True)


@contextmanager
def rgb_profiles_ignored(ignored: bool = True) -> Iterator[None]:
    """Decode as releases before 0.3 did, whose pixel hashes and synthetic images must still be reproduced."""
    token = _RGB_PROFILES_APPLY.set(not ignored)
    try:
        yield
    finally:
        _RGB_PROFILES_APPLY.reset(token)


def changes_colours(profile: bytes | None, mode: str = "RGB") -> bool:
    return bool(profile and (mode == "CMYK" or _RGB_PROFILES_APPLY.get()) and _transform(profile, mode))


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An RGB, RGBA or CMYK image in sRGB. A profile that is damaged or of another colour model is ignored."""
    transform = _transform(profile, image.mode) if changes_colours(profile, image.mode) else None
    return transform.apply(image) if transform else image


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    from PIL import ImageCms

    with suppress(OSError, ImageCms.PyCMSError):
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB" if mode == "CMYK" else mode)
        return transform if mode == "CMYK" or _is_noticeable(transform, mode) else None
    return None


def _is_noticeable(transform: "ImageCmsTransform", mode: str) -> bool:
    """Most profiles are sRGB under some name, and applying one would only cost time."""
    colours = Image.fromarray((51 * np.indices((6, 6, 6)).reshape(3, 1, -1).T).astype(np.uint8)).convert(mode)
    return bool(np.abs(np.asarray(transform.apply(colours), int) - np.asarray(colours)).max() > 2)
