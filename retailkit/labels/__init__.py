"""Boxes in labelImg's formats (YOLO, Pascal VOC, CreateML) and in COCO."""

from retailkit.labels.boxes import Box, LabelledImage, LabelSet
from retailkit.labels.check import LabelCheckResult, check_labels
from retailkit.labels.convert import ConvertResult, convert_labels
from retailkit.labels.crop import CropResult, crop_labels
from retailkit.labels.reading import read_labels

__all__ = [
    "Box",
    "ConvertResult",
    "CropResult",
    "LabelCheckResult",
    "LabelSet",
    "LabelledImage",
    "check_labels",
    "convert_labels",
    "crop_labels",
    "read_labels",
]
