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
from retailkit._core.types import Image, Progress
from retailkit.data.dataset import DatasetLike
from retailkit.data.opening import as_catalogue, open_input, path_of
from retailkit.data.sample import Sample
from retailkit.detect.faces import FaceDetector, YuNet
from retailkit.errors import FileError, count, first_few
from retailkit.imaging.images import read_image, shrink
from retailkit.imaging.outline import convex_alpha
from retailkit.imaging.sheets import evenly_spaced
from retailkit.labels.boxes import Box, Corners, pixel_box
from retailkit.measure.features import Keypoints, find_features, place

_CACHE = "faces1"
_MAX_COMPARED = 12  # pictures of its product with which an image is compared
_MIN_INSIDE = 0.85  # of a face's box, which often passes a little over the edge of the pack that it is printed on
_PEOPLE = re.compile(r"person|people|human|face|head|man|woman|child|customer|shopper|staff|cashier", re.IGNORECASE)
_SIDE_PX = 640  # images are compared at this size at most
_KEYPOINTS = 1000  # enough to place a pack that fills a small part of a photo
_MIN_INLIERS = 8  # chance placements have fewer
_PATCH_PX = 24  # a face is compared this small, so that blur and sharpness matter little
_SLACK = 0.3  # of a face's size; the placement is affine, and so a little off in a slanted view
_MIN_CORRELATION = 0.6  # between two views of one printed face


class ImageFile(NamedTuple):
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
    pictures: Sequence[ImageFile],
    catalogues: Sequence[DatasetLike],
    detector: FaceDetector,
    workers: int | None,
    progress: Progress | None,
) -> Faces:
    """A face counts as printed where a photo and its product's packshot both show it, inside a labelled box, within a
    plain backdrop, and on the product in a synthetic image of a packshot whose faces are all printed.

    What the detector finds is cached under `root`.
    """
    detect = partial(_detect, detector, Cache(_CACHE, root), workers, progress)
    found = detect(pictures)
    with_faces = [picture.sample for picture in pictures if found[picture.sample.hash]]
    if not with_faces:
        return Faces()
    opened = [as_catalogue(open_input(each, required=False)) for each in catalogues if path_of(each).exists()]
    packshots = {sample.hash: ImageFile(each.path(sample), sample) for each in opened for sample in each if sample.hash}
    used = {sample.origin_hash if sample.is_synthetic else sample.hash for sample in with_faces}
    used_packshots = [each for each in packshots.values() if each.sample.hash in used]
    found |= detect(used_packshots)

    photos = [each for each in pictures if not each.sample.is_synthetic and each.sample.hash not in packshots]
    tasks = _comparisons([each for each in photos if found[each.sample.hash]], list(packshots.values()), found)
    tasks |= _comparisons(used_packshots, photos, found)
    results = parallel_map(_not_printed, list(tasks.values()), workers=workers, progress=progress)
    people = dict(zip(tasks, results, strict=True))

    faces = Faces()
    for sample in with_faces:
        left = people.get(sample.hash, found[sample.hash])
        if sample.is_synthetic and people.get(sample.origin_hash) == []:
            further = [tuple(product["box"]) for product in sample.fields.get("products") or ()]  # of a scene
            left = _outside(left, [box for box in (sample.box, *further) if box])
        if left:
            faces.to_obscure[str(sample.hash)] = left
            faces.obscured_in.append(sample.file)
        if len(left) < len(found[sample.hash]):
            faces.printed_in.append(sample.file)
    return faces


def _detect(
    detector: FaceDetector, cache: Cache, workers: int | None, progress: Progress | None, pictures: Sequence[ImageFile]
) -> dict[str | None, list[Corners]]:
    """By each image's hash. The open detector uses every core by itself."""
    paths = {picture.sample.hash: picture.path.absolute() for picture in pictures}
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


class _Comparison(NamedTuple):
    """`others` are the pictures of the product that can confirm a face as printed."""

    path: Path
    faces: list[Corners]
    others: list[Path]


def _comparisons(
    pictures: Sequence[ImageFile], references: Sequence[ImageFile], found: dict[str | None, list[Corners]]
) -> dict[str | None, _Comparison]:
    """By each picture's hash."""
    by_product = defaultdict[str, list[ImageFile]](list)
    for each in references:
        if found.get(each.sample.hash, True):  # a photo with a face is likelier to show the side that has it
            by_product[name_key(each.sample.label or "")].append(each)
    comparisons = {}
    for path, sample, boxes in pictures:
        faces = _outside(found[sample.hash], [box.corners for box in boxes if not _PEOPLE.fullmatch(box.label)])
        alike = by_product[name_key(sample.label or "")]
        # In one take, a person who stands still is in the same place too.
        others = [each.path.absolute() for each in alike if sample.take is None or each.sample.take != sample.take]
        comparisons[sample.hash] = _Comparison(path.absolute(), faces, evenly_spaced(others, _MAX_COMPARED))
    return comparisons


def _outside(faces: Sequence[Corners], boxes: Sequence[Corners]) -> list[Corners]:
    return [face for face in faces if not any(_fraction_inside(face, box) >= _MIN_INSIDE for box in boxes)]


def _fraction_inside(face: Corners, box: Corners) -> float:
    left, top, right, bottom = face
    width = min(right, box[2]) - max(left, box[0])
    height = min(bottom, box[3]) - max(top, box[1])
    return max(width, 0) * max(height, 0) / ((right - left) * (bottom - top))


def _not_printed(task: _Comparison) -> list[Corners]:
    """Those of an image's faces that none of the other pictures shows when it is laid over the image."""
    if not task.faces:
        return []
    try:
        whole = read_image(task.path)
    except FileError:
        return task.faces
    image = shrink(whole, _SIDE_PX)
    alpha = convex_alpha(image)
    if alpha is not None and not (alpha[[0, -1]].any() or alpha[:, [0, -1]].any()):
        return []  # a plain backdrop goes all round the product, and a person would reach the edge
    if not task.others:
        return task.faces
    scale = len(image) / len(whole)
    boxes = {face: pixel_box(tuple(np.multiply(face, scale)), image.shape[1::-1]) for face in task.faces}
    # One person in two photos must not line them up, so only what is around the faces counts.
    around = np.full(image.shape[:2], 255, np.uint8)
    for left, top, right, bottom in boxes.values():
        around[top:bottom, left:right] = 0
    features = find_features(image, (1, 1), _KEYPOINTS, around)
    for other in task.others:
        with suppress(FileError):  # a picture that cannot be read confirms nothing
            picture, its_features = _picture(other, other.stat().st_mtime_ns)
            placement = place(its_features, features, max(picture.shape[:2]))
            if placement and placement.inliers >= _MIN_INLIERS:
                laid_over = cv2.warpAffine(picture, placement.homography[:2], image.shape[1::-1])
                boxes = {face: box for face, box in boxes.items() if not _shows(laid_over, image, box)}
        if not boxes:
            break
    return list(boxes)


@lru_cache(64)
def _picture(path: Path, _modified_ns: int) -> tuple[Image, Keypoints]:
    picture = shrink(read_image(path), _SIDE_PX)
    return picture, find_features(picture, (1, 1), _KEYPOINTS)


def _shows(laid_over: Image, image: Image, box: tuple[int, int, int, int]) -> bool:
    left, top, right, bottom = box
    wide_left, wide_top, wide_right, wide_bottom = pixel_box(box, image.shape[1::-1], _SLACK)
    scale = _PATCH_PX / max(right - left, bottom - top, 1)

    def small(part: Image) -> Image:
        size = [max(1, round(side * scale)) for side in part.shape[1::-1]]
        return cv2.resize(cv2.cvtColor(part, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)

    face, nearby = small(image[top:bottom, left:right]), small(laid_over[wide_top:wide_bottom, wide_left:wide_right])
    return bool(cv2.matchTemplate(nearby, face, cv2.TM_CCOEFF_NORMED).max() >= _MIN_CORRELATION)
