"""What comes before and after a YOLO network, whichever back end runs it."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.imaging.conversion import ImageLike, as_rgb
from retailkit.labels.boxes import Box

Head = Literal["classic", "anchor-free", "end-to-end"]

_GREY = 114
_IOU = 0.7
_MAX_BOXES = 300


@dataclass(frozen=True)
class Shape:
    """A network's input and output. With a `stride`, it takes any multiple of that up to `size_wh`."""

    classes: tuple[str, ...]
    head: Head
    size_wh: tuple[int, int]
    stride: int | None


class Network(Protocol):
    shape: Shape

    def run(self, planes: Pixels) -> Pixels:
        """The first output, for one `uint8` image of shape (3, height, width)."""


class YoloDetector:
    def __init__(self, network: Network, confidence: float) -> None:
        self.classes, self.side_px = network.shape.classes, max(network.shape.size_wh)
        self._network, self._confidence = network, confidence

    def detect(self, image: ImageLike) -> list[Box]:
        image = as_rgb(image)
        planes, scale_xy, offset_xy = letterbox(image, self._network.shape)
        corners, scores, ids = decode(self._network.run(planes), self._network.shape.head, self._confidence)
        corners = ((corners.reshape(-1, 2, 2) - offset_xy) / scale_xy).clip(0, image.shape[1::-1]).reshape(-1, 4)
        return [
            Box(
                self.classes[index] if 0 <= index < len(self.classes) else f"class{index}",
                (left, top, right, bottom),
                score,
            )
            for (left, top, right, bottom), score, index in zip(
                corners.tolist(), scores.tolist(), ids.tolist(), strict=True
            )
            if right > left and bottom > top
        ]


def letterbox(image: Pixels, shape: Shape) -> tuple[Pixels, tuple[float, float], tuple[int, int]]:
    """The image scaled to fit and centred on grey, as planes; and the scale and offset that took it there."""
    height, width = image.shape[:2]
    scale = min(shape.size_wh[0] / width, shape.size_wh[1] / height)
    inner = max(1, round(width * scale)), max(1, round(height * scale))
    outer = [-(-side // shape.stride) * shape.stride for side in inner] if shape.stride else shape.size_wh
    left, top = (outer[0] - inner[0]) // 2, (outer[1] - inner[1]) // 2
    planes = np.full((3, outer[1], outer[0]), _GREY, np.uint8)
    planes[:, top : top + inner[1], left : left + inner[0]] = cv2.split(cv2.resize(image, inner))
    return planes, (inner[0] / width, inner[1] / height), (left, top)


def decode(output: Pixels, head: Head, confidence: float) -> tuple[Pixels, Pixels, Pixels]:
    """Corners in the input's pixels, scores and class ids, the surest first."""
    rows = output.astype(np.float32, copy=False)
    if head == "end-to-end":
        rows = rows[rows[:, 4] > confidence]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        return rows[:, :4], rows[:, 4], rows[:, 5].astype(int)
    if head == "classic":
        rows = rows[rows[:, 4] > confidence]
        by_class = rows[:, 5:] * rows[:, 4:5]
    else:
        rows = rows[:, rows[4:].max(axis=0) > confidence].T
        by_class = rows[:, 4:]
    # To be evaluated at a confidence near 0, a box competes for every class. To be used, it has only its best.
    candidates = by_class > confidence
    if confidence >= 0.01:
        candidates &= np.arange(by_class.shape[1]) == by_class.argmax(axis=1)[:, None]
    at, ids = np.nonzero(candidates)
    scores, sizes = by_class[at, ids], rows[at, 2:4]
    starts = rows[at, :2] - sizes / 2
    apart = np.hstack([starts + ids[:, None] * 1e5, sizes])  # so that classes do not suppress each other
    kept = np.array(cv2.dnn.NMSBoxes(apart.tolist(), scores.tolist(), 0, _IOU, top_k=30_000), int).ravel()[:_MAX_BOXES]
    return np.hstack([starts, starts + sizes])[kept], scores[kept], ids[kept]
