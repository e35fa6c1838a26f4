"""Writes the calibration of `retailkit.measure.blur`: a least-squares fit to blur of known length.

The pictures are drawn packs, the training photos of the circuit boards, and the first half by name of the cartons,
the produce and the covers, which is set aside for tuning. Run: python -m tools.fit_blur ../shared/data
"""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Features, Image
from retailkit.data import Dataset, read_image
from retailkit.demo.footage import Footage
from retailkit.demo.products import draw_front, photograph
from retailkit.imaging.images import shrink
from retailkit.measure.blur import CALIBRATION, OFFSET_PX, REFERENCE_PX, blur_features, standardised
from retailkit.synth.steps.blur import motion_blur

_TERMS, _DEGREE, _CANDIDATES, _RIDGE = 220, 4, 2000, 3
_EXAMPLES = {
    "cartons/store": 3500,
    "cartons/catalogue": 400,
    "produce/store": 1500,
    "produce/catalogue": 900,
    "covers/photos": 600,
    "covers/catalogue": 1000,
}


def plain_pack(rng: np.random.Generator) -> Image:
    """A pack with little or no print: pale or coloured, upright or rotated, evenly lit or not."""
    image = np.full((REFERENCE_PX, REFERENCE_PX, 3), rng.integers(60, 200) if rng.integers(2) else 255, np.uint8)
    corners = cv2.boxPoints(((174, 174), tuple(rng.uniform(120, 330, 2)), rng.uniform(0, 90) * rng.integers(2)))
    colour = rng.uniform(0, 245, 3).tolist() if rng.random() < 0.6 else [235] * 3
    cv2.fillConvexPoly(image, corners.astype(np.int32), colour)
    for _ in range(rng.integers(-1, 3)):
        top, left = rng.integers(60, 220), rng.integers(20, 140)
        image[top : top + rng.integers(20, 100), left:-left] = rng.integers(0, 256, 3)
    cv2.putText(image, "milk"[: max(0, int(rng.integers(-5, 5)))], (130, 180), 0, 1, [rng.uniform(0, 220)] * 3, 2)
    if rng.random() < 0.6:
        light = cv2.resize(rng.uniform(0.85, 1.05, (3, 3)), image.shape[:2], interpolation=cv2.INTER_CUBIC)
        image = cv2.GaussianBlur(image * light[..., None], (0, 0), rng.uniform(0.1, 0.9)).clip(0, 255).astype(np.uint8)
    left = max(0, round(corners[:, 0].min() - 25)) * rng.integers(2)
    return image[:, left : REFERENCE_PX - left]


def round_goods(rng: np.random.Generator) -> Image:
    """Smooth, shaded and slightly speckled, like fruit on white: nearly all the detail is in the outline."""
    side, number, colour = int(rng.integers(150, REFERENCE_PX)), rng.choice([1, 1, 3]), rng.uniform(10, 255, 3)
    image, places = np.full((side, side, 3), 255.0), np.indices((side, side)).T / side - 0.5
    for _ in range(number):
        centre, radii = rng.uniform(-0.1, 0.1, 2) * (number - 1), rng.uniform(0.3, 0.48, 2) / number**0.5
        distance = np.linalg.norm((places - centre) / radii, axis=2, keepdims=True)
        shade = 1 - rng.uniform(0, 0.5) * distance**2
        for cells in 3, 9, side // 3:
            mottle = cv2.resize(rng.normal(size=(cells, cells)), (side, side), interpolation=cv2.INTER_CUBIC)
            shade += rng.uniform(0, 0.25 / cells**0.4) * mottle[..., None]
        alpha = ((1 - distance) * radii.mean() * side / rng.uniform(0.8, 2)).clip(0, 1)
        image += alpha * (colour * shade - image)
    return image.clip(0, 255).astype(np.uint8)


def tangled_kernel(length: int, rng: np.random.Generator) -> Array:
    """Camera shake: a sum of slow oscillations, which turns back on itself. Its farthest points are `length` apart."""
    times, cycles = np.linspace(0, 1, 200)[:, None, None], rng.uniform(0.2, 2.5, (4, 2))
    waves = rng.normal(size=(4, 2)) / cycles * np.sin(2 * np.pi * (cycles * times + rng.random((4, 2))))
    path = waves.sum(axis=1)
    path = (path - path.mean(axis=0)) * length / np.linalg.norm(path[:, None] - path, axis=2).max()
    edges = np.arange(-length - 0.5, length + 1)
    return (np.histogram2d(path[:, 0], path[:, 1], (edges, edges))[0] / len(path)).astype(np.float32)


def shaken(photo: Image, rng: np.random.Generator) -> tuple[Image, float]:
    """Blurred all over or in the middle only, at some size, mostly with noise and JPEG loss."""
    longest = 130 if rng.random() < 0.3 else 60
    length = 0 if rng.random() < 0.28 else np.exp(rng.uniform(np.log(3), np.log(longest)))
    length = rng.uniform(8, 56) if length and rng.random() < 0.3 else length
    length = round(length * min(1, max(photo.shape[:2]) / REFERENCE_PX))
    gamma, angle, bend = rng.choice([1, 2.2]), rng.uniform(0, 180), rng.uniform(-150, 150) * (rng.random() < 0.6)
    light = (photo / np.float32(255)) ** np.float32(gamma)
    if length:
        smear = partial(motion_blur, length_px=length, angle_deg=angle, bend_deg=bend)
        if rng.random() < 0.5:
            smear = partial(cv2.filter2D, ddepth=-1, kernel=tangled_kernel(length, rng))
        if rng.random() < 0.25:
            moving = np.zeros_like(light)
            down, across = (rng.uniform(0.08, 0.2, 2) * photo.shape[:2]).astype(int)
            moving[down:-down, across:-across] = 1
            light = smear(light * moving) + (1 - smear(moving)) * light
        else:
            light = smear(light)
    scale = 1 if rng.random() < 0.7 or len(photo) < 150 else 0.15 ** rng.random()
    image = cv2.resize(
        255 * light.clip(0) ** np.float32(1 / gamma), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA
    )
    sigma = rng.choice([0, 0, 1, 2, 3, 5, 10, 15])
    image = (image + rng.standard_normal(image.shape, np.float32) * sigma).round().clip(0, 255).astype(np.uint8)
    if rng.random() < 0.8:
        data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 96))])[1]
        image = np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))
    return image, length * (length > 1) * REFERENCE_PX / max(photo.shape[:2])


def pictures(data: Path, rng: np.random.Generator) -> Iterator[Image]:
    for folder, number in _EXAMPLES.items():
        dataset = Dataset.open(data / folder)
        first_half = dataset.classes[: len(dataset.classes) // 2]
        photos = [shrink(dataset.read(sample), REFERENCE_PX) for sample in dataset if sample.label in first_half]
        yield from (np.rot90(photos[index % len(photos)], int(rng.integers(4))).copy() for index in range(number))
    yield from 4 * [shrink(read_image(path), REFERENCE_PX) for path in sorted(data.glob("labelimg/boards/train/*.jpg"))]
    yield from (plain_pack(rng) for _ in range(1200))
    yield from (round_goods(rng) for _ in range(900))
    yield from (photograph(draw_front(number % 6), rng) for number in range(400))
    for number in range(400):  # parts of packs, as a loose detector gives them
        top, left = rng.integers(0, 90, 2)
        yield photograph(draw_front(number % 6), rng)[top : top + 110, left : left + 110]


def examples(data: Path) -> Iterator[tuple[Features, float]]:
    rng = np.random.default_rng(0)
    yield from (shaken(picture, rng) for picture in pictures(data, rng))
    yield from ((round_goods(rng), 0) for _ in range(300))
    for side in rng.integers(120, 900, 500).tolist():  # drawings and renders, with no noise at all
        yield cv2.resize(plain_pack(rng), (side, side), interpolation=cv2.INTER_NEAREST), 0
    for take in range(100, 160):
        footage = Footage(take % 6, take, take % 3, (1280, 720) if take % 2 else (800, 450), 3)
        for image, box, blur_px in map(footage.shot, [*rng.uniform(0.9, 3, 10), rng.uniform(0.24, 0.3)]):
            if box is None:
                continue
            left, top, right, bottom = np.add(box, (-15, -15, 15, 15)).astype(int)
            yield image[top:bottom, left:right], blur_px * REFERENCE_PX / max(right - left, bottom - top)


def choose_terms(features: Features, wanted: Array, scales: Array) -> list[tuple[int, ...]]:
    """Forward selection: add the product of features that explains most of what is left, and try its multiples next."""
    chosen: list[tuple[int, ...]] = []
    candidates: list[tuple[int, ...]] = [()]
    columns, basis, residual, seen = scales[None].copy(), [], wanted * scales, set(candidates)
    while len(chosen) < _TERMS:
        order = np.argsort(-((columns @ residual) ** 2) / ((columns**2).sum(axis=1) + _RIDGE))[:_CANDIDATES]
        columns, candidates = columns[order], [candidates[index] for index in order]
        chosen.append(candidates[0])
        basis.append(columns[0] / np.linalg.norm(columns[0]))
        residual = residual - basis[-1] * (basis[-1] @ residual)
        columns -= np.outer(columns @ basis[-1], basis[-1])
        multiples = {tuple(sorted((*chosen[-1], index))) for index in range(features.shape[1])}
        if len(chosen[-1]) < _DEGREE and (new := sorted(multiples - seen)):
            added, known = np.array([features[:, term].prod(axis=1) * scales for term in new]), np.array(basis)
            columns, candidates = np.vstack([columns, added - added @ known.T @ known]), candidates + new
            seen.update(new)
    return chosen


def fit(features: Features, lengths: Array, sides_px: Array) -> dict[str, Array]:
    """Tiny images say little about their blur, and the exact length of a very long one is of no use: both count
    less. Sharp images count more and aim a little below 0, since the estimate is cut off there."""
    weights = np.minimum(sides_px / 200, 1) ** 2 * np.where(lengths > 60, 0.4, 1) * np.where(lengths, 1, 2)
    means, deviations = features.mean(axis=0).round(3), features.std(axis=0).round(3)
    features, wanted = standardised(features, means, deviations), np.log(lengths.clip(0, 60) + OFFSET_PX)
    wanted -= 0.1 * (lengths == 0)
    chosen = choose_terms(features, wanted, np.sqrt(weights))
    terms = np.array([features[:, term].prod(axis=1) for term in chosen])
    weighted = terms * weights
    coefficients = np.linalg.solve(weighted @ terms.T + 0.5 * np.eye(len(terms)), weighted @ wanted).round(4)
    factors = np.array([(*term, *[-1] * (_DEGREE - len(term))) for term in chosen])
    return {"means": means, "deviations": deviations, "factors": factors, "coefficients": coefficients}


def main() -> None:
    measured = ((blur_features(image), length, max(image.shape[:2])) for image, length in examples(Path(sys.argv[1])))
    rows = [row for row in measured if row[0] is not None]
    calibration = fit(*map(np.array, zip(*rows, strict=True)))
    CALIBRATION.write_text(json.dumps({key: values.tolist() for key, values in calibration.items()}) + "\n")


if __name__ == "__main__":
    main()
