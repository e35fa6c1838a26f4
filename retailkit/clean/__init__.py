"""Finds the wrong labels, junk and duplicates in a dataset."""

from retailkit.clean.cleaning import CleanResult, clean_dataset
from retailkit.clean.findings import Finding

__all__ = ["CleanResult", "Finding", "clean_dataset"]
