"""Checks and converts 7,646 FHD frames with VOC labels to YOLO, against supervision loading and converting them.

Our time is that of two whole commands, `labels check` and `labels convert`; supervision's is that of one script.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

import cv2

from benchmarks.harness import DATA, RETAILKIT, Table, peer_python, run, version
from retailkit.labels import Box, LabelledImage, read_labels
from retailkit.labels.formats import voc

FRAMES = 7646
SUPERVISION = """
import sys, supervision
source, out, images = sys.argv[1:]
dataset = supervision.DetectionDataset.from_pascal_voc(f"{source}/JPEGImages", f"{source}/Annotations")
dataset.as_yolo(f"{out}/images" if images == "True" else None, f"{out}/labels", f"{out}/data.yaml")
"""


def lay_out(folder: Path) -> None:
    boards = read_labels(DATA / "labelimg" / "boards")
    for name in "JPEGImages", "Annotations":
        (folder / name).mkdir(parents=True)
    for first, image in enumerate(boards.images):
        data = cv2.imencode(".jpg", cv2.resize(cv2.imread(str(boards.root / image.file)), (1920, 1080)))[1].tobytes()
        scales = (1920 / image.size_wh[0], 1080 / image.size_wh[1]) * 2
        boxes = tuple(Box(b.label, tuple(v * s for v, s in zip(b.corners, scales, strict=True))) for b in image.boxes)
        for number in range(first, FRAMES, len(boards.images)):
            comment = b"\xff\xfe" + (2 + number).to_bytes(2) + bytes(number)  # so that no two files are alike
            (folder / f"JPEGImages/{number}.jpg").write_bytes(data[:-2] + comment + data[-2:])
            (folder / f"Annotations/{number}.xml").write_bytes(
                voc.write([LabelledImage(f"{number}.jpg", (1920, 1080), boxes)], {})
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    table, peer = Table(), peer_python("supervision")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "frames")
        lay_out(source)
        for images in True, False:
            ours, theirs = [], []
            for _ in range(rounds):
                with tempfile.TemporaryDirectory() as out:
                    os.sync()
                    theirs.append(run([peer, "-c", SUPERVISION, source, f"{out}/theirs", images]).seconds)
                    os.sync()
                    convert = [
                        "convert",
                        source,
                        "-o",
                        f"{out}/ours",
                        "--to",
                        "yolo",
                        *([] if images else ["--no-images"]),
                    ]
                    ours.append(
                        sum(
                            run([*RETAILKIT, "labels", *job]).seconds for job in (["check", source, "-o", out], convert)
                        )
                    )
                    assert (
                        len(list(Path(out, "ours").glob("[0-9]*.txt")))
                        == len(os.listdir(f"{out}/theirs/labels"))
                        == FRAMES
                    )
            what = "with copies of the images" if images else "labels alone"
            table.figure(f"{what}: supervision {version(peer, 'supervision')}, s", median(theirs))
            table.figure(f"{what}: retailkit, s", median(ours))
            table.at_most(f"{what}: time against supervision", median(ours) / median(theirs), 0.5)
    table.close()


if __name__ == "__main__":
    main()
