"""The catalogue's packshots, made ready for matching."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.parallel import Workers, parallel_map
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_with_alpha, shrink
from retailkit.imaging.outline import convex_cut_out
from retailkit.match.features import Features, find_features

SIDE_PX = 160
"""A packshot's longer side when it is compared."""
_FEATURE_PX, _MAX_FEATURES, _MIN_FEATURES = 200, 250, 12
_TILTS = ((1, 1), (0.55, 1), (1, 0.55))


class Reference(NamedTuple):
    """One packshot, cut out. Its `features` are those of three tilts, placed in the `cut_out`."""

    cut_out: Pixels
    features: Features


@dataclass(frozen=True)
class Catalogue:
    """`products` has each reference's product. `digest` changes with any packshot."""

    references: list[Reference]
    products: list[str]
    digest: str
    problems: list[Problem]

    @classmethod
    def read(cls, dataset: Dataset, workers: Workers, progress: Progress | None) -> "Catalogue":
        prepare, paths = partial(_prepare, Path.cwd()), [dataset.path(sample) for sample in dataset]
        prepared = list(parallel_map(prepare, paths, workers=workers, progress=progress))
        problems = [item for item in prepared if isinstance(item, Problem)]
        usable = [
            (s.label or "", item) for s, item in zip(dataset, prepared, strict=True) if isinstance(item, Reference)
        ]
        if not usable:
            raise FileError(dataset.root, f"holds no packshot that can be matched; for example, {problems[0]}")
        digest = content_hash(b"".join(reference.cut_out.tobytes() for _, reference in usable))
        return cls([reference for _, reference in usable], [name for name, _ in usable], digest, problems)


def _prepare(start: Path, path: Path) -> Reference | Problem:
    try:
        image = shrink(decode_with_alpha(read_bytes(start / path), path), 4 * _FEATURE_PX)
    except FileError as error:
        return error.problem(str(path))
    pack = convex_cut_out(image)
    if pack is None:  # no plain background: the pack is taken to fill the picture
        pack = np.dstack([image[..., :3], np.full(image.shape[:2], 255, np.uint8)])
    alpha = pack[..., 3:] / np.float32(255)
    pack = shrink(np.dstack([(pack[..., :3] * alpha + 255 * (1 - alpha)).astype(np.uint8), pack[..., 3]]), _FEATURE_PX)
    side = max(pack.shape[:2])
    size = [max(8, round(length * SIDE_PX / side)) for length in pack.shape[1::-1]]
    stretches = (np.multiply(tilt, _FEATURE_PX / side) for tilt in _TILTS)
    found = Features.joined([find_features(pack[..., :3], tuple(s), _MAX_FEATURES, pack[..., 3]) for s in stretches])
    if len(found.places) < _MIN_FEATURES:
        return Problem(str(path), "shows too little print to be matched; give a sharper or larger packshot")
    scale = np.float32(SIDE_PX / side)
    features = Features((found.places + 0.5 + 0.5j) * scale - 0.5 - 0.5j, found.frames * scale, found.descriptors)
    return Reference(cv2.resize(pack, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR), features)
