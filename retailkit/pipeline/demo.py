"""The demo was released as part of this package."""

from retailkit.demo.walkthrough import DemoResult, run_demo

__all__ = ["DemoResult", "run_demo"]
