"""A detector trained on scenes alone, held to the boxes that matching finds in the store photos.

python -m benchmarks.scenes FOLDER
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import DATA, RETAILKIT, Table, run
from benchmarks.tasks import CARTONS, PRODUCTS
from retailkit.data import read_image
from retailkit.detect import evaluate_detector, open_detector
from retailkit.labels.boxes import overlaps
from retailkit.match import match_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a training that is finished there is not repeated")
    work, table = parser.parse_args().folder.absolute(), Table()
    scenes = "--backgrounds", DATA / "backgrounds", "--copies", 40, "--labels", work / "boxes"
    run([*RETAILKIT, "synth", CARTONS / "catalogue", "-o", work / "synth", *scenes])
    options = "--model", "yolov5n", "--scratch", "--size", 128, "--epochs", 14, "--batch", 16
    print(run([*RETAILKIT, "detector", "train", work / "boxes", "-o", work / "detector", *options]).output[-300:])

    matched = match_images(CARTONS / "catalogue", CARTONS / "store", work / "matched", labels=work / "matched-boxes")
    detector, found = open_detector(work / "detector", confidence=0.25), []
    for image in (image for image in matched.images if image.box):
        boxes = [box.corners for box in detector.detect(read_image(CARTONS / "store" / image.file))]
        found.append((overlaps(boxes, [image.box]).max() if boxes else 0, len(boxes), image.label in PRODUCTS[10:]))
    best, counts, last_ten = np.array(found).T
    table.figure(f"Recall of {len(best)} matched boxes at IoU 0.5, %", 100 * np.mean(best >= 0.5))
    table.figure("  the last ten products", 100 * np.mean(best[last_ten > 0] >= 0.5))
    table.figure("  at IoU 0.75", 100 * np.mean(best >= 0.75))
    table.figure("Boxes a photo", counts.mean())
    table.figure("mAP50", evaluate_detector(work / "detector", work / "matched-boxes").map50)
    # These photos are centred on their product, so a fixed box is a strong baseline.
    sizes = [read_image(CARTONS / "store" / image.file).shape[1::-1] * 2 for image in matched.images if image.box]
    shares = np.array([image.box for image in matched.images if image.box]) / sizes
    table.figure("Recall of their median box, %", 100 * np.mean(overlaps([np.median(shares, 0)], shares) >= 0.5))
    table.close()


if __name__ == "__main__":
    main()
