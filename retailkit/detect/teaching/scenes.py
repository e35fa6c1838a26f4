"""Scenes of the packshots on the cameras' empty frames, so that a student meets products that the footage lacks."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from retailkit._core.files import read_bytes
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_packshot, encode_image
from retailkit.labels.boxes import PRODUCT, Box, LabelledImage
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.scenes.packs import Packshots
from retailkit.synth.transform import make

_RECIPE = {"extends": "detection", "scene": {"products": [1, 2], "grip": 1.0, "span": [0.15, 0.6]}}
_MIN_VISIBLE = 0.1


def write_scenes(
    catalogue: Dataset, empty_frames: Sequence[Path], number: int, folder: Path, seed: int, problems: list[Problem]
) -> Iterator[LabelledImage]:
    """Each image's `file` is its absolute path in `folder`. With no empty frames, backgrounds are generated."""
    shutil.rmtree(folder, ignore_errors=True)
    (backgrounds := folder / "backgrounds").mkdir(parents=True)
    for at, frame in enumerate(empty_frames):
        shutil.copyfile(frame, backgrounds / f"{at}{frame.suffix}")
    synthesiser = Synthesiser(_RECIPE, None, backgrounds if empty_frames else None, catalogue=Packshots(catalogue))
    rng = np.random.default_rng(seed)
    for at, index in enumerate(np.resize(rng.permutation(len(catalogue)), number).tolist()):
        path = catalogue.path(sample := catalogue.samples[index])
        try:
            picture = Picture(decode_packshot(read_bytes(path), path), synthesiser.assets, sample.hash)
        except FileError as error:
            problems += {error.problem(str(path))} - {*problems}
            continue
        make(synthesiser, picture, rng)
        (file := folder / f"{at}.jpg").write_bytes(encode_image(picture.image))
        boxes = tuple(
            Box(PRODUCT, tuple(each.box.tolist())) for each in picture.products if each.visible >= _MIN_VISIBLE
        )
        yield LabelledImage(str(file), picture.size_wh, boxes, label_file=str(file))
