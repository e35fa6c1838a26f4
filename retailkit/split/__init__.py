"""Splits crops or frames into training, validation and test sets that do not leak, and audits any split."""

from retailkit.split.audit import Leak, audit_split
from retailkit.split.report import SplitResult
from retailkit.split.splitting import split_dataset

__all__ = ["Leak", "SplitResult", "audit_split", "split_dataset"]
