"""Makes an image fit to be handed on: without metadata, and with faces obscured."""

import posixpath
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.imaging import jpeg
from retailkit.imaging.images import ImageFormat, decode_image, encode_image, needs_its_metadata

_PNG_METADATA = (b"eXIf", b"iTXt", b"tEXt", b"zTXt")
_MARGIN = 0.15  # of a box's size on each side, which takes in the hairline and the ears
_BLOCKS = 4  # across a face; people are still recognised from about eight


def shareable(data: bytes, name: str, faces: Sequence[Sequence[float]], format: ImageFormat) -> bytes:
    """Upright sRGB with no metadata, and with `faces` obscured. A JPEG is encoded again only if its pixels change."""
    is_plain_jpeg = jpeg.jpeg_frame(data)[2] in (1, 3) and not needs_its_metadata(data)
    if is_plain_jpeg and format == "jpg" and not faces:
        return jpeg.without_metadata(data)
    return encode_image(obscured(decode_image(data, name), faces), format)


def without_metadata(data: bytes, name: str) -> tuple[bytes, str]:
    """A copy with no EXIF or XMP data, and its name, which ends in `.jpg` unless it is a PNG or a JPEG already."""
    if name.lower().endswith(".png"):
        is_clean = data.startswith(b"\x89PNG") and not any(chunk in data for chunk in _PNG_METADATA)
        return data if is_clean else shareable(data, name, (), "png"), name
    stem, suffix = posixpath.splitext(name)
    return shareable(data, name, (), "jpg"), name if suffix.lower() in (".jpg", ".jpeg") else f"{stem}.jpg"


def obscured(image: Image, faces: ArrayLike) -> Image:
    """A copy in which each box, a row of corners in pixels, is replaced by a few blocks of its mean colours."""
    image, corners = image.copy(), np.reshape(faces, (-1, 4))
    widened = (corners + _MARGIN * (corners - corners[:, [2, 3, 0, 1]])).clip(0).round().astype(np.intp)
    for left, top, right, bottom in widened.tolist():
        part = image[top:bottom, left:right]
        if part.size:
            blocks = cv2.resize(part, (_BLOCKS, _BLOCKS), interpolation=cv2.INTER_AREA)
            part[:] = cv2.resize(blocks, part.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return image
