"""Large datasets of distinct pictures. They are made on first use, and kept in `build/`: 71,000 take 4 GB."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, ROOT
from retailkit._core.opencv import cv2
from retailkit._core.parallel import parallel_map
from retailkit.imaging.images import encode_image, read_image


def mosaics(count: int) -> Path:
    """A split of 71 classes and `count` images of 348 px."""
    folder, photos = ROOT / "build" / f"mosaics-{count}", sorted(DATA.glob("cartons/store/*/*"))
    if not (ready := folder / ".ready").exists():
        list(parallel_map(partial(_write_hundred, folder, photos), range(count // 100)))
        ready.touch()
        os.sync()
    return folder


def _write_hundred(root: Path, photos: list[Path], batch: int) -> None:
    """A hundred mosaics, each of parts of four photos, so that no two are one picture."""
    rng = np.random.default_rng(batch)
    own = [cv2.resize(read_image(photos[at]), (348, 348)) for at in rng.choice(len(photos), 8, replace=False)]
    for number in range(100):
        corners = zip(rng.choice(8, 4, replace=False), rng.integers(0, 174, (4, 2)), strict=True)
        parts = [own[at][y : y + 174, x : x + 174] for at, (x, y) in corners]
        path = (
            root
            / ("train" if number < 78 else "val" if number < 82 else "test")
            / f"p{batch % 71}"
            / f"{batch}-{number}x.jpg"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(np.vstack([np.hstack(parts[:2]), np.hstack(parts[2:])])))
