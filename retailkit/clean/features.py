"""Each image as a vector: its colours, and with torch what a pretrained backbone sees in it."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np

from retailkit._core.cache import Cache
from retailkit._core.hashing import read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.parallel import parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.data.sample import Sample
from retailkit.imaging.images import decode_image

_SIDE_PX, _HUES, _BATCH = 96, 18, 16
_COLOURS = 6 * _HUES + 4


class Embedder(Protocol):
    name: str

    def __call__(self, images: Sequence[Pixels]) -> Pixels: ...


def colour_features(root: Path, samples: Sequence[Sample], workers: int | None, progress: Progress | None) -> Pixels:
    def compute(indices: list[int]) -> Iterator[bytes]:
        tasks = [(root.absolute() / samples[index].file, samples[index].hash) for index in indices]
        return parallel_map(_colours_of_file, tasks, workers=workers, progress=progress)

    return _cached(
        Cache("colours1", root).map([str(sample.hash).encode() for sample in samples], compute), len(samples)
    )


def backbone_features(root: Path, samples: Sequence[Sample], embed: Embedder, progress: Progress | None) -> Pixels:
    def compute(indices: list[int]) -> Iterator[bytes]:
        for start in range(0, len(indices), _BATCH):
            batch = indices[start : start + _BATCH]
            rows = embed([_read(root / samples[index].file, samples[index].hash) for index in batch])
            yield from (row.astype(np.float16).tobytes() for row in rows)
            if progress:
                progress(start + len(batch), len(indices))

    keys = [f"{embed.name} {sample.hash}".encode() for sample in samples]
    return _cached(Cache("embeddings1", root).map(keys, compute), len(samples))


def _cached(rows: Iterator[tuple[int, bytes]], count: int) -> Pixels:
    table = None
    for index, row in rows:
        table = np.zeros((count, len(row) // 2), np.float16) if table is None else table
        table[index] = np.frombuffer(row, np.float16)
    return np.zeros((0, 1), np.float16) if table is None else table


def _read(path: Path, expected_hash: str | None) -> Pixels:
    return decode_image(read_unchanged(path, expected_hash), path)


def _colours_of_file(task: tuple[Path, str | None]) -> bytes:
    return colour_histograms(_read(*task)).astype(np.float16).tobytes()


def colour_histograms(image: Pixels) -> Pixels:
    """A unit vector: the square roots of histograms of hue, saturation and brightness, for the very middle, the wider
    middle and the whole. The light's colour is first taken out, by the brightest parts."""
    small = cv2.resize(image, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    white = np.percentile(small.reshape(-1, 3), 97, axis=0) + 20
    hue, saturation, value = cv2.split(cv2.cvtColor((small / white).clip(0, 1).astype(np.float32), cv2.COLOR_RGB2HSV))
    shade = np.digitize(saturation, (0.4, 0.65)) * 2 + (value > 0.5)
    grey = 6 * _HUES + np.digitize(value, (0.25, 0.5, 0.75))
    is_grey, turn = (saturation < 0.18) | (value < 0.12), hue * (_HUES / 360)
    histograms = np.zeros((len(_windows()), _COLOURS))
    for step, weight in (0, 1 - turn % 1), (1, turn % 1):  # a hue counts towards both bins beside it
        colours = np.where(is_grey, grey, shade * _HUES + (turn.astype(int) + step) % _HUES).ravel()
        histograms += [np.bincount(colours, (window * weight).ravel(), _COLOURS) for window in _windows()]
    return np.sqrt(histograms / histograms.sum()).ravel()


@cache
def _windows() -> Pixels:
    distances = np.hypot(*(np.mgrid[:_SIDE_PX, :_SIDE_PX] / (_SIDE_PX - 1) - 0.5))
    windows = np.array([np.exp(-((distances / radius) ** 2)) for radius in (0.14, 0.28, 0.6)])
    return windows / windows.sum(axis=(1, 2), keepdims=True)
