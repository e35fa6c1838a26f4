"""Frames with boxes, and decisions about them."""

import cv2
import numpy as np

from retailkit.data.opening import open_input
from retailkit.imaging.images import encode_image
from retailkit.labels import Box, LabelledImage
from retailkit.labels.formats import voc
from retailkit.labels.frames import FrameLabels

PRODUCTS = ("tea", "cola", "unknown")
COLA = Box("cola", (10, 20, 50, 60), 0.9, origin="match", track=1)
UNKNOWN = Box("unknown", (60, 20, 100, 60), 0.2, origin="detector", track=2)
MILK = Box("milk", (61, 21, 99, 62), origin="review", track=2)


def write_boxes(image, boxes, model_labelled=True, size_wh=(160, 120)):
    labelled = LabelledImage(image.name, size_wh, tuple(boxes), model_labelled=model_labelled)
    image.with_suffix(".xml").write_bytes(voc.write([labelled], {}))


def write_frames(folder, names, boxes=(COLA, UNKNOWN)):
    """Unrelated pictures, each with the same model-labelled boxes."""
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        blocks = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
        (folder / name).write_bytes(encode_image(blocks.repeat(10, 0).repeat(10, 1)))
        write_boxes(folder / name, boxes)
    return folder


def decide(folder, boxes_by_file):
    """One step, as the review page records it. None rejects a frame."""
    dataset = open_input(folder, reviewed=False)
    decisions, samples = dataset.decisions, {sample.file: sample for sample in dataset}
    frames = FrameLabels(dataset.root, decisions)
    step = [
        decisions.about(samples[file]) | {"rejected": True} if boxes is None else frames.decision(samples[file], boxes)
        for file, boxes in boxes_by_file.items()
    ]
    decisions.add(*step)
    return decisions


def write_walk(folder, name, starts, shelf=0, *, tracks=False):
    """Frames of four packs each, of a shelf with a pack every 50 px, beginning at these packs."""
    rng = np.random.default_rng(shelf)
    panorama = cv2.resize(rng.integers(0, 256, (14, 400, 3), np.uint8), None, fx=7, fy=7, interpolation=cv2.INTER_CUBIC)
    folder.mkdir(parents=True, exist_ok=True)
    for start in starts:
        path = folder / name.format(start * 100)
        path.write_bytes(encode_image(panorama[:, 50 * start : 50 * start + 200]))
        boxes = []
        for pack in range(start, start + 4):
            corners = (50 * (pack - start) + 2, 10, 50 * (pack - start) + 48, 90)
            boxes.append(Box(PRODUCTS[pack % 3], corners, 0.8, origin="match", track=pack if tracks else None))
        write_boxes(path, boxes, size_wh=(200, 98))
    (folder / "classes.txt").write_text("\n".join(PRODUCTS))
    return folder
