"""Cuts a hand out of a green screen."""

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels

_MIN_GREEN = 0.08


def key_green(image: Pixels) -> Pixels | None:
    """The alpha (0–255) of the largest thing before a green screen, or None where there is no such screen.

    Greenness is measured against brightness, so a shadow on the screen is still screen.
    """
    red, green, blue = cv2.split(cv2.GaussianBlur(image, (3, 3), 0).astype(np.float32))
    greenness = (green - np.maximum(red, blue)) / (green + 12)
    rim = np.concatenate([greenness[0], greenness[-1], greenness[:, 0], greenness[:, -1]])
    if np.mean(rim > _MIN_GREEN) < 0.4:
        return None
    screen = min(float(np.median(rim[rim > _MIN_GREEN])), 0.4)
    alpha = np.clip((0.45 * screen - greenness) / (0.45 * screen + 0.03), 0, 1)
    solid = cv2.morphologyEx((alpha > 0.5).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    count, parts, stats, _ = cv2.connectedComponentsWithStats(solid)
    if count < 2 or stats[1:, cv2.CC_STAT_AREA].max() < 0.005 * solid.size:
        return np.zeros(solid.shape, np.uint8)
    hand = (parts == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()).view(np.uint8)
    # Inside, skin is opaque however much green it reflects. The outermost pixel is half screen, so it is dropped.
    alpha = np.maximum(alpha * hand, cv2.erode(hand, np.ones((5, 5), np.uint8)))
    soft = cv2.GaussianBlur(cv2.erode(alpha, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))), (0, 0), 0.6)
    return np.rint(255 * soft).astype(np.uint8)


def remove_spill(image: Pixels) -> Pixels:
    """Cap green at a level that skin of any tone stays under: three quarters of the way from blue up to red."""
    red, green, blue = cv2.split(image)
    return cv2.merge([red, cv2.min(green, cv2.max(cv2.addWeighted(red, 0.75, blue, 0.25, 0), blue)), blue])


def has_spill(rgba: Pixels) -> bool:
    """Whether a cut-out's edge is greener than skin can be, while its inside is not: a green glove is no spill."""
    solid = (rgba[..., 3] > 128).view(np.uint8)
    inside = cv2.erode(solid, np.ones((5, 5), np.uint8))
    red, green, blue, _ = cv2.split(rgba)
    greenish = (green > cv2.max(red, blue)).view(np.uint8)
    return bool(cv2.mean(greenish, solid - inside)[0] > 0.03 and cv2.mean(greenish, inside)[0] < 0.25)
