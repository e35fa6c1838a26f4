"""A long drawn shelf, a detector of outlines, and a classifier that goes by colour and refuses blur."""

import cv2
import numpy as np

from retailkit.demo.products import draw_front
from retailkit.labels import Box
from retailkit.predict import Classifier, ModelCard
from retailkit.predict.classifier import ClassifierOutput
from tests.match.samples import NAMES, packshot, save

WIDTH, HEIGHT, PACK_WH, PITCH = 480, 420, (96, 140), 120
ROWS = [[0, 0, 1, 2, 1, 0], [3, 2, 2, 1, 0, 1]]  # product 3 is not in the catalogue
KNOWN = NAMES[:3]


def aisle():
    """Its picture, and each pack's box. Random marks on the rails let frames be laid over each other."""
    image = np.zeros((HEIGHT, PITCH * len(ROWS[0]), 3), np.uint8)
    marks = np.random.default_rng(0).integers(0, 2, (HEIGHT // 6, image.shape[1] // 6, 1), np.uint8) * 200
    rails = np.r_[0:24, 186:234, 396:420]
    image[rails, :, 1:] = marks.repeat(6, 0).repeat(6, 1)[rails]
    boxes = []
    for row, products in enumerate(ROWS):
        for column, product in enumerate(products):
            left, top = 12 + PITCH * column, 35 + 210 * row
            front = cv2.resize(draw_front(product), PACK_WH, interpolation=cv2.INTER_AREA)
            image[top : top + PACK_WH[1], left : left + PACK_WH[0]] = np.maximum(front, (90, 0, 0))
            boxes.append(Box(NAMES[product], (left, top, left + PACK_WH[0], top + PACK_WH[1])))
    return image, boxes


def view(left):
    """A frame of the aisle, and the packs that are whole in it."""
    image, boxes = aisle()
    whole = [box for box in boxes if box.corners[0] >= left and box.corners[2] <= left + WIDTH]
    moved = [Box(box.label, tuple(np.subtract(box.corners, (left, 0, left, 0)).tolist())) for box in whole]
    return image[:, left : left + WIDTH].copy(), moved


def write_shop(folder, lefts=(0, 120, 240)):
    for number, name in enumerate(KNOWN):
        save(packshot(np.maximum(draw_front(number), np.uint8([90, 0, 0]))), folder / "catalogue" / f"{name}.png")
    for number, left in enumerate(lefts):
        save(view(left)[0], folder / "frames" / f"frame_{number}.png")
    return folder


class Outlines:
    """Only packs have red in them."""

    classes = ("product",)

    def detect(self, image):
        _, _, stats, _ = cv2.connectedComponentsWithStats((image[..., 0] > 60).view(np.uint8))
        return [Box("product", (x, y, x + w, y + h), 0.9) for x, y, w, h, area in stats[1:].tolist() if area > 12_000]


def by_colour():
    def colour(views):
        return views[:, 4:-4, 4:-4].mean((1, 2))

    image, boxes = aisle()
    crops = {box.label: image[top:bottom, left:right] for box in boxes for left, top, right, bottom in [box.corners]}
    means = np.array([crops[name].mean((0, 1)) for name in KNOWN])

    def forward(views):
        distances = np.linalg.norm(colour(views)[:, None] - means, axis=2)
        odds = np.exp(-distances / 5) + 1e-30
        sharpness = np.abs(np.diff(views[:, 8:-8, 8:-8].astype(int), axis=2)).mean((1, 2, 3))
        strangeness = np.maximum(distances.min(1) - 20, 3 - sharpness)
        return ClassifierOutput(odds / odds.sum(1, keepdims=True), distances, strangeness)

    return Classifier(ModelCard(tuple(KNOWN), "source-only", "none", 48, 1, 4, finds_unknown=True), forward)
