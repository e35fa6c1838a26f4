"""Small inputs, and ways to look at outputs."""

import io
import shutil
import struct
import time

import cv2
import numpy as np
import pytest
from PIL import ImageCms

from retailkit.shipped import shipped


def photo(seed=0, width=80, height=100):
    """Smooth random colours."""
    coarse = np.random.default_rng(seed).integers(30, 226, (7, 6, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def contents(folder):
    """Every file below a folder, as {relative path: bytes}."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int))


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


def write_hands(folder, numbers):
    """Copies of some of the built-in hands."""
    folder.mkdir(exist_ok=True)
    for number in numbers:
        shutil.copy(sorted((shipped("assets") / "hands").glob("*.*"))[number], folder)
    return folder


def red_and_blue_swapped():
    """An ICC profile whose effect is easy to foretell."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"-XYZ").replace(b"bXYZ", b"rXYZ").replace(b"-XYZ", b"bXYZ")


def heic(image):
    """One HEVC frame, in the least container that holds it as a still."""
    av = pytest.importorskip("av")
    with av.open(movie := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx265", 1, {"x265-params": "log-level=none", "crf": "8"})
        stream.height, stream.width = image.shape[:2]
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")), *stream.encode()])
    movie.seek(0)
    with av.open(movie) as container:
        settings, coded = container.streams.video[0].codec_context.extradata, bytes(next(container.demux()))

    def box(kind, *parts):
        return (8 + sum(map(len, parts))).to_bytes(4) + kind + b"".join(parts)

    def head(offset):
        size = box(b"ispe", struct.pack(">III", 0, *image.shape[1::-1]))
        links = box(b"ipma", struct.pack(">IIHBBB", 0, 1, 1, 2, 0x81, 2))
        return box(b"ftyp", b"heic", bytes(4), b"mif1heic") + box(
            b"meta",
            bytes(4),
            box(b"hdlr", bytes(8), b"pict", bytes(13)),
            box(b"pitm", struct.pack(">IH", 0, 1)),
            box(b"iloc", struct.pack(">IHHHHHII", 0, 0x4400, 1, 1, 0, 1, offset, len(coded))),
            box(b"iinf", struct.pack(">IH", 0, 1), box(b"infe", struct.pack(">IHH", 2 << 24, 1, 0), b"hvc1\0")),
            box(b"iprp", box(b"ipco", box(b"hvcC", settings), size), links),
        )

    return head(len(head(0)) + 8) + box(b"mdat", coded)
