"""A detector that needs no training: it is told in words what products, hands and faces are."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.cache import Cache
from retailkit._core.fingerprint import digest
from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Boxes, Image, Scores
from retailkit.detect.fusion import as_boxes
from retailkit.detect.tiles import LIKELY, find_packs
from retailkit.errors import RetailkitError, missing_extra
from retailkit.imaging.conversion import ImageLike, as_rgb
from retailkit.imaging.images import shrink
from retailkit.labels.boxes import PRODUCT, Box, containment
from retailkit.video.key_frames import FLOW_SIDE_PX, Detections, changed_pixels, sample_boxes

DEFAULT_MODEL = "google/owlvit-base-patch32"
_GOODS = (
    *("product package", "bottle", "box", "can", "carton", "cup", "jar", "plastic container", "bag of snacks"),
    *("fruit", "vegetable"),
)
# Arms, people and watches are asked for only so that they are not taken for products.
_OTHERS = ("hand", "human face", "human arm", "person", "wristwatch")
_PRODUCT_SCORE = 0.015  # the least; right boxes often score little, so they are ranked by their motion later
_HAND_SCORE = 0.04  # the least for a hand
_FACE_SCORE = 0.06  # the least for a face
_HELD_CANDIDATES = 32  # the surest boxes of an image, among which a held product is looked for
_SAME_IOU = 0.5  # of two boxes that overlap more, the surer is kept
_CACHED_FRAMES = 100_000  # about nine hours of key frames
_CACHE_VERSION = 2


class OpenDetector:
    """An open-vocabulary detector. `detect` gives the products in a hand; in footage, capture also uses their motion.

    Args:
        model: An OWL-ViT or OWLv2 model, by its name on the Hugging Face hub or as a folder.
        prompts: What the products are, such as "yoghurt cup". The default covers ordinary goods.
        confidence: Boxes below this are dropped. Right ones often score below 0.1, so by default they are only ranked.
        standing: Whether `detect` also gives products that nobody holds.

    Raises:
        RetailkitError: The open extra is missing, or the model cannot be loaded.
    """

    classes = (PRODUCT,)

    def __init__(
        self, model: str = DEFAULT_MODEL, prompts: Sequence[str] = (), confidence: float = 0, standing: bool = False
    ) -> None:
        if not (find_spec("transformers") and find_spec("torch")):
            raise missing_extra("open", "the open-vocabulary detector")
        prompts = [prompts] if isinstance(prompts, str) else prompts
        if not all(prompt.strip() for prompt in prompts):
            raise RetailkitError('a prompt is empty; say what the products are, such as "yoghurt cup"')
        from retailkit.detect.owl_network import OwlNetwork

        texts = [_as_caption(text) for text in (*(prompts or _GOODS), *_OTHERS)]
        self._network = OwlNetwork(model, texts)
        self._confidence = confidence
        self._standing = standing
        files = [file_hash(path) for path in sorted(Path(model).glob("*")) if path.is_file()]
        self.identity = digest([files or model, texts])
        self._cache = Cache("sightings", "/")

    def detect(self, image: ImageLike, before: ImageLike | None = None) -> list[Box]:
        """The one or two products that hands hold in an RGB image, or with `standing` all likely ones. Where another
        frame of the same fixed camera is given as `before`, products that have moved since are preferred."""
        image, before = as_rgb(image), None if before is None else as_rgb(before)
        if self._standing:
            return as_boxes(self.packs(image), self._confidence or LIKELY)
        seen = self.look(image)
        ranks = seen.products[:, 4] * seen.touched()
        if before is not None and before.shape == image.shape:
            changed = changed_pixels(shrink(before, FLOW_SIDE_PX), shrink(image, FLOW_SIDE_PX))
            moved = sample_boxes(changed, seen.products * (len(changed) / len(image))).mean(axis=1)
            ranks *= (0.3 + 2 * moved).clip(0, 1)
        chosen: list[Array] = []
        for index in np.argsort(-ranks, kind="stable"):
            row = seen.products[index]
            is_likely = ranks[index] > max(0.02, 0.85 * ranks.max())
            if is_likely and containment([row[:4]], [other[:4] for other in chosen]).max(initial=0) < 0.6:
                chosen.append(row)
        return as_boxes(np.reshape(chosen[:2], (-1, 5)))

    def packs(self, image: Image) -> Array:
        """Every pack of a whole frame, held or not, as rows of corners and a confidence. Unlikely ones are included."""
        return find_packs(lambda view: self._look(view).products, image)

    def look(self, image: Image) -> Detections:
        """What may be a held product, a hand or a face."""
        products, hands, faces = self._look(image)
        return Detections(products[products[:, 4] >= self._confidence][:_HELD_CANDIDATES], hands, faces)

    def _look(self, image: Image) -> Detections:
        """Answers are cached, so a killed job resumes quickly."""
        key = f"{_CACHE_VERSION} {self.identity} {image.shape} {content_hash(image.tobytes())}".encode()
        stored = self._cache.get([key]).get(key)
        if stored is None:
            stored = json.dumps(_likely_boxes(*self._network.run(image))).encode()
            self._cache.put([(key, stored)], keep=_CACHED_FRAMES)
        return Detections(*(np.array(rows, float).reshape(-1, 5) for rows in json.loads(stored)))


def _as_caption(prompt: str) -> str:
    prompt = prompt.strip()
    if prompt.lower().startswith("a photo of"):
        return prompt
    return f"a photo of {'' if prompt.lower().startswith(('a ', 'an ', 'the ')) else 'a '}{prompt}"


def _likely_boxes(corners: Boxes, scores: Scores) -> list[list[list[float]]]:
    """The rows of a `Detections`, after non-maximum suppression."""
    goods, others = scores[:, : -len(_OTHERS)].max(axis=1), scores[:, -len(_OTHERS) :]
    sized = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    kinds = (
        (goods * (goods > others.max(axis=1)), _PRODUCT_SCORE),
        (others[:, 0], _HAND_SCORE),
        (others[:, 1], _FACE_SCORE),
    )
    found = []
    for own, least in kinds:
        own = own * (sized[:, 2:].min(axis=1) >= 2)
        kept = np.array(cv2.dnn.NMSBoxes(sized.tolist(), own.tolist(), least, _SAME_IOU), int).ravel()
        found.append(np.column_stack([corners, own])[kept].round(4).tolist())
    return found


def detect_in_turn(detector: Any) -> Callable[[Image], list[Box]]:
    """A detector's `detect`, for frames that come in order. The open one then compares each with the one before."""
    before: deque[Image] = deque(maxlen=1)

    def detect(image: Image) -> list[Box]:
        boxes = detector.detect(image, *before)
        before.append(image)
        return boxes

    return detect if isinstance(detector, OpenDetector) else detector.detect
