"""What a synthetic image's name and randomness depend on: its own source, and no other."""

import hashlib
import re
import unicodedata
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from retailkit._core.paths import class_folder, name_key
from retailkit.data.sample import Sample
from retailkit.imaging.images import IMAGE_SUFFIXES

_NO_SUFFIX = ".img"
_COPY = re.compile(r"~\d+$")


def output_stem(sample: Sample, format: str) -> str:
    """`cola/a.jpg` keeps its name as a JPEG, and `cola/a.png` becomes `cola/a.png.jpg`, whether or not both exist.

    In a folder of datasets the class moves to the front: `easy/cola/a.jpg` becomes `cola/easy/a.jpg`.
    """
    *folders, name = sample.file.split("/")
    stem = name.removesuffix(f".{format}")
    if not name.lower().endswith(IMAGE_SUFFIXES):
        name += _NO_SUFFIX
    elif not stem.lower().endswith((*IMAGE_SUFFIXES, _NO_SUFFIX)) and not _COPY.search(stem):
        name = stem
    if sample.label is None:  # any folder would be taken for a class
        return "__".join([*folders, name])
    if folders == [sample.label]:
        return f"{sample.label}/{name}"
    own = next((folder for folder in folders if name_key(folder) == name_key(sample.label or "")), None)
    if own is not None:
        folders.remove(own)
    return "/".join([class_folder(sample.label), *folders, name])


def output_file(stem: str, copy: int, format: str) -> str:
    return f"{stem}.{format}" if copy == 0 else f"{stem}~{copy}.{format}"


def image_rng(seed: int, file: str, recipe_identity: str, copy: int) -> np.random.Generator:
    text = f"{seed}\0{unicodedata.normalize('NFC', file)}\0{recipe_identity}\0{copy}"
    return np.random.Generator(np.random.PCG64(_TextSeed(text)))  # type: ignore[arg-type]


class _TextSeed(ISeedSequence):
    """A generator's state, hashed straight from text; NumPy's own seeding would take a fiftieth of an image's time."""

    def __init__(self, text: str) -> None:
        self._hash = hashlib.shake_128(text.encode("utf-8", "surrogatepass"))

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.frombuffer(self._hash.digest(n_words * np.dtype(dtype).itemsize), dtype)
