"""Tells a printed face from a person's: it is in the same place in another picture of the product."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.errors import FileError
from retailkit.imaging.images import read_image, shrink
from retailkit.imaging.outline import convex_alpha
from retailkit.labels.boxes import Corners, pixel_box
from retailkit.match.features import Features, find_features
from retailkit.match.geometry import place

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
def _picture(path: Path, _modified_ns: int) -> tuple[Pixels, Features]:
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
