"""Scenes of a catalogue as labelled images, from which a detector or a classifier learns."""

import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.parallel import parallel_map
from retailkit._core.types import Progress
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import decode_packshot, encode_image
from retailkit.labels.boxes import Box, LabelledImage, LabelSet
from retailkit.labels.convert import MIN_VISIBLE
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.scenes.packs import Packshots
from retailkit.synth.transform import make

COUNTER_EVERY = 6
"""Of the scenes of whole frames, one in so many shows a counter, and the others show shelves."""


def write_scenes(
    catalogue: Dataset,
    recipes: Sequence[Mapping[str, Any]],
    number: int,
    folder: Path,
    seed: int,
    backgrounds: Sequence[Path] = (),
    progress: Progress | None = None,
) -> LabelSet:
    """Fill a scratch folder anew. The recipes and the packshots take turns, and each box has its product's name."""
    shutil.rmtree(folder, ignore_errors=True)
    photos = folder / "backgrounds"
    photos.mkdir(parents=True)
    for at, photo in enumerate(backgrounds):
        shutil.copyfile(photo, photos / f"{at}{photo.suffix}")
    packshots = Packshots(catalogue)
    makers = [Synthesiser(recipe, None, photos if backgrounds else None, catalogue=packshots) for recipe in recipes]
    order = np.resize(np.random.default_rng(seed).permutation(len(catalogue)), number).tolist()
    own = [(catalogue.path(sample).absolute(), sample.hash, str(sample.label)) for sample in catalogue]
    tasks = [(at, *own[index]) for at, index in enumerate(order)]
    made = list(parallel_map(partial(_write_scene, makers, folder.absolute(), seed), tasks, progress=progress))
    images = tuple(each for each in made if isinstance(each, LabelledImage))
    problems = tuple(dict.fromkeys(each for each in made if isinstance(each, Problem)))
    return LabelSet(folder, images, catalogue.classes, problems=problems)


def _write_scene(
    makers: Sequence[Synthesiser], folder: Path, seed: int, task: tuple[int, Path, str | None, str]
) -> LabelledImage | Problem:
    number, path, packshot_hash, label = task
    maker = makers[number % len(makers)]
    try:
        picture = Picture(decode_packshot(read_bytes(path), path), maker.assets, packshot_hash)
    except FileError as error:
        return error.problem(str(path))
    make(maker, picture, np.random.default_rng((seed, number)))
    file = f"{number}.jpg"
    (folder / file).write_bytes(encode_image(picture.image))
    visible = [product for product in picture.products if product.visible >= MIN_VISIBLE]
    boxes = tuple(Box(product.label or label, tuple(product.box.tolist())) for product in visible)
    return LabelledImage(file, picture.size_wh, boxes, label_file=file)
