"""Measures of images, and groups of them that must stay together."""

__all__: list[str] = []
