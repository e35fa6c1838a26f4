"""Datasets on disk: finding, reading and safely writing them."""

from retailkit.data.dataset import Dataset
from retailkit.data.images import MAX_PIXELS, read_image
from retailkit.data.manifest import Sample
from retailkit.data.parallel import parallel_map
from retailkit.data.products import Product
from retailkit.data.project import Project
from retailkit.data.writer import DatasetWriter

__all__ = ["MAX_PIXELS", "Dataset", "DatasetWriter", "Product", "Project", "Sample", "parallel_map", "read_image"]
