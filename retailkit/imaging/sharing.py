"""An image's bytes as they may be handed on."""

import posixpath
from collections.abc import Sequence

from retailkit.imaging import jpeg
from retailkit.imaging.faces import obscured
from retailkit.imaging.images import ImageFormat, decode_image, encode_image

_PNG_METADATA = (b"eXIf", b"iTXt", b"tEXt", b"zTXt")


def shareable(data: bytes, name: str, faces: Sequence[Sequence[float]], format: ImageFormat) -> bytes:
    """Upright sRGB with no metadata, and with `faces` obscured. A JPEG is encoded again only if its pixels change."""
    is_plain_jpeg = jpeg.jpeg_frame(data)[2] in (1, 3) and not jpeg.needs_its_metadata(data)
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
