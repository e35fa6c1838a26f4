"""Prints the calibration of `retailkit.measure.blur`: a least-squares fit to blur of known length.

The pictures are the store photos of the first ten cartons, which are set aside for tuning, and drawn packs.
Run: python -m tools.fit_blur ../shared/data/cartons/store
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from retailkit.data import Dataset
from retailkit.demo.footage import Footage
from retailkit.demo.products import draw_front, photograph
from retailkit.imaging.images import Pixels
from retailkit.imaging.opencv import cv2
from retailkit.measure.blur import OFFSET_PX, REFERENCE_PX, blur_terms
from retailkit.synth.steps.blur import motion_blur


def plain_pack(rng: np.random.Generator) -> Pixels:
    """A pale, unevenly lit pack with little or no print."""
    image = np.full((REFERENCE_PX, REFERENCE_PX, 3), rng.integers(60, 200), np.uint8)
    corners = cv2.boxPoints(((174, 174), tuple(rng.uniform(150, 310, 2)), rng.uniform(0, 90) * rng.integers(2)))
    cv2.fillConvexPoly(image, corners.astype(np.int32), (240, 240, 240))
    cv2.putText(image, "milk"[: max(0, int(rng.integers(-3, 5)))], (130, 180), 0, 1, [rng.uniform(0, 220)] * 3, 2)
    light = cv2.resize(rng.uniform(0.85, 1.05, (3, 3)), image.shape[:2], interpolation=cv2.INTER_CUBIC)
    lit = cv2.GaussianBlur(image * light[..., None], (0, 0), rng.uniform(0.1, 0.9)).clip(0, 255).astype(np.uint8)
    left = max(0, round(corners[:, 0].min() - 25)) * rng.integers(2)
    return lit[:, left : REFERENCE_PX - left]


def shaken(photo: Pixels, rng: np.random.Generator) -> tuple[Pixels, float]:
    """Blurred all over or in the middle only, at some size, with noise and JPEG loss."""
    length = (
        0 if rng.random() < 0.25 else round(np.exp(rng.uniform(np.log(3), np.log(130 if rng.random() < 0.3 else 60))))
    )
    length = round(length * min(1, max(photo.shape[:2]) / REFERENCE_PX))
    gamma, angle, bend = rng.choice([1, 2.2]), rng.uniform(0, 180), rng.uniform(-150, 150) * (rng.random() < 0.6)
    light = (photo / np.float32(255)) ** np.float32(gamma)
    moving = np.ones_like(light)
    if rng.random() < 0.3:
        down, across = (rng.uniform(0.08, 0.2, 2) * photo.shape[:2]).astype(int)
        moving[:down] = moving[-down:] = moving[:, :across] = moving[:, -across:] = 0
    if length:
        light = (
            motion_blur(light * moving, length, angle, bend) + (1 - motion_blur(moving, length, angle, bend)) * light
        )
    scale = 1 if rng.random() < 0.6 or len(photo) < 150 else 0.15 ** rng.random()
    image = cv2.resize(
        255 * light.clip(0) ** np.float32(1 / gamma), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )
    noisy = (image + rng.standard_normal(image.shape, np.float32) * rng.choice([0, 1, 2, 3, 5, 10, 15])).clip(0, 255)
    data = cv2.imencode(".jpg", noisy.astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 96))])[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR)), length * (length > 1) * REFERENCE_PX / max(photo.shape[:2])


def examples(store: Path) -> Iterator[tuple[Pixels, float]]:
    dataset, rng = Dataset.open(store), np.random.default_rng(0)
    photos = [dataset.read(sample) for sample in dataset if sample.label in dataset.classes[:10]]
    yield from (shaken(photos[number % len(photos)], rng) for number in range(1500))
    yield from (shaken(plain_pack(rng), rng) for _ in range(500))
    yield from (shaken(photograph(draw_front(number % 6), rng), rng) for number in range(200))
    for number in range(200):  # parts of packs, as a loose detector gives them
        top, left = rng.integers(0, 90, 2)
        yield shaken(photograph(draw_front(number % 6), rng)[top : top + 110, left : left + 110], rng)
    for take in range(100, 130):
        footage = Footage(take % 6, take, take % 3, (1280, 720) if take % 2 else (800, 450), 3)
        for image, box, blur_px in map(footage.shot, [*rng.uniform(0.9, 3, 10), rng.uniform(0.24, 0.3)]):
            if box is None:
                continue
            left, top, right, bottom = np.add(box, (-15, -15, 15, 15)).astype(int)
            yield image[top:bottom, left:right], blur_px * REFERENCE_PX / max(right - left, bottom - top)


def fit(terms: Pixels, lengths: Pixels, sides_px: Pixels) -> Pixels:
    """Tiny images say little about their blur, and the exact length of a very long one is of no use: both count
    less."""
    weights = np.minimum(sides_px / 200, 1) ** 2 * np.where(lengths > 60, 0.4, 1)
    weighted = terms.T * weights
    return np.linalg.solve(
        weighted @ terms + 0.5 * np.eye(terms.shape[1]), weighted @ np.log(lengths.clip(0, 60) + OFFSET_PX)
    )


def main() -> None:
    measured = ((blur_terms(image), length, max(image.shape[:2])) for image, length in examples(Path(sys.argv[1])))
    rows = [row for row in measured if row[0] is not None]
    print(fit(*map(np.array, zip(*rows, strict=True))).round(3).tolist())


if __name__ == "__main__":
    main()
