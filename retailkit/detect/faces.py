"""Finds faces, with YuNet (Wu, Peng and Yu, 2023) through OpenCV, or else with the open detector."""

import hashlib
import os
import threading
import urllib.request
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path

import numpy as np

from retailkit._core.cache import user_folder
from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.messages import logger
from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, StrPath
from retailkit._core.writing import write_atomic
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.images import shrink
from retailkit.video.key_frames import Detections

MODEL_VARIABLE = "RETAILKIT_FACE_MODEL"
_REPOSITORY = "opencv/face_detection_yunet"
_FILE = "face_detection_yunet_2023mar.onnx"
_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
_TIMEOUT_S = 20

_MIN_SCORE = 0.7  # below this, fruit and knuckles often pass for faces
_MIN_FACE_PX = 14  # nobody is recognised from a face that is less high
_SAME_FACE_IOU = 0.3
_MAX_SIDE_PX = 2048  # keeps a phone's photo to a third of a second
_MAX_FACE_PX = 400  # YuNet was trained on smaller faces, so a larger image is also searched scaled down
_SCALE_STEP = 3

_network_lock = threading.Lock()  # the network keeps the size of its input, and cameras share it


class YuNet:
    """A face detector of 230 KB, which takes about 10 ms for a crop. It can be sent to worker processes."""

    def __init__(self, path: Path) -> None:
        self._model = read_bytes(path)
        self.identity = f"YuNet {content_hash(self._model)}"
        try:
            self.look(np.zeros((32, 32, 3), np.uint8))
        except cv2.error as error:
            raise FileError(path, f"is not a YuNet model; take {_FILE} from {_REPOSITORY} on Hugging Face") from error

    def look(self, image: Image) -> Detections:
        """The faces in an RGB image. It sees no products and no hands."""
        sides_px = [min(max(image.shape[:2]), _MAX_SIDE_PX)]
        while sides_px[-1] > _MAX_FACE_PX:
            sides_px.append(sides_px[-1] // _SCALE_STEP)
        rows = np.vstack([self._faces_at(image, side_px) for side_px in sides_px])
        rows = rows[rows[:, 3] >= _MIN_FACE_PX]
        kept = cv2.dnn.NMSBoxes(rows[:, :4].tolist(), rows[:, 4].tolist(), _MIN_SCORE, _SAME_FACE_IOU)
        faces = rows[np.array(kept, int).ravel()]
        faces[:, 2:4] += faces[:, :2]
        return Detections(products=np.zeros((0, 5)), hands=np.zeros((0, 5)), faces=faces)

    def _faces_at(self, image: Image, side_px: int) -> Array:
        """Rows of (left, top, width, height, score), in the pixels of `image`."""
        small = cv2.cvtColor(shrink(image, side_px), cv2.COLOR_RGB2BGR)
        with _network_lock:
            network = _network(self._model)
            network.setInputSize(small.shape[1::-1])
            found = network.detect(small)[1]
        if found is None:
            return np.zeros((0, 5))
        return np.column_stack([found[:, :4].astype(float) * max(image.shape[:2]) / side_px, found[:, -1]])


FaceDetector = YuNet | OpenDetector


def open_face_detector(model: StrPath | bool = True) -> FaceDetector:
    """`model` is YuNet's file or an open-vocabulary model. True means the one that `RETAILKIT_FACE_MODEL` names, or
    else YuNet, which is downloaded once; where it cannot be, the open detector stands in.

    Raises:
        RetailkitError: No detector can be had.
    """
    named = os.environ.get(MODEL_VARIABLE) if isinstance(model, bool) else os.fspath(model)
    if named:
        return YuNet(Path(named)) if named.lower().endswith(".onnx") else OpenDetector(named)
    try:
        return YuNet(_downloaded_yunet())
    except (OSError, HTTPException) as error:
        cause = f"the face detector {_REPOSITORY} could not be downloaded from Hugging Face ({error})"
    try:
        detector = OpenDetector()
    except RetailkitError as error:
        raise RetailkitError(
            f"faces cannot be obscured: {cause}. Fetch its {_FILE} elsewhere and set {MODEL_VARIABLE} to that file, "
            f"or leave faces as they are with `keep_faces`. The open detector can stand in, but {error}"
        ) from error
    logger.warning(f"Note: {cause}, so the open detector finds the faces, which takes seconds an image.")
    return detector


def _downloaded_yunet() -> Path:
    path = user_folder("models") / _FILE
    if not path.exists():
        if os.environ.get("HF_HUB_OFFLINE", "0").lower() not in ("", "0", "false"):
            raise OSError("HF_HUB_OFFLINE is set")
        logger.warning(f"Downloading the face detector {_REPOSITORY} (230 KB) from Hugging Face")
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        with urllib.request.urlopen(f"{hub}/{_REPOSITORY}/resolve/main/{_FILE}", timeout=_TIMEOUT_S) as response:
            data = response.read()
        if hashlib.sha256(data).hexdigest() != _SHA256:
            raise OSError("the answer is not that model")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomic(path, data)
    return path


@lru_cache(1)
def _network(model: bytes) -> cv2.FaceDetectorYN:
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # OpenCV 5 warns of its own defaults
    try:
        weights, no_config = np.frombuffer(model, np.uint8), np.zeros(0, np.uint8)
        return cv2.FaceDetectorYN.create("onnx", weights, no_config, (320, 320), _MIN_SCORE, _SAME_FACE_IOU)
    finally:
        cv2.utils.logging.setLogLevel(level)
