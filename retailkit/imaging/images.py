"""The one image reader, and the encoder."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Literal

import numpy as np
import PIL.Image
import simplejpeg
from PIL import ExifTags, ImageCms, ImageOps, UnidentifiedImageError

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.types import Image, StrPath
from retailkit.errors import FileError
from retailkit.imaging import jpeg

ImageFormat = Literal["jpg", "png"]

MAX_PIXELS = 64_000_000
"""Larger images are refused from their header, before any memory is spent on them."""

JPEG_QUALITY = 95
UNDEVELOPED_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".jxl")
"""Camera raw files and JPEG XL. They cannot be decoded, but such photos must be reported, not passed over."""
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".heic", ".heif", ".hif", *UNDEVELOPED_SUFFIXES),
)
_LOST_PIXELS = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
"""libjpeg only warns of these, and fills the rest of the image with grey."""
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_RGB_PROFILES_APPLY = ContextVar("rgb_profiles_apply", default=True)


def read_image(path: StrPath) -> Image:
    """Read a photo, whatever its suffix, depth or colour model.

    Args:
        path: The file.

    Returns:
        Upright `uint8` sRGB of shape (height, width, 3). Transparency becomes white.

    Raises:
        RetailkitError: The file is cut off, is no image, or has more than `MAX_PIXELS`.
    """
    return decode_image(read_bytes(path), path)


def decode_image(data: bytes, name: StrPath) -> Image:
    width, height, channels = jpeg.jpeg_frame(data)
    _require_size(width, height, name)
    pixels = _decode_jpeg(data, name) if channels in (1, 3) else None
    return on_white(decode_with_alpha(data, name)) if pixels is None else pixels


def decode_packshot(data: bytes, name: StrPath) -> Image:
    """As `decode_image`, but RGBA where the file has transparency."""
    return decode_image(data, name) if data.startswith(jpeg.START) else decode_with_alpha(data, name)


def on_white(image: Image) -> Image:
    """RGB from RGB or RGBA."""
    if image.shape[2] == 3:
        return image
    white = PIL.Image.new("RGBA", image.shape[1::-1], "white")
    return np.array(PIL.Image.alpha_composite(white, PIL.Image.fromarray(image)).convert("RGB"))


def can_be_decoded(path: StrPath) -> bool:
    with suppress(FileError):
        read_image(path)
        return True
    return False


def jpeg_size(data: bytes) -> tuple[int, int] | None:
    """The stored (width, height), or None for what is not a plain JPEG."""
    width, height, _ = jpeg.jpeg_frame(data)
    return (width, height) if 0 < width * height <= MAX_PIXELS else None


def image_size(path: StrPath) -> tuple[int, int]:
    """The upright (width, height). Only the header is read, unless a JPEG's end shows that it may be cut off."""
    try:
        with open(path, "rb", buffering=0) as stream:
            start = stream.read(4096)
            stream.seek(-2, io.SEEK_END)
            if _is_undeveloped(path) or (start.startswith(jpeg.START) and stream.read() != jpeg.END):
                raise EOFError
        width, height, _ = jpeg.jpeg_frame(start)
        if width and height and b"Exif\0" not in start:
            return width, height
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path, formats=_PILLOW_FORMATS) as image:
            width, height = image.size
            # Pillow rotates a TIFF itself, and decodes a whole PNG to look for EXIF unless it came before the pixels.
            rotated = image.format != "TIFF" and "exif" in image.info
            orientation = image.getexif().get(ExifTags.Base.Orientation) if rotated else 1
    except Exception:  # the full reader knows how to word the cause
        height, width = read_image(path).shape[:2]
        return width, height
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def looks_like_image(path: StrPath) -> bool:
    """Whether a file starts as a JPEG, PNG or WebP does."""
    try:
        with open(path, "rb") as stream:
            start = stream.read(12)
    except OSError:
        return False
    return start.startswith((b"\xff\xd8\xff", b"\x89PNG\r\n")) or start[8:] == b"WEBP"


def encode_image(image: Image, format: ImageFormat = "jpg", quality: int = JPEG_QUALITY) -> bytes:
    """RGB or RGBA as the bytes of a file."""
    stored = cv2.cvtColor(image, cv2.COLOR_RGBA2BGRA if image.shape[2] == 4 else cv2.COLOR_RGB2BGR)
    done, data = cv2.imencode(f".{format}", stored, [cv2.IMWRITE_JPEG_QUALITY, quality] if format == "jpg" else [])
    if not done:
        raise FileError("image", f"{image.shape[1]}×{image.shape[0]} is too large for {format}")
    return data.tobytes()


def shrink(image: Image, side_px: int) -> Image:
    """The image with its longer side at most `side_px`; the same array where it is small enough."""
    height, width = image.shape[:2]
    scale = side_px / max(height, width)
    if scale >= 1:
        return image
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def pixel_key(image: Image) -> tuple[str, tuple[int, ...]]:
    """What an image is known by in a cache."""
    return content_hash(image.tobytes()), image.shape


def _require_size(width: int, height: int, name: StrPath) -> None:
    if width * height > MAX_PIXELS:
        raise FileError(name, f"{width}×{height} is past the limit of {MAX_PIXELS:,} pixels; scale it down")


def _decode_jpeg(data: bytes, name: StrPath) -> Image | None:
    """Upright sRGB; or None where libjpeg has a complaint that a more lenient decoder may get over."""
    try:
        whole = data if data.endswith(jpeg.END) else data + jpeg.END
        pixels = simplejpeg.decode_jpeg(whole, fastdct=False, fastupsample=False, strict=True)
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _LOST_PIXELS):
            raise FileError(name, f"is cut off or damaged ({error}); copy it again or remove it") from error
        return None
    orientation, profile = jpeg.orientation_and_profile(data)
    if orientation == 1 and not _changes_colours(profile):
        return pixels
    image = PIL.Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return np.array(_in_srgb(image, profile))


def needs_its_metadata(data: bytes) -> bool:
    """Whether the stored pixels are not yet upright sRGB."""
    orientation, profile = jpeg.orientation_and_profile(data)
    return orientation != 1 or _changes_colours(profile)


def decode_with_alpha(data: bytes, name: StrPath) -> Image:
    """As `decode_image`, but RGBA with straight alpha where the file has transparency."""
    if not data:
        raise FileError(name, "is empty; copy it again or remove it")
    try:
        with warnings.catch_warnings(action="ignore"):
            image = _open(data, name)
            _require_size(*image.size, name)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return np.array(eight_bit(image, name))
    except FileError:
        raise
    except PIL.Image.DecompressionBombError as error:
        raise FileError(name, f"is past the limit of {MAX_PIXELS:,} pixels; scale it down") from error
    except UnidentifiedImageError as error:
        raise FileError(name, "is not an image, or its header is damaged; replace or remove it") from error
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data
        raise FileError(name, f"is cut off or damaged ({error}); copy it again or remove it") from error


def _is_undeveloped(name: StrPath) -> bool:
    return str(name).lower().endswith(UNDEVELOPED_SUFFIXES)


def _open(data: bytes, name: StrPath) -> PIL.Image.Image:
    if _is_undeveloped(name):  # Pillow would take a raw file for a TIFF, and read its thumbnail
        raise FileError(name, "is a camera raw file or JPEG XL, which cannot be read; export it as JPEG")
    if data[4:8] == b"ftyp" and b"avif" not in data[8:32]:
        import pi_heif

        heif = pi_heif.open_heif(data)
        _require_size(heif.size[0], heif.size[1], name)
        return heif.to_pillow()
    return PIL.Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)


def eight_bit(image: PIL.Image.Image, name: StrPath) -> PIL.Image.Image:
    if image.mode == "F":
        raise FileError(name, "holds floating-point pixels, whose range is unknown; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # `convert` would clip 16-bit grey to white
        image = PIL.Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK":  # print artwork: without its profile, the plain formula oversaturates it
        return _in_srgb(image, profile).convert("RGB")
    return _in_srgb(image.convert("RGBA" if image.has_transparency_data else "RGB"), profile)


@contextmanager
def rgb_profiles_ignored(ignored: bool = True) -> Iterator[None]:
    """Decode as releases before 0.3 did, whose pixel hashes and synthetic images must still be reproduced."""
    token = _RGB_PROFILES_APPLY.set(not ignored)
    try:
        yield
    finally:
        _RGB_PROFILES_APPLY.reset(token)


def _changes_colours(profile: bytes | None, mode: str = "RGB") -> bool:
    return bool(profile and (mode == "CMYK" or _RGB_PROFILES_APPLY.get()) and _transform(profile, mode))


def _in_srgb(image: PIL.Image.Image, profile: bytes | None) -> PIL.Image.Image:
    """An RGB, RGBA or CMYK image in sRGB. A profile that is damaged or of another colour model is ignored."""
    transform = _transform(profile, image.mode) if _changes_colours(profile, image.mode) else None
    return transform.apply(image) if transform else image


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, ImageCms.PyCMSError):
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB" if mode == "CMYK" else mode)
        return transform if mode == "CMYK" or _is_noticeable(transform, mode) else None
    return None


def _is_noticeable(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """Most profiles are sRGB under some name, and applying one would only cost time."""
    colours = PIL.Image.fromarray((51 * np.indices((6, 6, 6)).reshape(3, 1, -1).T).astype(np.uint8)).convert(mode)
    return bool(np.abs(np.asarray(transform.apply(colours), int) - np.asarray(colours)).max() > 2)
