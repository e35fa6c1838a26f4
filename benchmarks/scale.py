"""`synth`, `grade`, `split` and `check` at the size of Retail-71 and at ten times it, on small images.

python -m benchmarks.scale [--products 71] [--times 10] [--scratch FOLDER] [synth] [grade] [split] [check]
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import DATA, RETAILKIT, Table, run
from retailkit.data import DatasetWriter, parallel_map, read_image
from retailkit.data.writer import stage
from retailkit.imaging.images import encode_image

COMMANDS = ("synth", "grade", "split", "check")
PHOTOS, CROPS, SIDE = 150, 1000, 64
STORE = sorted(map(str, DATA.glob("cartons/store/*/*.jpg")))
# Each product's takes, by their place among its takes, and their frames.
TARGET = dict.fromkeys(range(5), 200)
SIDES = {"train": dict.fromkeys(range(4), 200), "val": {4: 50}, "test": {5: 150}}


def frames(number: int, count: int):
    """A camera's wandering over a scene that no other take has: two store photos, mixed and recoloured."""
    rng, (turn, first) = np.random.default_rng(number), divmod(number, len(STORE))
    paths = STORE[first], STORE[(first + 29 * (turn + 1)) % len(STORE)]
    one, other = (cv2.resize(read_image(path), (96, 96), interpolation=cv2.INTER_AREA) for path in paths)
    mixed = cv2.addWeighted(one, 0.6, np.rot90(other, rng.integers(4)).copy(), 0.6, -25)
    scene = mixed[..., rng.permutation(3)].copy()
    for frame in range(count):
        matrix = cv2.getRotationMatrix2D((48, 48), 1.5 * frame, 0.9 + 0.1 * np.sin(frame / 17))
        matrix[:, 2] -= (96 - SIDE) / 2
        image = cv2.warpAffine(scene, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
        yield encode_image(cv2.blur(image, ((1, 3, 8)[frame % 3], 1)))


def photograph(root: Path, product: int) -> None:
    (root / f"product{product:03}").mkdir(parents=True)
    for number, data in enumerate(frames(product, PHOTOS)):
        (root / f"product{product:03}" / f"{number:03}.jpg").write_bytes(data)


def film(root: Path, task: tuple[int, int, int]) -> list:
    """With the names and manifest lines that capture gives."""
    product, place, count = task
    label, take, staged = f"product{product:03}", f"20260101-120000-{6 * product + place:04x}", []
    for frame, data in enumerate(frames(6 * product + place, count)):
        fields = {"take": take, "camera": "middle", "frame": frame, "time": frame / 10, "track": 1, "confidence": 0.91}
        fields |= {"box": [700 + frame, 310, 1050 + frame, 660], "crop": [665, 275, 1085, 695]}
        fields |= {"speed": 12.5 * (frame % 9)}
        staged.append(stage(root, f"{label}/{take}_middle_{frame:06}_1-ab12.jpg", label, data, fields))
    return staged


def generate(work: Path, products: int, commands: list[str]) -> None:
    if "synth" in commands:
        list(parallel_map(partial(photograph, work / "source"), range(products)))
    datasets = {work / "target": TARGET} if {"grade", "split"} & set(commands) else {}
    datasets |= {work / "sides" / side: takes for side, takes in SIDES.items() if "check" in commands}
    for root, takes in datasets.items():
        with DatasetWriter(root, "capture") as writer:
            tasks = [(product, *take) for product in range(products) for take in takes.items()]
            for staged in parallel_map(partial(film, root), tasks):
                writer.commit(staged)


def measure(work: Path, products: int, commands: list[str], table: Table) -> dict[str, float]:
    """Seconds a product, by command. `split` finds the measures that `grade` made."""
    # Apart, since a command's peak memory begins at that of the process which starts it.
    (maker := multiprocessing.Process(target=generate, args=(work, products, commands))).start()
    maker.join()
    assert maker.exitcode == 0
    arguments = {
        "synth": [work / "source", "-o", work / "synth"],
        "grade": [work / "target"],
        "split": [work / "target", "-o", work / "splits"],
        "check": [work / "sides", "-o", work],
    }
    each = {}
    for name in commands:
        os.sync()
        first, again = (run([*RETAILKIT, name, *arguments[name]], codes=(0, 1)) for _ in range(2))
        each[name], images = first.seconds / products, products * (PHOTOS if name == "synth" else CROPS)
        table.figure(f"{name}, {images:,} images: seconds; again", f"{first.seconds:.1f}; {again.seconds:.2f}")
        print("   ", first.output.strip().splitlines()[-2 if name == "split" else -1][:150])
        table.at_most("  largest process, MB", max(first.peak_mb, again.peak_mb), 1500)
        table.at_most("  share of its time to run it again", again.seconds / first.seconds, 0.05)
    shutil.rmtree(work)
    return each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=list(COMMANDS))
    parser.add_argument("--products", type=int, default=71)
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--scratch", help="needs about 15 GB")
    given, table = parser.parse_args(), Table()
    with tempfile.TemporaryDirectory(dir=given.scratch) as scratch:
        os.environ["RETAILKIT_CACHE"] = scratch
        small = measure(Path(scratch, "small"), given.products, given.commands, table)
        if given.times > 1:
            large = measure(Path(scratch, "large"), given.products * given.times, given.commands, table)
            for name, seconds in large.items():
                table.at_most(f"{name}: time an image, over that at the smaller size", seconds / small[name], 1.3)
    table.close()


if __name__ == "__main__":
    main()
