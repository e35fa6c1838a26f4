"""Runs an exported model, with no torch."""

from retailkit.predict.classifier import Classifier, ModelCard, Prediction
from retailkit.predict.job import PredictResult, predict_images
from retailkit.predict.onnx_model import open_model

__all__ = ["Classifier", "ModelCard", "PredictResult", "Prediction", "open_model", "predict_images"]
