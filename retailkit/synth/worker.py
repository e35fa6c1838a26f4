"""Makes every wanted image of one source photo, from one decode."""

import copy
import hashlib
import itertools
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from retailkit._core.files import read_bytes
from retailkit._core.fingerprint import digest
from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.opencv import cv2
from retailkit._core.paths import class_folder, name_key
from retailkit._core.types import Pixels
from retailkit.data.sample import Sample
from retailkit.data.writer import Staged, stage
from retailkit.errors import FileError, Problem
from retailkit.imaging.images import IMAGE_SUFFIXES, ImageFormat, decode_packshot, encode_image
from retailkit.labels.boxes import Corners, pixel_box
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.picture import Picture
from retailkit.synth.recipe import Recipe, draw_identity
from retailkit.synth.scenes.backgrounds import Backgrounds
from retailkit.synth.transform import Synthesiser, make

# What is true of a source photo, and not of an image made from it.
_NOT_CARRIED = frozenset({"blur_px", "difficulty", "params", "box", "box_by", "origin_box", "visible", "products"})
_DRAWN = ("params", "box", "box_by", "visible", "products")


class Task(NamedTuple):
    """A source photo, its product's `box` if known, and its outputs' present manifest lines, by (recipe, copy)."""

    file: str
    label: str | None
    fields: dict[str, Any]
    box: Corners | None
    stem: str
    lines: dict[tuple[int, int], bytes]


class Outcome(NamedTuple):
    staged: list[tuple[int, Staged]]
    kept: int
    problem: Problem | None
    used_whole: bool = False


def settings_digest(recipe: Recipe, hands: HandBank, backgrounds: Backgrounds | None, seed: int) -> str:
    """The main part of `line_settings`. Before 0.3, a manifest line held this alone."""
    used = f"{hands.hash} {backgrounds.hash}" if backgrounds else hands.hash if recipe.uses_hands else None
    return content_hash(f"{draw_identity(recipe)} {recipe.padding.draw()} {used} {seed}".encode())[:16]


def line_settings(settings: str, catalogue: str | None = None, masks: bool = False) -> str:
    """What a manifest line holds as `settings`. An image whose digest is the same need not be made again."""
    return digest([settings, catalogue, masks])


class Worker:
    """`masks` adds the outlines of the products' visible parts to the manifest."""

    def __init__(
        self, source: str, levels: Mapping[str, Synthesiser], copies: int, seed: int, format: ImageFormat, masks: bool
    ) -> None:
        self.source, self.copies, self.seed, self.format, self.masks = source, copies, seed, format, masks
        self.folders, self.synthesisers, self.settings = list(levels), list(levels.values()), list[str]()
        # Recipes that differ only in padding share their drawing and rendering.
        self.alike: dict[str, list[int]] = {}
        for index, each in enumerate(self.synthesisers):
            self.alike.setdefault(draw_identity(each.recipe), []).append(index)
            catalogue = each.assets.packshots.hash if each.recipe.scene.uses_catalogue else None
            settings = settings_digest(each.recipe, each.hands, each.backgrounds, seed)
            self.settings.append(line_settings(settings + each.code_hash, catalogue, masks))

    def __call__(self, task: Task) -> Outcome:
        staged: list[tuple[int, Staged]] = []
        try:
            used_whole = self._make(task, staged)
        except FileError as error:
            return Outcome(staged, 0, error.problem(task.file))
        return Outcome(staged, self.copies * len(self.folders) - len(staged), None, used_whole)

    def _make(self, task: Task, staged: list[tuple[int, Staged]]) -> bool:
        """Returns whether a scene had to use the photo whole."""
        data = read_bytes(f"{self.source}/{task.file}")
        known = {key: value for key, value in task.fields.items() if key not in _NOT_CARRIED}
        known |= {"origin": task.file, "origin_hash": (source_hash := content_hash(data))}
        known |= {"origin_box": list(task.box)} if task.box else {}
        image, used_whole = None, False
        for number, (identity, indices) in itertools.product(range(self.copies), self.alike.items()):
            plain: Picture | None = None
            for index in indices:
                fields, synthesiser = (
                    known | {"copy": number, "settings": self.settings[index]},
                    self.synthesisers[index],
                )
                if self._is_current(task.lines.get((index, number)), index, task.label, fields):
                    continue
                image = decode_packshot(data, task.file) if image is None else image
                if plain is None:
                    plain = Picture(image, synthesiser.assets, source_hash, source_box=task.box)
                    params = make(synthesiser, plain, image_rng(self.seed, task.file, identity, number))
                    used_whole |= "scene" in params and synthesiser.assets.packshots.pack(source_hash, image).is_whole
                picture = copy.copy(plain)
                if padding := synthesiser.recipe.padding.draw():
                    synthesiser.recipe.padding.render(picture, padding)
                fields |= {"params": params | {"padding": padding}, **self._products(picture, task.label)}
                file, encoded = output_file(task.stem, number, self.format), encode_image(picture.image, self.format)
                staged.append((index, stage(self.folders[index], file, task.label, encoded, fields)))
        return used_whole

    def _products(self, picture: Picture, label: str | None) -> dict[str, Any]:
        """The `box` and `visible` of the photo's own product; and all `products`, where there are several or masks."""
        listed = [
            {
                "label": product.label or label,
                "box": list(pixel_box(tuple(product.box.tolist()), picture.size_wh)),
                "visible": round(product.visible, 3),
            }
            | ({"polygons": _polygons(product.mask, picture.size_wh)} if self.masks else {})
            for product in picture.products
        ]
        own = {key: listed[0][key] for key in ("box", "visible")} | {"box_by": picture.products[0].found_by}
        return own | ({"products": listed} if self.masks or len(listed) > 1 else {})

    def _is_current(self, line: bytes | None, index: int, label: str | None, fields: dict[str, Any]) -> bool:
        if line is not None:
            with suppress(ValueError):
                old = Sample.from_line(line)
                same = old.label == label and {k: v for k, v in old.fields.items() if k not in _DRAWN} == fields
                # Before 0.4, hands were sized to the whole of a photo, and no line said how its box was found.
                same = same and ("box_by" in old.fields or not old.fields.get("params", {}).get("hands"))
                return same and file_hash(f"{self.folders[index]}/{old.file}") == old.hash
        return False


def _polygons(mask: Pixels | None, size_wh: tuple[int, int]) -> list[list[float]]:
    """As COCO has them: each piece of the mask is a list of x, y, x, y, …"""
    solid = np.ones(size_wh[::-1], np.uint8) if mask is None else (cv2.resize(mask, size_wh) > 127).view(np.uint8)
    contours, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outlines = (cv2.approxPolyDP(contour, 0.7, True) for contour in contours if cv2.contourArea(contour) > 4)
    return [(outline.ravel() + 0.5).tolist() for outline in outlines if len(outline) > 2]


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
