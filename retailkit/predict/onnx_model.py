"""An exported model: one ONNX file whose metadata holds its card. See docs/formats.md."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from retailkit._core.records import RecordFormat
from retailkit._core.runtimes import open_session
from retailkit._core.types import Pixels, StrPath
from retailkit.errors import FileError
from retailkit.predict.classifier import Classifier, ModelCard, Scores

KEY = "retailkit"
_FORMAT = RecordFormat("classifier", "give the file that `retailkit export` wrote")
INPUT = "images"


def card_text(card: ModelCard) -> str:
    """The card, with its rules in words for those who run the file without retailkit."""
    side = round(card.size_px / card.centre_crop)
    preprocessing = (
        f"Resize the upright RGB image to {side}x{side} (area mean when shrinking, else bilinear), cut out the middle "
        f"{card.size_px}x{card.size_px}, divide by 255, and give it as float32 Nx3xHxW. Normalisation is in the model."
    )
    unknown = "An image is unknown where `strangeness` is above 0." if card.finds_unknown else None
    return json.dumps(_FORMAT.stamped(asdict(card)) | {"preprocessing": preprocessing, "unknown": unknown})


def open_model(file: StrPath) -> Classifier:
    """Open an exported model. This needs the `onnx` extra, and no torch.

    Args:
        file: What `retailkit export` wrote.

    Returns:
        A classifier that runs in onnxruntime.

    Raises:
        RetailkitError: The file is not an exported model, or is from a newer retailkit.
    """
    path = Path(file)
    if not path.is_file():
        raise FileError(path, "no such file; give the .onnx file that `retailkit export` wrote")
    session = open_session(path, "running an exported model")
    try:
        about = _FORMAT.parse(session.get_modelmeta().custom_metadata_map[KEY], path)
        card = TypeAdapter(ModelCard).validate_python(about)
    except (KeyError, TypeError, ValueError) as error:
        raise FileError(path, "is not a classifier from `retailkit export`, or has lost its metadata") from error

    def forward(views: Pixels) -> Scores:
        return Scores(*session.run(list(Scores._fields), {INPUT: as_batch(views)}))

    return Classifier(card, forward)


def as_batch(views: Pixels) -> Pixels:
    return np.ascontiguousarray(views.transpose(0, 3, 1, 2), np.float32) / 255


def require_replaceable(path: Path) -> None:
    """A model is written only over another."""
    if path.is_dir():
        raise FileError(path, "is a folder; name the model's file, such as model.onnx")
    if os.path.lexists(path):
        try:
            open_model(path)
        except FileError:
            cause = "is there already, and is not an exported model; move it away or choose another name"
            raise FileError(path, cause) from None
