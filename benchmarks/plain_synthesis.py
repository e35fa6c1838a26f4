"""The paper's steps, written plainly: the baseline for speed, and the reference that tests hold the fast path to."""

import cv2
import numpy as np


def paste(image: np.ndarray, hand: np.ndarray, params: dict) -> np.ndarray:
    """Float blending of one straight-alpha RGBA hand, cropped to its opaque pixels, inside its own turned box."""
    hand = hand[:, ::-1] if params["flip"] else hand
    height, width = hand.shape[:2]
    corners = np.array([(-1, -1), (1, -1), (-1, 1), (1, 1)]) / 2
    turn = cv2.getRotationMatrix2D((0, 0), params["angle_deg"], 1)[:, :2]
    placed = corners * params["size_wh"] @ turn.T + params["centre_xy"] - 0.5
    left, top = np.maximum(placed.min(axis=0) - 2, 0).astype(int)
    right, bottom = np.minimum(placed.max(axis=0) + 3, image.shape[1::-1]).astype(int)
    if right <= left or bottom <= top:
        return image
    own = (corners + 0.5) * (width, height) - 0.5
    matrix = cv2.getAffineTransform(np.float32(own[:3]), np.float32(placed[:3] - (left, top)))
    warped = cv2.warpAffine(hand, matrix, (right - left, bottom - top)).astype(np.float32)
    alpha = warped[..., 3:] / 255
    out = image.astype(np.float32)
    out[top:bottom, left:right] = alpha * warped[..., :3] + (1 - alpha) * out[top:bottom, left:right]
    return out.round().astype(np.uint8)


def blur(image: np.ndarray, length: int) -> np.ndarray:
    if length < 2:
        return image
    kernel = np.zeros((length, length))
    kernel[(length - 1) // 2] = 1 / length
    return cv2.filter2D(image, -1, kernel)


def noise(image: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return np.clip(image + rng.normal(0, sigma, image.shape), 0, 255).round().astype(np.uint8)
