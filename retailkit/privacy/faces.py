"""Decides which faces in a dataset are to be obscured: all but those that are known to be printed on a product."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.cache import Cache
from retailkit._core.opencv import cv2
from retailkit._core.parallel import parallel_map
from retailkit._core.paths import name_key
from retailkit._core.types import Pixels, Progress
from retailkit.data.dataset import Dataset, as_catalogue, open_input
from retailkit.data.sample import Sample
from retailkit.detect.faces import FaceDetector, YuNet
from retailkit.errors import FileError, count, first_few
from retailkit.imaging.images import read_image, shrink
from retailkit.imaging.outline import convex_alpha
from retailkit.imaging.sheets import evenly_spaced
from retailkit.labels.boxes import Box, Corners, pixel_box
from retailkit.match.features import Keypoints, find_features, place

_CACHE = "faces1"
_MAX_COMPARED = 12  # pictures of its product with which an image is compared
_MIN_INSIDE = 0.85  # of a face's box, which often passes a little over the edge of the pack that it is printed on
_PEOPLE = re.compile(r"person|people|human|face|head|man|woman|child|customer|shopper|staff|cashier", re.IGNORECASE)


class Picture(NamedTuple):
    """An image that is to be handed on. Its `sample` has a hash. `boxes` are its labels, in a detection set."""

    path: Path
    sample: Sample
    boxes: Sequence[Box] = ()


@dataclass
class Faces:
    """The faces to obscure by each image's hash, and the files in which any are obscured or kept as print."""

    to_obscure: dict[str, list[Corners]] = field(default_factory=dict)
    obscured_in: list[str] = field(default_factory=list)
    printed_in: list[str] = field(default_factory=list)

    def of(self, sample: Sample) -> list[Corners]:
        return self.to_obscure.get(str(sample.hash), [])

    def notes(self) -> Iterator[str]:
        if self.obscured_in:
            yield f"faces are obscured in {count(len(self.obscured_in), 'image')}: {first_few(self.obscured_in)}"
        if self.printed_in:
            images = count(len(self.printed_in), "image")
            yield f"faces that are printed on the product are kept in {images}: {first_few(self.printed_in)}"


def find_faces(
    root: Path,
    pictures: Sequence[Picture],
    packshot_folders: Sequence[Path],
    detector: FaceDetector,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Faces:
    """A face counts as printed where a photo and its product's packshot both show it, inside a labelled box, within a
    plain backdrop, and on the product in a synthetic image of a packshot whose faces are all printed.

    What the detector finds is cached under `root`.
    """
    detect = partial(_detect, detector, Cache(_CACHE, root), workers, progress)
    found = detect(pictures)
    with_faces = [picture for picture in pictures if found[picture.sample.hash]]
    if not with_faces:
        return Faces()
    catalogues = [as_catalogue(open_input(folder, required=False)) for folder in packshot_folders if folder.is_dir()]
    packshots = {each.sample.hash: each for catalogue in catalogues for each in _pictures_of(catalogue)}
    used = {each.sample.origin_hash if each.sample.is_synthetic else each.sample.hash for each in with_faces}
    used_packshots = [each for each in packshots.values() if each.sample.hash in used]
    found |= detect(used_packshots)

    photos = [each for each in pictures if not each.sample.is_synthetic and each.sample.hash not in packshots]
    packshots_of, photos_of = _by_product(list(packshots.values())), _by_product(photos)
    tasks = [_Task.of(each, found, packshots_of) for each in photos if found[each.sample.hash]]
    tasks += [_Task.of(each, found, photos_of) for each in used_packshots]
    results = parallel_map(_not_printed, tasks, workers=workers, progress=progress)
    people = {task.hash: faces for task, faces in zip(tasks, results, strict=True)}

    faces = Faces()
    for sample in (picture.sample for picture in with_faces):
        left = people.get(sample.hash, found[sample.hash])
        if sample.is_synthetic and people.get(sample.origin_hash) == []:
            left = _outside(left, _product_boxes(sample))
        if left:
            faces.to_obscure[str(sample.hash)] = left
            faces.obscured_in.append(sample.file)
        if len(left) < len(found[sample.hash]):
            faces.printed_in.append(sample.file)
    return faces


def _detect(
    detector: FaceDetector, cache: Cache, workers: int | None, progress: Progress | None, pictures: Sequence[Picture]
) -> dict[str | None, list[Corners]]:
    """By each image's hash. The open detector uses every core by itself."""
    paths = {picture.sample.hash: picture.path for picture in pictures}
    hashes = list(paths)

    def compute(missing: list[int]) -> Iterator[bytes | None]:
        processes = workers if isinstance(detector, YuNet) else 1
        waiting = [paths[hashes[index]] for index in missing]
        return parallel_map(partial(_faces_in, detector), waiting, workers=processes, progress=progress)

    keys = [f"{detector.identity} {each}".encode() for each in hashes]
    return {hashes[index]: list(map(tuple, json.loads(value or b"[]"))) for index, value in cache.map(keys, compute)}


def _faces_in(detector: FaceDetector, path: Path) -> bytes | None:
    try:
        image = read_image(path)
    except FileError:  # it is reported when it is to be written
        return None
    corners = detector.look(image).faces[:, :4].clip(0, image.shape[1::-1] * 2).round()
    return json.dumps(corners[(corners[:, 2:] > corners[:, :2]).all(axis=1)].tolist()).encode()


def _pictures_of(catalogue: Dataset) -> Iterator[Picture]:
    return (Picture(catalogue.path(sample).absolute(), sample) for sample in catalogue if sample.hash)


def _by_product(pictures: Sequence[Picture]) -> dict[str, list[Picture]]:
    products = defaultdict[str, list[Picture]](list)
    for picture in pictures:
        products[name_key(picture.sample.label or "")].append(picture)
    return products


class _Task(NamedTuple):
    """`others` are the pictures of the product that can confirm a face as printed."""

    hash: str | None
    path: Path
    faces: list[Corners]
    others: list[Path]

    @classmethod
    def of(
        cls, picture: Picture, found: dict[str | None, list[Corners]], by_product: dict[str, list[Picture]]
    ) -> "_Task":
        sample = picture.sample
        products = [box.corners for box in picture.boxes if not _PEOPLE.fullmatch(box.label)]
        # A photo that shows a face is likelier to show the side on which it is printed.
        alike = [each for each in by_product[name_key(sample.label or "")] if found.get(each.sample.hash, True)]
        # In one take, a person who stands still is in the same place too.
        others = [each.path for each in alike if sample.take is None or each.sample.take != sample.take]
        faces = _outside(found[sample.hash], products)
        return cls(sample.hash, picture.path, faces, list(evenly_spaced(others, _MAX_COMPARED)))


def _not_printed(task: _Task) -> list[Corners]:
    with suppress(FileError):
        if not task.faces or is_product_alone(task.path):
            return []
        if task.others:
            return unmatched_faces(task.path, task.faces, task.others)
    return task.faces


def _product_boxes(synthetic: Sample) -> list[Corners]:
    """A scene lists its further products too."""
    further = [tuple(product["box"]) for product in synthetic.fields.get("products") or ()]
    return [box for box in (synthetic.box, *further) if box]


def _outside(faces: Sequence[Corners], boxes: Sequence[Corners]) -> list[Corners]:
    return [face for face in faces if not any(_fraction_inside(face, box) >= _MIN_INSIDE for box in boxes)]


def _fraction_inside(face: Corners, box: Corners) -> float:
    left, top, right, bottom = face
    width = min(right, box[2]) - max(left, box[0])
    height = min(bottom, box[3]) - max(top, box[1])
    return max(width, 0) * max(height, 0) / ((right - left) * (bottom - top))


_SIDE_PX = 640  # images are compared at this size at most
_FEATURES = 1000
_MIN_INLIERS = 8  # chance placements have fewer
_PATCH_PX = 24  # a face is compared this small, so that blur and sharpness matter little
_SLACK = 0.3  # of a face's size; the placement is affine, and so a little off in a slanted view
_MIN_CORRELATION = 0.6


def unmatched_faces(path: Path, faces: Sequence[Corners], others: Sequence[Path]) -> list[Corners]:
    """Those of an image's `faces` that none of the `others` shows when it is laid over the image."""
    whole = read_image(path)
    image = shrink(whole, _SIDE_PX)
    scale = len(image) / len(whole)
    boxes = {face: pixel_box(tuple(np.multiply(face, scale)), image.shape[1::-1]) for face in faces}
    # One person in two photos must not line them up, so only what is around the faces counts.
    around = np.full(image.shape[:2], 255, np.uint8)
    for left, top, right, bottom in boxes.values():
        around[top:bottom, left:right] = 0
    features = find_features(image, (1, 1), _FEATURES, around)
    for other in others:
        with suppress(FileError):  # a picture that cannot be read confirms nothing
            picture, its_features = _picture(other, other.stat().st_mtime_ns)
            placement = place(its_features, features, max(picture.shape[:2]))
            if placement and placement.inliers >= _MIN_INLIERS:
                laid_over = cv2.warpAffine(picture, placement.homography[:2], image.shape[1::-1])
                boxes = {face: box for face, box in boxes.items() if not _shows(laid_over, image, box)}
        if not boxes:
            break
    return list(boxes)


def is_product_alone(path: Path) -> bool:
    """Whether a plain backdrop goes all round what the picture shows. A person would reach its edge."""
    alpha = convex_alpha(shrink(read_image(path), _SIDE_PX))
    return alpha is not None and not (alpha[[0, -1]].any() or alpha[:, [0, -1]].any())


@lru_cache(64)
def _picture(path: Path, _modified_ns: int) -> tuple[Pixels, Keypoints]:
    picture = shrink(read_image(path), _SIDE_PX)
    return picture, find_features(picture, (1, 1), _FEATURES)


def _shows(laid_over: Pixels, image: Pixels, box: tuple[int, int, int, int]) -> bool:
    left, top, right, bottom = box
    wide_left, wide_top, wide_right, wide_bottom = pixel_box(box, image.shape[1::-1], _SLACK)
    scale = _PATCH_PX / max(right - left, bottom - top, 1)

    def small(part: Pixels) -> Pixels:
        size = [max(1, round(side * scale)) for side in part.shape[1::-1]]
        return cv2.resize(cv2.cvtColor(part, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)

    face, nearby = small(image[top:bottom, left:right]), small(laid_over[wide_top:wide_bottom, wide_left:wide_right])
    return bool(cv2.matchTemplate(nearby, face, cv2.TM_CCOEFF_NORMED).max() >= _MIN_CORRELATION)
