"""Decodes each image of a dataset once, for everything that grading and splitting need to know."""

import struct
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from retailkit._core.cache import Cache
from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.parallel import Workers, parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import Dataset
from retailkit.data.decisions import pixel_hash
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_image
from retailkit.measure.blur import relative_blur

SIDE = 28
SQUARE_PX = 40
_BORDER_LEVELS = 6
_NUMBERS = struct.Struct("<32s32sif")  # the two hashes, the longer side and the blur; the two pictures follow
_THUMBNAIL_BYTES, _SQUARE_BYTES = 3 * SIDE**2, 3 * SQUARE_PX**2


@dataclass(frozen=True)
class Measurements:
    """The readable images, each with its present hash.

    `blurs` are at the reference size, and NaN where there is no detail. `thumbnail` and `square` take an index into
    `samples`. `pixel_hashes` has, by content hash, those of JPEGs with metadata.
    """

    samples: list[Sample]
    sides_px: Pixels
    blurs: Pixels
    thumbnail: Callable[[int], Pixels]
    square: Callable[[int], Pixels]
    problems: list[Problem]
    pixel_hashes: dict[str, str] = field(default_factory=dict)

    def __add__(self, other: "Measurements") -> "Measurements":
        """The other's images come after these."""

        def either(own: Callable[[int], Pixels], theirs: Callable[[int], Pixels]) -> Callable[[int], Pixels]:
            return lambda index: own(index) if index < len(self.samples) else theirs(index - len(self.samples))

        return Measurements(
            self.samples + other.samples,
            np.concatenate([self.sides_px, other.sides_px]),
            np.concatenate([self.blurs, other.blurs]),
            either(self.thumbnail, other.thumbnail),
            either(self.square, other.square),
            self.problems + other.problems,
            self.pixel_hashes | other.pixel_hashes,
        )


def measure_images(
    dataset: Dataset, *, workers: Workers = None, progress: Progress | None = None, blur: bool = True
) -> Measurements:
    """With `blur`, the samples must have their present hashes, under which the measurements are cached.

    Without it, which is how a check asks, every image is read afresh and no blur is measured.
    """
    samples, problems = list(dataset.samples), dict[int, Problem]()

    def compute(indices: list[int]) -> Iterator[bytes | Problem]:
        tasks = [(samples[index].file, samples[index].hash) for index in indices]
        return parallel_map(partial(_measure, dataset.root.absolute(), blur), tasks, workers=workers, progress=progress)

    if blur:
        results = Cache("measurements3", dataset.root).map([(s.hash or "").encode() for s in samples], compute)
    else:
        results = ((index, result) for index, result in enumerate(compute(list(range(len(samples))))))
    sides_px, blurs, rows = (np.zeros(len(samples), kind) for kind in (np.int32, np.float32, np.int64))
    thumbnails, pixel_hashes = _Thumbnails(), {}
    for index, result in results:
        if isinstance(result, Problem):
            problems[index] = result
            continue
        found, pixels, sides_px[index], blurs[index] = _NUMBERS.unpack_from(result)
        rows[index] = thumbnails.add(result[_NUMBERS.size :])
        if pixels != found:
            pixel_hashes[found.decode()] = pixels.decode()
        if samples[index].hash != found.decode():
            samples[index] = replace(samples[index], hash=found.decode())
    readable = np.flatnonzero(sides_px)
    samples, rows = [samples[index] for index in readable], rows[readable]
    return Measurements(
        samples,
        sides_px[readable],
        blurs[readable],
        lambda i: thumbnails.read(int(rows[i]), 0, SIDE),
        lambda i: thumbnails.read(int(rows[i]), _THUMBNAIL_BYTES, SQUARE_PX),
        list(problems.values()),
        pixel_hashes,
    )


class _Thumbnails:
    """Kept in a temporary file, since a large dataset's would not fit in memory. All are added before any is read."""

    def __init__(self) -> None:
        self._file, self._count = tempfile.TemporaryFile(buffering=0), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes) -> int:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            error.filename = tempfile.gettempdir()
            raise
        self._count += 1
        return self._count - 1

    def read(self, row: int, start: int, side_px: int) -> Pixels:
        self._file.seek(row * (_THUMBNAIL_BYTES + _SQUARE_BYTES) + start)
        return np.frombuffer(self._file.read(3 * side_px**2), np.uint8).reshape(side_px, side_px, 3)


def _measure(root: Path, with_blur: bool, task: tuple[str, str | None]) -> bytes | Problem:
    file, expected_hash = task
    try:
        data = read_unchanged(f"{root}/{file}", expected_hash) if with_blur else read_bytes(f"{root}/{file}")
        image = decode_image(data, file)
    except FileError as error:
        return error.problem(file)
    blur = relative_blur(image) if with_blur else None
    found = content_hash(data)
    pixels = pixel_hash(data) if with_blur and data.startswith(b"\xff\xd8") else found
    numbers = _NUMBERS.pack(found.encode(), pixels.encode(), max(image.shape[:2]), np.nan if blur is None else blur)
    return numbers + thumbnail(image).tobytes() + middle_square(image).tobytes()


_LEAST_PX, _BLANK_LEVELS = 24, 2.0


def plain_junk(measured: Measurements, index: int) -> str | None:
    """Why an image is junk, where its size or its lack of contrast is enough to tell."""
    if (side_px := measured.sides_px[index]) < _LEAST_PX:
        return f"it is only {side_px} px long"
    return "it is blank" if cv2.meanStdDev(measured.thumbnail(index))[1].max() < _BLANK_LEVELS else None


def thumbnail(image: Pixels) -> Pixels:
    while min(image.shape[:2]) >= 6 * SIDE:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    small = cv2.GaussianBlur(cv2.resize(image, (3 * SIDE, 3 * SIDE)), (0, 0), 1.2)
    return cv2.resize(small, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def similarity(first: Pixels, second: Pixels) -> float:
    """The best correlation of their softened colours at any small shift: a quick way to rule most pairs out."""
    a, b = (cv2.GaussianBlur(small, (0, 0), 1.5) for small in (first, second))
    return float(cv2.matchTemplate(a[1:-1, 1:-1], b[3:-3, 3:-3], cv2.TM_CCOEFF_NORMED).max())


def middle_square(image: Pixels) -> Pixels:
    while min(image.shape[:2]) >= 8 * SQUARE_PX:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    top, bottom = _inside_bars(image[:, :: max(image.shape[1] // 12, 1), 1])
    left, right = _inside_bars(image[top : bottom : max((bottom - top) // 12, 1), :, 1].T)
    side = min(bottom - top, right - left)
    top, left = (top + bottom - side) // 2, (left + right - side) // 2
    larger = cv2.resize(image[top : top + side, left : left + side], (4 * SQUARE_PX,) * 2)
    return cv2.resize(larger, (SQUARE_PX,) * 2, interpolation=cv2.INTER_AREA)


def _inside_bars(rows: Pixels) -> tuple[int, int]:
    """The first row, and the one past the last, that are not part of a plain bar at either end."""
    low, high = int(rows[0].min()), int(rows[0].max())
    if min(high - low, int(np.ptp(rows[-1]))) > _BORDER_LEVELS:
        return 0, len(rows)
    ends = [np.abs(part.astype(np.int16) - part[0, 0]).max(axis=1) > 3 * _BORDER_LEVELS for part in (rows, rows[::-1])]
    first, last = int(ends[0].argmax()), len(rows) - int(ends[1].argmax())
    return (first, last) if last - first >= len(rows) / 5 else (0, len(rows))
