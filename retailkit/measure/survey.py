"""Decodes each image of a dataset once, for everything that grading and splitting need to know."""

import io
import os
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retailkit.data.dataset import Dataset
from retailkit.data.files import content_hash, read_bytes, write_whole
from retailkit.data.images import Pixels, decode_image
from retailkit.data.manifest import MANIFEST, Sample
from retailkit.data.parallel import Progress, parallel_map
from retailkit.data.writer import beside
from retailkit.errors import FileError, Problem
from retailkit.measure.blur import relative_blur
from retailkit.measure.duplicates import SIDE, thumbnail

_CACHE_VERSION = 1  # raise it with any change to what is measured
_ROW = np.dtype(
    [("key", "S32"), ("hash", "S32"), ("side_px", "<i4"), ("blur", "<f4"), ("thumbnail", "u1", (SIDE, SIDE, 3))]
)


@dataclass(frozen=True)
class Survey:
    """The readable images, each with its true hash. `blurs` are at the reference size, and NaN where there is no
    detail."""

    samples: list[Sample]
    sides_px: Pixels
    blurs: Pixels
    thumbnails: Pixels
    problems: list[Problem]


def survey(
    dataset: Dataset, *, workers: int | None = None, progress: Progress | None = None, blur: bool = True
) -> Survey:
    """Beside a dataset that retailkit wrote, a hidden cache spares the next run the images that have not changed.

    Without `blur`, which is how a check asks, every image is read afresh and no blur is measured.
    """
    cache = beside(dataset.root, "measures.npz") if blur and (dataset.root / MANIFEST).exists() else None
    cache = cache and cache.with_name(f".{cache.name}")
    rows = np.zeros(len(dataset), _ROW)
    rows["key"] = [_key(dataset.root, sample.file) for sample in dataset]
    _fill_from_cache(rows, cache)
    missing, problems = np.flatnonzero(rows["hash"] == b""), []
    files = [dataset.samples[index].file for index in missing]
    measured = parallel_map(partial(_measure, dataset.root.absolute(), blur), files, workers=workers, progress=progress)
    for index, result in zip(missing, measured, strict=True):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            rows[index] = rows[index]["key"], *result
    readable = np.flatnonzero(rows["hash"] != b"")
    rows = rows[readable] if problems else rows
    if cache and len(missing) > len(problems):
        with suppress(OSError):
            np.savez(data := io.BytesIO(), version=_CACHE_VERSION, rows=rows)
            write_whole(cache, data.getvalue())
    samples = (dataset.samples[index] for index in readable)
    hashed = [
        Sample(s.file, s.label, digest.decode(), s.fields) for s, digest in zip(samples, rows["hash"], strict=True)
    ]
    return Survey(hashed, rows["side_px"], rows["blur"], rows["thumbnail"], problems)


def _key(root: Path, file: str) -> str:
    try:
        status = os.stat(f"{root}/{file}")
    except OSError:
        return ""
    return content_hash(f"{file!a} {status.st_size} {status.st_mtime_ns}".encode())


def _fill_from_cache(rows: Pixels, cache: Path | None) -> None:
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(cache or "") as stored:
        if stored["version"] == _CACHE_VERSION:
            cached = stored["rows"]
            place = {key: index for index, key in enumerate(cached["key"].tolist())}
            for index, key in enumerate(rows["key"].tolist()):
                if key in place:
                    rows[index] = cached[place[key]]


def _measure(root: Path, with_blur: bool, file: str) -> tuple[Any, ...] | Problem:
    try:
        data = read_bytes(f"{root}/{file}")
        image = decode_image(data, file)
    except FileError as error:
        return error.problem(file)
    blur = relative_blur(image) if with_blur else None
    return content_hash(data), max(image.shape[:2]), np.nan if blur is None else blur, thumbnail(image)
