from .boxes import Box, LabelledImage, LabelSet
from .check import LabelCheckResult, check_labels
from .convert import ConvertResult, convert_labels
from .crop import CropResult, crop_labels
from .reading import read_labels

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
