"""Datasets on disk: finding, reading and safely writing them."""

from retailkit._core.parallel import parallel_map
from retailkit.data.dataset import Dataset
from retailkit.data.results import DatasetResult, Result
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter
from retailkit.imaging.images import MAX_PIXELS, read_image
from retailkit.project.products import Product
from retailkit.project.project import Project

__all__ = [
    "MAX_PIXELS",
    "Dataset",
    "DatasetResult",
    "DatasetWriter",
    "Product",
    "Project",
    "Result",
    "Sample",
    "parallel_map",
    "read_image",
]
