"""Fits a recipe to what the cameras see: their blur, noise, size and colour, measured on unlabelled crops."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from retailkit._core.hashing import content_hash
from retailkit._core.paths import free_name
from retailkit._core.types import Array, Image, StrPath
from retailkit._core.writing import write_atomic
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.opening import open_input, open_part
from retailkit.data.results import Result
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import shrink
from retailkit.imaging.sheets import Tile, contact_sheet, evenly_spaced, save_sheet
from retailkit.measure.blur import REFERENCE_PX, blur_direction_deg, estimate_noise, relative_blur
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.recipe import Recipe, load_recipe
from retailkit.synth.transform import Synthesiser

NAME = "fitted"
_TARGET_IMAGES = 400  # enough for the quantiles of blur
_SOURCE_IMAGES = 150  # of these, only medians and spreads are needed
_LARGEST_PX = 1024  # a larger image is measured at this size
_BLUR_RANGES = 6  # enough to follow a skewed distribution
_CLEAR_DIRECTION_PX = 8  # a shorter blur has no direction that can be measured
_SOME_HANDS = {"count": (0, 1), "size_rate": (0.5, 0.9)}
_MARK = "# Written by `retailkit synth --fit`, which replaces it only while it is unchanged: "


@dataclass(frozen=True)
class FitResult(Result):
    """`recipe` is the file written, and `settings` what it says. `images` of the target were measured."""

    recipe: Path
    settings: dict[str, Any]
    sheet: Path
    images: int


def fit_recipe(
    source: DatasetLike,
    target: DatasetLike,
    out: StrPath,
    *,
    level: StrPath | None = None,
    hands: DatasetLike | HandBank | None = None,
) -> FitResult:
    """Write a recipe that gives the source the blur, noise, size and colour of the target.

    Args:
        source: The clean photos.
        target: Unlabelled crops. Of a whole split, `train` is used.
        out: The folder that gets `fitted.toml`.
        level: Hands cannot be measured, so they are this level's. The default is one small hand in half the images.
        hands: RGBA cut-outs, as a folder, a dataset or a `HandBank`. The default is the built-in hands.

    Returns:
        The recipe's file and settings, and a sheet of synthetic images beside real ones.

    Raises:
        RetailkitError: Either folder has no image that can be read.
    """
    problems: list[Problem] = []
    ours = _sample(open_input(source), _SOURCE_IMAGES, problems)
    theirs = _sample(open_part(target, "train"), _TARGET_IMAGES, problems)
    settings: dict[str, Any] = {"hands": load_recipe(level).hands.model_dump() if level else _SOME_HANDS}

    def synthetic() -> list[Image]:
        synthesiser = Synthesiser(Recipe.model_validate({"name": NAME, **settings}), hands)
        return [synthesiser(image, number) for number, image in enumerate(ours)]

    settings["blur"] = _fit_blur(ours, theirs)
    settings |= _fit_size(ours, theirs)
    # Blur takes contrast and noise away, so those are compared after it.
    blurred = synthetic()
    settings["colour"] = _fit_colour(blurred, theirs)
    own_noise = float(np.median([estimate_noise(image) for image in blurred]))
    noise = np.quantile([estimate_noise(image) for image in theirs], [0.1, 0.9])
    settings["noise"] = {"sigma": _quadrature_difference(noise, own_noise).clip(0, 100).round(1).tolist()}

    sheet = save_sheet(_side_by_side(synthetic(), theirs), Path(out), f"{NAME}-beside-real")
    return FitResult(_save(settings, Path(out)), settings, sheet, len(theirs), problems=tuple(problems))


def _sample(dataset: Dataset, count: int, problems: list[Problem]) -> list[Image]:
    """Chosen by content, so that names play no part."""
    images = []
    for sample in sorted(dataset, key=lambda sample: sample.hash or ""):
        try:
            images.append(shrink(dataset.read(sample), _LARGEST_PX))
        except FileError as error:
            problems.append(error.problem(error.file))
        if len(images) == count:
            break
    if not images:
        cause = f"for example, {problems[-1]}" if dataset else "of a split, only `train` is used"
        raise FileError(dataset.root, f"holds no image that can be read; {cause}")
    return images


def _side_by_side(ours: Sequence[Image], theirs: Sequence[Image]) -> Image:
    """A sheet of pairs, from the sharpest to the most blurred."""
    by_blur = (sorted(images, key=lambda image: relative_blur(image) or 0) for images in (ours, theirs))
    pairs = zip(*(evenly_spaced(images, 18) for images in by_blur), strict=False)
    tiles = [tile for made, real in pairs for tile in (Tile(made, "synthetic"), Tile(real, "real"))]
    return contact_sheet(tiles, 6, 200)


def _quadrature_difference(wanted: Array, there: float) -> Array:
    """What must be added to `there`, where the two add as squares."""
    return np.sqrt(np.maximum(wanted**2 - there**2, 0))


def _fit_blur(ours: Sequence[Image], theirs: Sequence[Image]) -> dict[str, Any]:
    """Equally likely ranges between the target's quantiles; and a direction, where its blur has one."""
    own, lengths = ([relative_blur(image) or 0 for image in images] for images in (ours, theirs))
    quantiles = np.quantile(lengths, np.linspace(0.01, 0.99, _BLUR_RANGES + 1))
    ends = _quadrature_difference(quantiles, float(np.median(own))) / REFERENCE_PX
    blur = {"unit": "relative", "length": [list(pair) for pair in itertools.pairwise(ends.round(3).tolist())]}
    blurred = [image for image, length in zip(theirs, lengths, strict=True) if length > _CLEAR_DIRECTION_PX]
    angles = [blur_direction_deg(image) for image in blurred]
    mean = np.exp(2j * np.radians(angles)).mean() if len(angles) >= 8 else 0j
    if abs(mean) < 0.5:
        return blur | {"direction": "any", "bend_deg": [-45, 45]}
    middle, reach = np.degrees(np.angle(mean)) / 2, math.degrees(math.sqrt(-1.5 * math.log(min(abs(mean), 1))))
    return blur | {"direction": [round(middle - reach), round(middle + reach)]}


def _fit_size(ours: Sequence[Image], theirs: Sequence[Image]) -> dict[str, Any]:
    own, sides = ([max(image.shape[:2]) for image in images] for images in (ours, theirs))
    low, high = np.quantile(sides, [0.05, 0.95]).clip(8).round().astype(int).tolist()
    return {"size": {"px": [low, high]}} if low < 0.9 * np.median(own) else {}


def _fit_colour(ours: Sequence[Image], theirs: Sequence[Image]) -> dict[str, list[float]]:
    """Factors that move each figure's middle to the target's, and widen its spread to the target's."""
    own, wanted = ([_measure_colour(shrink(image, 64)) for image in images] for images in (ours, theirs))
    ranges = {}
    for name in own[0]:
        here, there = (np.log([figures[name] for figures in measured]) for measured in (own, wanted))
        reach = math.sqrt(3) * _quadrature_difference(there.std(), float(here.std()))
        ranges[name] = np.exp(there.mean() - here.mean() + reach * np.array([-1, 1])).clip(0.2, 3).round(2).tolist()
    return ranges


def _measure_colour(image: Image) -> dict[str, float]:
    """Five figures of an image, each of which follows the colour step's factor of its name."""
    pixels = image.reshape(-1, 3).astype(np.float32) + 1
    red, green, blue = means = pixels.mean(0)
    balanced = pixels / means
    grey = balanced.mean(1)
    contrast = float(grey.std()) + 0.01
    return {
        "brightness": float(means.prod() ** (1 / 3)),
        "contrast": contrast,
        "saturation": (float((balanced - grey[:, None]).std()) + 0.003) / contrast,
        "warmth": float(red / blue),
        "tint": float(green / np.sqrt(red * blue)),
    }


def _save(settings: dict[str, Any], folder: Path) -> Path:
    body = tomli_w.dumps({"version": 1, **settings}).encode()

    def is_untouched(path: Path) -> bool:
        first, _, rest = path.read_bytes().partition(b"\n") if path.is_file() else (b"", b"", b"")
        return first == (_MARK + content_hash(rest)[:8]).encode()

    path = free_name(folder, NAME, ".toml", is_untouched)
    write_atomic(path, f"{_MARK}{content_hash(body)[:8]}\n".encode() + body)
    return path
