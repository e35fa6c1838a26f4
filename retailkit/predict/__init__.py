"""Runs an exported model, and adds products to one, with no torch."""

from retailkit.predict.classifier import Classifier, ModelCard, Prediction, open_model
from retailkit.predict.enrol import EnrolResult, enrol_products
from retailkit.predict.image_prediction import PredictResult, predict_images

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
