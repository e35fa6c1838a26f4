"""Jobs that join several stages."""

from retailkit.pipeline.check import CheckResult, check_dataset
from retailkit.pipeline.demo import DemoResult, run_demo

__all__ = ["CheckResult", "DemoResult", "check_dataset", "run_demo"]
