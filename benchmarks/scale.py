"""`synth`, `grade`, `split` and `check` at the size of Retail-71 and at ten times it, on small images.

python -m benchmarks.scale [--products 71] [--times 10] [--scratch FOLDER]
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
from retailkit.data.images import encode_image
from retailkit.data.writer import stage

PHOTOS, TAKES, FRAMES, SIDE = 150, 5, 200, 64
STORE = sorted(map(str, DATA.glob("cartons/store/*/*.jpg")))


def frames(number: int, count: int):
    """A camera's wandering over a scene that no other take has: two store photos, mixed and recoloured."""
    rng = np.random.default_rng(number)
    one, other = (cv2.resize(read_image(path), (96, 96), interpolation=cv2.INTER_AREA) for path in rng.choice(STORE, 2))
    scene = cv2.addWeighted(one, 0.6, np.rot90(other, rng.integers(4)).copy(), 0.6, -25)[..., rng.permutation(3)].copy()
    for frame in range(count):
        matrix = cv2.getRotationMatrix2D((48, 48), 1.5 * frame, 0.9 + 0.1 * np.sin(frame / 17))
        matrix[:, 2] -= (96 - SIDE) / 2
        image = cv2.warpAffine(scene, matrix, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)
        yield encode_image(cv2.blur(image, ((1, 3, 8)[frame % 3], 1)))


def photograph(root: Path, product: int) -> None:
    (root / f"product{product:03}").mkdir(parents=True)
    for number, data in enumerate(frames(10**6 + product, PHOTOS)):
        (root / f"product{product:03}" / f"{number:03}.jpg").write_bytes(data)


def film(root: Path, number: int) -> list:
    """With the names and manifest lines that capture gives."""
    label, take, staged = f"product{number // TAKES:03}", f"20260101-120000-{number:04x}", []
    for frame, data in enumerate(frames(number, FRAMES)):
        fields = {"take": take, "camera": "middle", "frame": frame, "time": frame / 10, "track": 1, "confidence": 0.91}
        fields |= {
            "box": [700 + frame, 310, 1050 + frame, 660],
            "crop": [665, 275, 1085, 695],
            "speed": 12.5 * (frame % 9),
        }
        staged.append(stage(root, f"{label}/{take}_middle_{frame:06}_1-ab12.jpg", label, data, fields))
    return staged


def generate(source: Path, target: Path, products: int) -> None:
    list(parallel_map(partial(photograph, source), range(products)))
    with DatasetWriter(target, "capture") as writer:
        for staged in parallel_map(partial(film, target), range(products * TAKES)):
            writer.commit(staged)


def measure(work: Path, products: int, table: Table) -> dict[str, float]:
    """Seconds an image, by command."""
    source, target, each = work / "source", work / "target", {}
    # Apart, since a command's peak memory begins at that of the process which starts it.
    (maker := multiprocessing.Process(target=generate, args=(source, target, products))).start()
    maker.join()
    assert maker.exitcode == 0
    commands = {
        "synth": (products * PHOTOS, [source, "-o", work / "synth"]),
        "grade": (products * TAKES * FRAMES, [target]),
        "split": (products * TAKES * FRAMES, [target, "-o", work / "splits"]),
        "check": (products * TAKES * FRAMES, [work / "splits", "-o", work]),
    }
    for name, (images, arguments) in commands.items():
        os.sync()
        first, again = (run([*RETAILKIT, name, *arguments]) for _ in range(2))
        each[name] = first.seconds / images
        table.figure(f"{name}, {images:,} images: seconds; again", f"{first.seconds:.1f}; {again.seconds:.2f}")
        print("   ", first.output.strip().splitlines()[-2 if name == "split" else -1][:150])
        table.at_most("  largest process, MB", max(first.peak_mb, again.peak_mb), 1500)
        table.at_most("  share of its time to run it again", again.seconds / first.seconds, 0.05)
    shutil.rmtree(work)
    return each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--products", type=int, default=71)
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--scratch", help="needs about 10 GB")
    arguments, table = parser.parse_args(), Table()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        os.environ["RETAILKIT_CACHE"] = scratch
        small = measure(Path(scratch, "small"), arguments.products, table)
        if arguments.times > 1:
            large = measure(Path(scratch, "large"), arguments.products * arguments.times, table)
            for name, seconds in large.items():
                table.at_most(f"{name}: time an image, over that at the smaller size", seconds / small[name], 1.3)
    table.close()


if __name__ == "__main__":
    main()
