import io
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retailkit import RetailkitError
from retailkit.data import read_image
from retailkit.imaging.images import decode_image, encode_image, image_size
from tests.samples import difference, photo

RGB = photo()


def encoded(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *(("JPEG", mode) for mode in ("RGB", "L", "CMYK")),
        *(("PNG", mode) for mode in ("RGB", "RGBA", "P", "L", "LA", "1")),
        *((format, "RGB") for format in ("WEBP", "BMP", "TIFF", "AVIF")),
        ("GIF", "P"),
        ("TIFF", "CMYK"),
    ],
)
def test_every_colour_model_reads_as_rgb_whatever_the_suffix(tmp_path, format, mode):
    image = Image.fromarray(RGB).convert(mode)
    (tmp_path / "사진.JPG").write_bytes(encoded(image, format))
    pixels = read_image(tmp_path / "사진.JPG")
    assert pixels.dtype == np.uint8
    assert difference(pixels, image.convert("RGB")).mean() < 5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, format, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "a").write_bytes(encoded(Image.fromarray(np.rot90(RGB, turns)), format, exif=exif))
    assert difference(read_image(tmp_path / "a"), RGB).mean() < 5
    assert image_size(tmp_path / "a") == (80, 100)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bits_are_scaled(suffix):
    deep = RGB.astype(np.uint16) * 257
    assert (decode_image(cv2.imencode(suffix, deep[..., 0])[1].tobytes(), "a") == RGB[..., :1]).all()
    assert (decode_image(cv2.imencode(suffix, deep[..., ::-1])[1].tobytes(), "a") == RGB).all()


def test_transparency_becomes_white():
    clear = np.dstack([RGB, np.zeros(RGB.shape[:2], np.uint8)])
    assert (decode_image(encode_image(clear, "png"), "a") == 255).all()


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "GIF"]), st.floats(0, 0.95))
def test_a_cut_off_file_is_named(format, share):
    data = encoded(Image.fromarray(RGB), format)
    with pytest.raises(RetailkitError, match=r"^cut\.jpg: is (cut off|empty|not an image)"):
        decode_image(data[: int(share * len(data))], "cut.jpg")


def test_bytes_after_the_end_of_a_jpeg_are_fine():
    assert difference(decode_image(encode_image(RGB) + bytes(100), "a"), RGB).mean() < 3


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    jpeg = bytearray(encode_image(RGB))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    bitmap = bytearray(encoded(Image.fromarray(RGB), "BMP"))
    struct.pack_into("<ii", bitmap, 18, side, side)
    for data in jpeg, bitmap:
        with pytest.raises(RetailkitError, match="limit of 64,000,000 pixels"):
            decode_image(bytes(data), "big")


def test_heic_says_what_to_do():
    with pytest.raises(RetailkitError, match="convert it to JPEG"):
        decode_image(b"\0\0\0\x18ftypheic" + bytes(40), "a.heic")
