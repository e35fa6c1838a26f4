"""Jobs that join several stages. Each is imported when it is asked for, since together they import every stage."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retailkit.demo.job import DemoResult, run_demo
    from retailkit.pipeline.catalogue import CatalogueResult, train_from_catalogue
    from retailkit.pipeline.check import CheckResult, check_dataset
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


def __getattr__(name: str) -> object:
    for job in "catalogue", "check", "demo", "status":
        if name in __all__ and job in name.lower():
            return getattr(import_module(f"{__name__}.{job}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
