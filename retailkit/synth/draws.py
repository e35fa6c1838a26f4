"""Draws from a recipe's ranges. Only `rng.random()` is used: its stream is the same in every NumPy version."""

import numpy as np


def uniform(rng: np.random.Generator, span: tuple[float, float]) -> float:
    """Rounded, so that the manifest holds exactly the value that was used, and briefly."""
    low, high = span
    return low if low == high else round(low + (high - low) * rng.random(), 4)


def random_int(rng: np.random.Generator, span: tuple[float, float]) -> int:
    """Both ends are included."""
    low, high = span
    return int(low) + int((high - low + 1) * rng.random())
