"""Decodes each image of a dataset once, for everything that grading and splitting need to know."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retailkit.data.dataset import Dataset
from retailkit.data.manifest import MANIFEST
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem
from retailkit.files import read_bytes
from retailkit.imaging.images import Pixels, decode_image
from retailkit.measure.blur import relative_blur
from retailkit.measure.duplicates import thumbnail
from retailkit.measure.measures_file import MeasuresFile
from retailkit.parallel.map import Progress, Workers, parallel_map
from retailkit.store.hashing import content_hash
from retailkit.store.paths import sibling_path


@dataclass(frozen=True)
class Measurements:
    """The readable images, each with its true hash. `blurs` are at the reference size, and NaN where there is no
    detail. `thumbnail` takes a place in `samples`."""

    samples: list[Sample]
    sides_px: Pixels
    blurs: Pixels
    thumbnail: Callable[[int], Pixels]
    problems: list[Problem]


def measure_images(
    dataset: Dataset, *, workers: Workers = None, progress: Progress | None = None, blur: bool = True
) -> Measurements:
    """Beside a dataset that retailkit wrote, a hidden cache spares the next run the images that have not changed.

    Without `blur`, which is how a check asks, every image is read afresh and no blur is measured.
    """
    cache = sibling_path(dataset.root, "measures.bin") if blur and (dataset.root / MANIFEST).exists() else None
    cache = cache and cache.with_name(f".{cache.name}")
    store = MeasuresFile(cache)
    rows = store.rows(np.fromiter((_key(dataset.root, s.file) if cache else "" for s in dataset), "S32", len(dataset)))
    missing, problems = np.flatnonzero(rows["hash"] == b""), []
    files = [dataset.samples[index].file for index in missing]
    measured = parallel_map(partial(_measure, dataset.root.absolute(), blur), files, workers=workers, progress=progress)
    for index, result in zip(missing, measured, strict=True):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            rows[index] = rows[index]["key"], *result[:-1], store.add(result[-1])
    readable = np.flatnonzero(rows["hash"] != b"")
    rows = rows[readable] if problems else rows
    if cache and len(missing) > len(problems):
        store.save(cache, rows)
    pairs = zip((dataset.samples[index] for index in readable), map(bytes.decode, rows["hash"]), strict=True)
    hashed = [sample if sample.hash == digest else replace(sample, hash=digest) for sample, digest in pairs]
    sides_px, blurs, places = (rows[name].copy() for name in ("side_px", "blur", "place"))
    return Measurements(hashed, sides_px, blurs, lambda index: store.thumbnail(int(places[index])), problems)


def _key(root: Path, file: str) -> str:
    try:
        status = os.stat(f"{root}/{file}")
    except OSError:
        return ""
    return content_hash(f"{file!a} {status.st_size} {status.st_mtime_ns}".encode())


def _measure(root: Path, with_blur: bool, file: str) -> tuple[Any, ...] | Problem:
    try:
        data = read_bytes(f"{root}/{file}")
        image = decode_image(data, file)
    except FileError as error:
        return error.problem(file)
    blur = relative_blur(image) if with_blur else None
    return content_hash(data), max(image.shape[:2]), np.nan if blur is None else blur, thumbnail(image)
