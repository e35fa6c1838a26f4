"""Jobs that join several stages."""

from retailkit.pipeline.catalogue import CatalogueResult, train_from_catalogue
from retailkit.pipeline.check import CheckResult, check_dataset
from retailkit.pipeline.demo import DemoResult, run_demo
from retailkit.pipeline.status import StatusPart, StatusResult, project_status

__all__ = [
    "CatalogueResult",
    "CheckResult",
    "DemoResult",
    "StatusPart",
    "StatusResult",
    "check_dataset",
    "project_status",
    "run_demo",
    "train_from_catalogue",
]
