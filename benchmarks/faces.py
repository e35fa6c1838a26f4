"""Publishes photos with a face in them, photos with none, and covers with printed ones, and compares the pixels.

python -m benchmarks.faces [--every N]

RETAILKIT_FACE_MODEL chooses the detector. A slow one can be measured on every Nth photo.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

import cv2
import matplotlib
import numpy as np

from benchmarks.harness import DATA, Table
from retailkit.data import Dataset, read_image
from retailkit.detect.faces import open_face_detector
from retailkit.imaging.images import encode_image
from retailkit.publish import publish_dataset

PORTRAIT = Path(matplotlib.get_data_path(), "sample_data/grace_hopper.jpg")
FACE_CENTRE, FACE_HEIGHT_PX = (265, 220), 220
FACE_SIZES_PX = (24, 48, 96, 192)


def second_half(folder: Path, every: int) -> Dataset:
    dataset = Dataset.open(folder)
    later = dataset.classes[len(dataset.classes) // 2 :]
    return dataset.filter(lambda sample: sample.label in later)[::every]


def with_a_person(photo: np.ndarray, height_px: int, rng: np.random.Generator) -> tuple[np.ndarray, tuple[int, int]]:
    """The portrait's head and shoulders, tilted, dimmed and shaken; and the middle of the face."""
    centre = rng.integers(height_px // 2, np.subtract(photo.shape[1::-1], height_px // 2))
    matrix = cv2.getRotationMatrix2D(FACE_CENTRE, rng.uniform(-30, 30), height_px / FACE_HEIGHT_PX)
    matrix[:, 2] += centre - FACE_CENTRE
    soft = cv2.GaussianBlur(read_image(PORTRAIT), None, 0.4 * FACE_HEIGHT_PX / height_px)
    person = cv2.blur(soft, (rng.integers(1, 20), 1)) * rng.uniform(0.5, 1)
    image = cv2.warpAffine(
        person.astype(np.uint8), matrix, photo.shape[1::-1], photo.copy(), borderMode=cv2.BORDER_TRANSPARENT
    )
    return image, tuple(centre)


def changes(folder: Path, **options) -> dict[str, np.ndarray]:
    """For each image of a folder, how much publishing changes each pixel."""
    train = publish_dataset(folder, f"{folder}-out", "imagefolder", **options).folder / "train"
    lines = map(json.loads, (train / "metadata.jsonl").read_text().splitlines())
    pairs = {line["origin"]: read_image(train / line["file_name"]) for line in lines}
    return {file: cv2.absdiff(image, read_image(folder / file)).mean(axis=2) for file, image in pairs.items()}


def copy(dataset: Dataset, folder: Path) -> Path:
    for sample in dataset:
        (folder / sample.file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(dataset.path(sample), folder / sample.file)
    return folder


def people(table: Table, work: Path, photos: Dataset, name: str, **options) -> None:
    rng, faces = np.random.default_rng(0), {}
    for number, sample in enumerate(photos):
        height_px = FACE_SIZES_PX[number % len(FACE_SIZES_PX)]
        image, centre = with_a_person(photos.read(sample), height_px, rng)
        (work / sample.file).parent.mkdir(parents=True, exist_ok=True)
        (work / sample.file).write_bytes(encode_image(image))
        faces[sample.file] = height_px, centre
    changed = changes(work, **options)
    hidden = {size: [] for size in FACE_SIZES_PX}
    for file, (size, (x, y)) in faces.items():
        hidden[size].append(changed[file][y - size // 4 : y + size // 4, x - size // 4 : x + size // 4].mean() > 4)
    for size, results in hidden.items():
        table.figure(f"faces of {size} px obscured, {name} ({len(results)})", np.mean(results))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--every", type=int, default=1)
    every, table = parser.parse_args().every, Table()
    cartons, covers = second_half(DATA / "cartons/store", every), second_half(DATA / "covers/photos", every)
    catalogue = {"packshots": DATA / "covers/catalogue"}
    with tempfile.TemporaryDirectory() as scratch:
        people(table, Path(scratch, "people"), cartons, "among cartons")
        people(table, Path(scratch, "people-and-covers"), covers, "among covers", **catalogue)
        for number, (name, dataset, options) in enumerate(
            [
                ("cartons", cartons, {}),
                ("produce", second_half(DATA / "produce/store", every), {}),
                ("snacks' packshots", second_half(DATA / "snacks/catalogue", every), {}),
                ("covers", covers, {}),
                ("covers, with their packshots", covers, catalogue),
            ]
        ):
            changed = changes(copy(dataset, Path(scratch, str(number))), **options)
            table.figure(f"images changed, {name} ({len(changed)})", np.mean([each.any() for each in changed.values()]))
    detector, images = open_face_detector(), [cv2.flip(cartons.read(sample), 1) for sample in cartons[:20]]
    started = time.process_time()
    for image in images:
        detector.look(image)
    table.figure("processor time for a crop, ms", 1000 * (time.process_time() - started) / len(images))
    table.close()


if __name__ == "__main__":
    main()
