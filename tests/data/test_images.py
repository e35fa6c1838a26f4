import io
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from retailkit import RetailkitError
from retailkit.data import read_image
from retailkit.data.dataset import Dataset
from retailkit.data.decisions import pixel_hash
from retailkit.imaging.images import decode_image, encode_image, image_size
from tests.samples import difference, heic, photo, red_and_blue_swapped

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


def test_heic_is_read(tmp_path):
    (tmp_path / "IMG_1.HIF").write_bytes(data := heic(RGB))
    [sample] = dataset = Dataset.open(tmp_path)
    assert difference(dataset.read(sample), RGB).mean() < 6 and image_size(dataset.path(sample)) == (80, 100)
    with pytest.raises(RetailkitError, match=r"a\.heic: is cut off or damaged"):
        decode_image(data[:-200], "a.heic")


def test_raw_files_are_reported_unless_their_jpeg_is_there(cli, source):
    for name in "0.DNG", "other.DNG", "new.jxl":
        (source / "cola" / name).write_bytes(encoded(Image.fromarray(RGB), "TIFF"))
    problems = cli("check", source, "--json", code=1).json["problems"]
    assert [(p["file"], "export it as JPEG" in p["cause"]) for p in problems] == [
        ("cola/new.jxl", True),
        ("cola/other.DNG", True),
    ]


def test_a_jpeg_whose_data_ends_early_is_damaged_even_with_an_end_marker():
    data = encode_image(RGB)
    with pytest.raises(RetailkitError, match=r"half\.jpg: is cut off or damaged"):
        decode_image(data[: len(data) // 2] + b"\xff\xd9", "half.jpg")


def test_a_jpeg_that_only_lacks_its_end_marker_is_read_with_a_note(cli, source):
    (source / "cola/whole.jpg").write_bytes(encode_image(RGB)[:-2])
    assert (read_image(source / "cola/whole.jpg") == decode_image(encode_image(RGB), "a")).all()
    [note] = cli("check", source, "--json").json["notes"]
    assert "end marker" in note and note.endswith(": cola/whole.jpg")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_colour_profile_is_applied_and_changes_no_pixel_hash(format):
    image = Image.new("RGB", (40, 30), (220, 30, 90))
    plain, tagged = encoded(image, format), encoded(image, format, icc_profile=red_and_blue_swapped())
    assert difference(decode_image(tagged, "a"), (90, 30, 220)).max() < 8
    assert pixel_hash(tagged) == pixel_hash(plain)
    for harmless in ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"damaged":
        assert (decode_image(encoded(image, format, icc_profile=harmless), "a") == decode_image(plain, "a")).all()
