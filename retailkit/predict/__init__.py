"""Runs an exported model, and adds products to one, with no torch."""

from retailkit.predict.classifier import Classifier, ModelCard, Prediction
from retailkit.predict.enrol import EnrolResult, enrol_products
from retailkit.predict.image_prediction import PredictResult, predict_images
from retailkit.predict.onnx_model import open_model

__all__ = [
    "Classifier",
    "EnrolResult",
    "ModelCard",
    "PredictResult",
    "Prediction",
    "enrol_products",
    "open_model",
    "predict_images",
]
