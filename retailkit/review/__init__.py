"""A local page for correcting difficulties and labels."""

from retailkit.review.server import ReviewServer

__all__ = ["ReviewServer"]
