"""Measures of images: their blur and difficulty, and which of them must stay together."""

from retailkit.measure.blur import estimate_blur
from retailkit.measure.grade import Grade, GradeResult, grade_dataset

__all__ = ["Grade", "GradeResult", "estimate_blur", "grade_dataset"]
