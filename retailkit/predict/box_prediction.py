"""`predict_boxes`: every product in a whole frame. A detector finds the packs, and a classifier names them."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.types import Image, Progress, StrPath
from retailkit.data.dataset import DatasetLike
from retailkit.data.opening import path_of
from retailkit.data.output import OutputFolder
from retailkit.data.results import Result
from retailkit.detect.detector import Detector, is_open_vocabulary, open_detector
from retailkit.detect.faces import open_face_detector
from retailkit.detect.fusion import as_boxes, as_rows, suppress, without_slivers
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.teacher import every_pack
from retailkit.errors import FileError, Problem
from retailkit.imaging.conversion import ImageLike, as_rgb
from retailkit.imaging.images import encode_image
from retailkit.imaging.sharing import obscured
from retailkit.imaging.sheets import Tile, contact_sheet, save_sheet
from retailkit.labels.boxes import LARGE_TILE_PX, LARGE_TILES, UNKNOWN_PRODUCT, Box, draw_boxes, pixel_box
from retailkit.predict.classifier import Classifier, Prediction, require_confidence
from retailkit.video.whole_frames import open_footage, whole_frames

CROP_MARGIN = 0.1
"""Of a box's size on each side, as in capture's crops, on which classifiers are trained."""
NAMED_CONFIDENCE = 0.5
"""By default, a box that is less sure of its product is "unknown"."""
_PACK_CONFIDENCE = 0.3  # of a trained detector; boxes below it are mostly slivers of packs behind others
_SURE_PACK = 0.7  # a box that the detector is less sure of may be no whole pack, so its name counts for less


@dataclass(frozen=True)
class ProductBox:
    """One pack. `box` is (left, top, right, bottom), and `label` is None for an unknown product. `confidence` is that
    of the likeliest product. `origin` and `track` are as in a `Box`."""

    box: tuple[int, int, int, int]
    label: str | None
    confidence: float
    origin: str | None = None
    track: int | None = None


@dataclass(frozen=True)
class FrameProducts:
    """The `boxes` of one frame. `counts` has the number of each product, and of "unknown" packs, the largest first."""

    file: str
    boxes: tuple[ProductBox, ...]
    counts: dict[str, int]

    @classmethod
    def of(cls, file: str, boxes: Sequence[Box]) -> "FrameProducts":
        listed = []
        for box in boxes:
            label = None if box.label == UNKNOWN_PRODUCT else box.label
            confidence = 1.0 if box.confidence is None else round(box.confidence, 4)
            listed.append(ProductBox(pixel_box(box.corners, None), label, confidence, box.origin, box.track))
        return cls(file, tuple(listed), dict(Counter(box.label for box in boxes).most_common()))


@dataclass(frozen=True)
class BoxesResult(Result):
    """`sheet` shows the first of the `images` with their boxes, where one was asked for."""

    images: tuple[FrameProducts, ...]
    sheet: Path | None


class ProductDetector:
    """A detector whose boxes have their products' names, or "unknown". With exported models it needs no torch.

    Args:
        classifier: From `open_model` or `retailkit.adapt.open_run`.
        detector: What finds the packs: a `Detector`, or what `retailkit.detect.open_detector` takes.
        min_confidence: Below this confidence a box is "unknown"; 0 forces an answer. The default is 0.5.

    Raises:
        RetailkitError: The detector cannot be opened.
    """

    def __init__(
        self, classifier: Classifier, detector: Detector | StrPath, min_confidence: float | None = None
    ) -> None:
        self.classes = (*classifier.card.classes, UNKNOWN_PRODUCT)
        self._classifier, self._detector = classifier, as_pack_detector(detector)
        self._min_confidence = checked_confidence(min_confidence)

    def detect(self, image: ImageLike) -> list[Box]:
        """The packs in an RGB `image`, the surest first."""
        image = as_rgb(image)
        packs = find_packs(self._detector, image)
        predictions = self._classifier(
            [crop_of(image, pack) for pack in packs], 0 if self._min_confidence == 0 else None
        )
        boxes = (named(*each, "classifier", self._min_confidence) for each in zip(packs, predictions, strict=True))
        return sorted(boxes, key=lambda box: -(box.confidence or 0))


def checked_confidence(min_confidence: float | None) -> float:
    require_confidence(min_confidence)
    return NAMED_CONFIDENCE if min_confidence is None else min_confidence


def as_pack_detector(detector: Detector | StrPath, prompts: Sequence[str] = ()) -> Detector:
    """Only the open-vocabulary detector heeds the `prompts`."""
    if not isinstance(detector, str | os.PathLike):
        return detector
    if is_open_vocabulary(detector):
        return open_detector(detector, prompts=prompts)
    return open_detector(detector, confidence=_PACK_CONFIDENCE)


def find_packs(detector: Detector, image: Image) -> list[Box]:
    """One box for each pack, held or not."""
    boxes = every_pack(detector, image) if isinstance(detector, OpenDetector) else detector.detect(image)
    return as_boxes(without_slivers(suppress(as_rows(boxes)), (image.shape[1], image.shape[0])))


def crop_of(image: Image, box: Box) -> Image:
    left, top, right, bottom = pixel_box(box.corners, (image.shape[1], image.shape[0]), CROP_MARGIN)
    return image[top:bottom, left:right]


def named(pack: Box, prediction: Prediction, origin: str, min_confidence: float) -> Box:
    """A box is right only if it is a pack and has the right product, so the less sure of the two counts."""
    confidence = min(prediction.confidence, ((pack.confidence or 1) / _SURE_PACK) ** 2)
    if prediction.label is None or confidence < min_confidence:
        return replace(pack, label=UNKNOWN_PRODUCT, confidence=confidence, origin="detector")
    return replace(pack, label=prediction.label, confidence=confidence, origin=origin)


def predict_boxes(
    classifier: Classifier,
    frames: DatasetLike,
    detector: Detector | StrPath,
    *,
    min_confidence: float | None = None,
    annotated: StrPath | None = None,
    keep_faces: bool = False,
    sheet: StrPath | None = None,
    progress: Progress | None = None,
) -> BoxesResult:
    """Find and name every product in whole frames.

    Args:
        classifier: From `open_model` or `retailkit.adapt.open_run`.
        frames: A photo, a video, a folder of either, or a dataset. Of a video, frames that differ are taken.
        detector: What finds the packs: a `Detector`, or what `retailkit.detect.open_detector` takes.
        min_confidence: Below this confidence a box gets no label; 0 forces an answer. The default is 0.5.
        annotated: A folder that gets each frame with its boxes and labels.
        keep_faces: Whether to leave the faces in those pictures as they are. If not, they are obscured.
        sheet: A folder that gets a contact sheet of the first frames.
        progress: Receives the number of items done, and their total.

    Returns:
        Each frame's boxes and counts. Frames that cannot be read are among its problems.

    Raises:
        RetailkitError: No frame can be read, or `annotated` holds something else.
    """
    footage, products = open_footage(frames), ProductDetector(classifier, detector, min_confidence)
    faces = open_face_detector() if annotated and not keep_faces else None
    images, tiles, problems = [], list[Tile](), list[Problem]()
    with ExitStack() as stack:
        folder = annotated and OutputFolder(Path(annotated), "predict", path_of(frames), keep_outdated=True)
        output = stack.enter_context(folder) if folder else None
        for file, pixels, *_ in (frame for each in footage for frame in whole_frames(each, problems, progress)):
            boxes = products.detect(pixels)
            images.append(FrameProducts.of(file, boxes))
            pixels = obscured(pixels, faces.look(pixels).faces[:, :4]) if faces else pixels
            if output:
                drawn = draw_boxes(pixels, boxes, products.classes, max(pixels.shape))
                output.write(file if file.endswith(".jpg") else f"{file}.jpg", encode_image(drawn))
            if sheet and len(tiles) < LARGE_TILES:
                tiles.append(Tile(draw_boxes(pixels, boxes, products.classes, LARGE_TILE_PX), file))
    require_frames(images, frames, problems)
    name = f"{path_of(frames).resolve().stem}-boxes"
    saved = save_sheet(contact_sheet(tiles, 3, LARGE_TILE_PX), Path(sheet), name) if sheet else None
    return BoxesResult(tuple(images), saved, problems=tuple(problems))


def require_frames(read: Sequence[object], frames: DatasetLike, problems: Iterable[Problem]) -> None:
    if not read:
        example = "".join(f"; for example, {problem}" for problem in list(problems)[:1])
        raise FileError(path_of(frames), f"holds no frame that can be read{example}")
