"""Finds the wrong labels, junk and duplicates in a dataset."""

from retailkit.clean.findings import Finding
from retailkit.clean.job import CleanResult, clean_dataset

__all__ = ["CleanResult", "Finding", "clean_dataset"]
