"""`retailkit grade` on the shaken cartons, and the estimator on pictures and blur that it was not calibrated on.

More features and other regressions did not reach the target on tangled shake. A small neural network did, on the first
half, but the package ships no learnt network.
"""

import csv
import json
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import DATA, RETAILKIT, Table, run
from retailkit.data import Dataset, read_image
from retailkit.data.decisions import THRESHOLDS
from retailkit.demo.products import draw_front, photograph
from retailkit.imaging.images import shrink
from retailkit.measure import estimate_blur, grade_dataset

CARTONS = DATA / "cartons"


def rank_correlation(first, second) -> float:
    """Spearman's, with tied values at their mean rank."""

    def ranks(values):
        ordered = np.sort(values)
        return np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")

    return float(np.corrcoef(ranks(first), ranks(second))[0, 1])


def smear(image, length: float, angle: float):
    """The mean of shifted copies along a straight path: not the kernel that the calibration used."""
    total, steps = np.zeros(image.shape, np.float32), np.linspace(-0.5, 0.5, int(length) + 1) * length
    for step in steps:
        matrix = np.array([(1, 0, step * np.cos(angle)), (0, 1, step * np.sin(angle))])
        total += cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
    return total / len(steps)


def untuned(table: Table, name: str, photos, side: int, noise: float = 2, backgrounds=()) -> None:
    rng, rows = np.random.default_rng(1), []
    for number, photo in enumerate(photos):
        level, angle = number % 3, rng.uniform(0, np.pi)
        length = rng.uniform(*((0, 0), (8, 18), (26, 50))[level])
        if backgrounds:  # a packshot that moves over a still shop, cropped with a margin
            pack = cv2.resize(photo, (290, 290))
            alpha = np.pad(
                cv2.morphologyEx((pack.min(axis=2) < 245).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((41, 41))), 29
            )
            left, _, width, _ = cv2.boundingRect(alpha)
            moving = smear(
                np.dstack([np.pad(pack, ((29, 29), (29, 29), (0, 0))) * alpha[..., None], alpha * 255]), length, angle
            )
            image = moving[..., :3] + (1 - moving[..., 3:] / 255) * cv2.resize(
                backgrounds[number % len(backgrounds)], (348, 348)
            )
            image = image[:, max(left - width // 10, 0) : left + width + width // 10]
        else:
            image = smear(photo, length * max(photo.shape[:2]) / 348, angle)
        scale = side / max(image.shape[:2])
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        noisy = (image + rng.normal(0, noise, image.shape)).clip(0, 255).astype(np.uint8)
        rows.append((estimate_blur(cv2.imdecode(cv2.imencode(".jpg", noisy)[1], 1)) * 348 / side, length, level))
    found, lengths, levels = np.array(rows).T
    right = np.mean(np.searchsorted(THRESHOLDS, found, "right") == levels)
    table.figure(f"{name}: rank correlation, right", f"{rank_correlation(found, lengths):.3f} {right:.0%}")


def shake(image, length: float, rng):
    """The mean of copies shifted along a jerky random walk, in linear light: not the calibration's kind of path."""
    speed, points = rng.normal(size=2), [np.zeros(2)]
    for _ in range(63):
        speed = speed * (-1 if rng.random() < 0.03 else 1) + 0.35 * rng.normal(size=2) - 0.004 * points[-1]
        points.append(points[-1] + speed / np.linalg.norm(speed))
    path = np.array(points) - np.mean(points, axis=0)
    path *= length / np.linalg.norm(path[:, None] - path, axis=2).max()
    light = (image / np.float32(255)) ** np.float32(2.2)
    shifts = (np.array([(1, 0, x), (0, 1, y)]) for x, y in path)
    total = sum(cv2.warpAffine(light, shift, image.shape[1::-1], borderMode=cv2.BORDER_REFLECT) for shift in shifts)
    return 255 * (total / len(path)) ** (1 / 2.2)


def second_half(folder: str) -> list:
    dataset = Dataset.open(DATA / folder)
    later = dataset.classes[len(dataset.classes) // 2 :]
    return [shrink(dataset.read(sample), 348) for sample in dataset if sample.label in later]


def mixed_content(table: Table) -> None:
    """Ranked together. The calibration saw none of these but the drawn packs. A length is that between far points."""
    rng, rows = np.random.default_rng(2), {}
    kinds = {name: second_half(name) for name in ("cartons/store", "produce/test", "covers/photos", "covers/catalogue")}
    kinds["boards"] = [shrink(read_image(path), 348) for path in sorted(DATA.glob("labelimg/boards/test/*.jpg"))]
    kinds["drawn packs"] = [photograph(draw_front(number % 6), rng) for number in range(30)]
    for name, photos in kinds.items():
        rows[name] = []
        for index in rng.integers(len(photos), size=80):
            length, scale = rng.uniform(0, 50), max(photos[index].shape[:2]) / 348
            image = shake(photos[index], length * scale, rng)
            noisy = (image + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8)
            rows[name].append((estimate_blur(cv2.imdecode(cv2.imencode(".jpg", noisy)[1], 1)) / scale, length))
        table.figure(f"tangled shake, {name}: rank correlation", rank_correlation(*np.array(rows[name]).T))
    together = np.concatenate(list(rows.values()))
    table.at_least("tangled shake, mixed content: rank correlation", rank_correlation(*together.T), 0.9)

    easy, later = [], []
    for kind in "cartons", "produce", "covers":
        graded = [image.difficulty == "easy" for image in grade_dataset(DATA / kind / "catalogue").images]
        table.figure(f"sharp packshots that are easy: {kind}", np.mean(graded))
        easy, later = easy + graded, later + graded[len(graded) // 2 :]
    table.at_least("sharp packshots that are easy: all 105", np.mean(easy), 0.95)
    table.figure("sharp packshots that are easy: the second half", np.mean(later))


def main() -> None:
    table, store = Table(), Dataset.open(CARTONS / "store")
    with open(CARTONS / "shaken-lengths.csv") as stream:
        added = {row["file"]: float(row["blur_px"]) for row in csv.DictReader(stream)}
    graded = json.loads(run([*RETAILKIT, "grade", CARTONS / "shaken", "--json"]).output.splitlines()[-1])["images"]
    for name, rows in (
        ("all twenty", graded),
        ("the last ten", [row for row in graded if row["label"] in store.classes[10:]]),
    ):
        table.at_least(
            f"shaken, {name}: rank correlation",
            rank_correlation([r["blur_px"] for r in rows], [added[r["file"]] for r in rows]),
            0.95,
        )
        table.at_least(
            f"shaken, {name}: right difficulty", np.mean([r["file"].startswith(r["difficulty"]) for r in rows]), 0.93
        )

    with tempfile.TemporaryDirectory() as scratch:
        for copy in range(11):
            shutil.copytree(CARTONS / "shaken", Path(scratch, str(copy)))
        few, many = (
            run([*RETAILKIT, "grade", folder, "--workers", 1], cores=1).seconds for folder in (f"{scratch}/0", scratch)
        )
        table.at_least("images a second on one core, decoding included", 10 * len(added) / (many - few), 300)

    last_ten = [store.read(sample) for sample in store if sample.label in store.classes[10:]]
    boards = [read_image(path) for path in sorted(DATA.glob("labelimg/boards/test/*.jpg"))]
    packs = [read_image(path) for path in sorted(CARTONS.glob("catalogue/*/*"))[10:]]
    untuned(table, "last ten cartons, straight paths", last_ten, 348)
    untuned(table, "the same at 128 px", last_ten, 128)
    untuned(table, "the same with noise of σ 10", last_ten, 348, noise=10)
    untuned(table, "circuit boards at 800 px", boards * 4, 800)
    untuned(
        table,
        "a pack moving on a still background",
        packs * 15,
        348,
        backgrounds=[read_image(p) for p in sorted(DATA.glob("backgrounds/*.jpg"))],
    )
    mixed_content(table)
    table.close()


if __name__ == "__main__":
    main()
