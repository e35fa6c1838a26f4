"""Drawn packs, as packshots and in a shop."""

import cv2
import numpy as np
from PIL import Image

from retailkit.demo.products import PRODUCTS
from tests.samples import photo

NAMES = [name for name, *_ in PRODUCTS]


def packshot(front):
    return np.pad(front, ((20, 20), (20, 20), (0, 0)), constant_values=255)


def in_shop(front, seed, size=(400, 320)):
    """The pack turned, tilted and dimmed on a coloured background, and its true box."""
    rng = np.random.default_rng(seed)
    height, width = front.shape[:2]
    corners = np.array([0, width, width + 1j * height, 1j * height])
    seen = (
        (corners - corners.mean()) * 0.55 * min(size) / max(height, width) * 1.3 * np.exp(1j * rng.uniform(-0.5, 0.5))
    )
    seen = np.stack([seen.real, seen.imag], 1) + np.divide(size, 2) + rng.uniform(-8, 8, (4, 2))
    matrix = cv2.getPerspectiveTransform(np.float32([corners.real, corners.imag]).T.copy(), np.float32(seen))
    image = cv2.warpPerspective(front, matrix, size, photo(seed, *size), borderMode=cv2.BORDER_TRANSPARENT)
    return (image * (0.85, 0.8, 0.7)).astype(np.uint8), (*seen.min(0), *seen.max(0))


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=92)
