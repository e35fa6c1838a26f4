"""Writes a dataset as a self-contained folder that other tools load."""

from retailkit.publish.publishing import PublishResult, publish_dataset

__all__ = ["PublishResult", "publish_dataset"]
