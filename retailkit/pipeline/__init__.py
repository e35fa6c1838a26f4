"""Jobs that join several stages."""

from retailkit.pipeline.catalogue import CatalogueResult, train_from_catalogue
from retailkit.pipeline.check import CheckResult, check_dataset
from retailkit.pipeline.demo import DemoResult, run_demo

__all__ = ["CatalogueResult", "CheckResult", "DemoResult", "check_dataset", "run_demo", "train_from_catalogue"]
