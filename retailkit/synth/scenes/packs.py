"""Packshots, cut out and ready for scenes."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from retailkit._core.fingerprint import digest
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, count, first_few
from retailkit.imaging.images import decode_packshot, shrink
from retailkit.imaging.outline import product_alpha
from retailkit.synth.steps.step import random_int

_MAX_PX, _CACHE_BYTES = 512, 256 * 2**20
Shape = Literal["box", "bottle", "loose"]


class Pack:
    """A product as premultiplied RGBA. `is_whole` says that its packshot could not be cut out, and is used whole."""

    def __init__(self, packshot: Pixels, label: str | None = None) -> None:
        image = shrink(packshot, _MAX_PX)
        alpha = product_alpha(image)
        self.label, self.is_whole = label, alpha is None or not (alpha > 128).any()
        alpha = np.full(image.shape[:2], 255, np.uint8) if alpha is None or self.is_whole else alpha
        left, top, width, height = cv2.boundingRect((alpha > 128).view(np.uint8))
        cropped = np.dstack([image[..., :3], alpha])[top : top + height, left : left + width]
        self._sizes = [cv2.cvtColor(cropped, cv2.COLOR_RGBA2mRGBA)]
        self.shape = _shape(np.count_nonzero(cropped[..., 3] > 128, axis=1))

    def pixels(self, side_px: float) -> Pixels:
        """A copy whose longer side is a little over `side_px`, or else the largest."""
        steps = max(0, int(math.log(max(self._sizes[0].shape[:2]) / max(side_px, 8), 1.4)))
        while len(self._sizes) <= steps:
            self._sizes.append(shrink(self._sizes[0], round(max(self._sizes[0].shape[:2]) / 1.4 ** len(self._sizes))))
        return self._sizes[steps]


class Packshots:
    """A catalogue's packs by their files' hashes, cut out on first use. With no dataset it only caches given images."""

    def __init__(self, dataset: Dataset | None = None) -> None:
        samples = [sample for sample in dataset or () if sample.hash]
        self._files = {str(s.hash): (dataset.path(s).absolute(), s.label) for s in samples if dataset}
        self._packs: dict[str, Pack] = {}
        self.hashes = sorted(self._files)
        self.hash = digest((found, self._files[found][1]) for found in self.hashes)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_packs": {}}

    def pack(self, found: str | None, image: Pixels | None = None) -> Pack:
        """That of the catalogue's file with a hash; or where there is none, that of an `image`."""
        if found not in self._files and image is not None:
            found = content_hash(image.tobytes()) + str(image.shape)
        if (pack := self._packs.get(key := str(found))) is None:
            if key in self._files:
                path, label = self._files[key]
                pack = Pack(decode_packshot(read_unchanged(path, key), path), label)
            elif image is None:
                raise FileError("the catalogue", f"has no packshot with the hash {found}; was one changed or removed?")
            else:
                pack = Pack(image)
            while len(self._packs) > 8 and 2 * pack.pixels(_MAX_PX).nbytes * len(self._packs) > _CACHE_BYTES:
                self._packs.pop(next(iter(self._packs)))
            self._packs[key] = pack
        return pack

    def choose(self, number: int, rng: np.random.Generator) -> list[str]:
        """The hashes of some packshots, less any that cannot be read."""
        chosen = []
        for found in (
            self.hashes[random_int(rng, (0, len(self.hashes) - 1))] for _ in range(number if self.hashes else 0)
        ):
            with suppress(FileError):
                self.pack(found)
                chosen.append(found)
        return chosen


def whole_notes(files: Sequence[str]) -> list[str]:
    cause = "have neither a plain background nor transparency, so scenes use them whole"
    return (
        [f"{count(len(files), 'photo')} cannot be cut out, such as {first_few(files)}: they {cause}"] if files else []
    )


def _shape(widths: Pixels) -> Shape:
    """From the widths of an upright outline's rows: a box has straight sides, and a bottle a neck above them."""
    width = np.percentile(widths, 85)  # the widest rows may be a shadow at its foot
    straight = np.mean(widths >= 0.92 * width)
    has_neck = np.median(widths[: len(widths) // 5 + 1]) < 0.55 * width and len(widths) > 1.8 * width
    return "bottle" if has_neck and straight > 0.35 else "box" if straight > 0.55 else "loose"
