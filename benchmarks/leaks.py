"""How many edited copies `check` finds, whether it takes separate photos for copies, and what that search costs.

python -m benchmarks.leaks
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import DATA, Table
from retailkit.data import Dataset
from retailkit.imaging.images import encode_image
from retailkit.split import audit_split

CARTONS = DATA / "cartons"


def with_pillow(edit):
    return lambda image: np.array(edit(Image.fromarray(image)).convert("RGB"))


EDITS = {
    "mirrored": with_pillow(ImageOps.mirror),
    "rotated by 15°": with_pillow(lambda image: image.rotate(15, Image.BILINEAR)),
    "rotated by 15°, on a larger canvas": with_pillow(lambda image: image.rotate(-15, Image.BILINEAR, expand=True)),
    "rotated by 90°": with_pillow(lambda image: image.rotate(90, expand=True)),
    "grey": with_pillow(ImageOps.grayscale),
    "cropped by 10% on every side": with_pillow(lambda image: ImageOps.crop(image, min(image.size) // 10)),
    "cropped by 10% on two sides": lambda image: image[len(image) // 10 :, image.shape[1] // 10 :],
    "cropped by 10% on one side": lambda image: image[:, image.shape[1] // 10 :],
    "letterboxed": with_pillow(lambda image: ImageOps.pad(image, (640, 416), color=(114,) * 3)),
}


def copies(table: Table, work: Path) -> None:
    """Copies of the last ten products' store photos, among all the store photos."""
    store, found = Dataset.open(CARTONS / "store"), []
    originals = [sample for sample in store if sample.label in store.classes[10:]]
    shutil.copytree(store.root, work / "train", copy_function=shutil.copyfile)
    for name, edit in EDITS.items():
        shutil.rmtree(work / "test", ignore_errors=True)
        for number, sample in enumerate(originals):
            (work / "test" / sample.label).mkdir(parents=True, exist_ok=True)
            (work / "test" / sample.label / f"{number}x.jpg").write_bytes(
                encode_image(edit(store.read(sample)), quality=85)
            )
        leaks = {(leak.file, leak.other.rpartition("/")[2]) for leak in audit_split(work)}
        found.append(np.mean([(f"train/{s.file}", f"{number}x.jpg") in leaks for number, s in enumerate(originals)]))
        table.figure(f"copies found, {name}", found[-1])
    table.at_least("copies found, in all", np.mean(found), 0.95)
    shutil.rmtree(work / "test")
    shutil.copytree(CARTONS / "shaken", work / "test", copy_function=shutil.copyfile)
    table.at_most("false alarms between store and shaken", len(audit_split(work)), 0)


def main() -> None:
    table = Table()
    with tempfile.TemporaryDirectory() as scratch:
        copies(table, Path(scratch, "copies"))
    table.close()


if __name__ == "__main__":
    main()
