"""The hand step: scale, rotate and paste cut-outs over a product."""

import math
from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from retailkit.imaging.images import Pixels
from retailkit.imaging.opencv import cv2
from retailkit.synth.bank import HandBank
from retailkit.synth.draws import random_int, uniform
from retailkit.synth.recipe import HandSettings

MARGIN = 0.1
_ALPHA_BITS = np.array([0, 0, 0, 255], np.uint8).view(np.uint32)[0]
_STRIP_PIXELS = 2**18
_LAYER_FROM = 1.4


class HandParams(TypedDict):
    """`size_wh` is before rotation; `angle_deg` is anticlockwise, after any flip."""

    file: str
    hash: str
    size_rate: float
    size_wh: list[float]
    angle_deg: float
    centre_xy: list[float]
    flip: bool
    tone: float


def hand_scale(hand_wh: tuple[int, int], product_wh: tuple[int, int]) -> float:
    """The paper's rule: 0.75 of the product's longer side, or, if the hand is then too broad, 1.2 of the shorter."""
    along, across = (1, 0) if product_wh[1] >= product_wh[0] else (0, 1)
    scale = 0.75 * product_wh[along] / hand_wh[along]
    return scale if scale * hand_wh[across] <= product_wh[across] else 1.2 * product_wh[across] / hand_wh[across]


def draw_hands(
    settings: HandSettings, bank: HandBank, size_wh: tuple[int, int], rng: np.random.Generator
) -> list[HandParams]:
    drawn: list[HandParams] = []
    for _ in range(random_int(rng, settings.count)):
        hand = bank[random_int(rng, (0, len(bank) - 1))]
        rate, angle = uniform(rng, settings.size_rate), uniform(rng, settings.angle_deg)
        scale = rate * hand_scale((hand.width, hand.height), size_wh)
        width, height = hand.width * scale, hand.height * scale
        cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
        # The rotated box slides inside the canvas or, where it is the larger, the canvas slides inside the box.
        centre = [
            round(side / 2 + (rng.random() - 0.5) * ((1 + 2 * MARGIN) * side - box), 2)
            for side, box in ((size_wh[0], width * cos + height * sin), (size_wh[1], width * sin + height * cos))
        ]
        drawn.append(
            {
                "file": hand.file,
                "hash": hand.hash,
                "size_rate": rate,
                "size_wh": [max(round(width, 2), 0.01), max(round(height, 2), 0.01)],
                "angle_deg": angle,
                "centre_xy": centre,
                "flip": rng.random() < settings.flip,
                "tone": uniform(rng, settings.tone),
            }
        )
    return drawn


def paste_hands(image: Pixels, hands: list[HandParams], bank: HandBank) -> Pixels:
    """A new image with the hands on it, later ones on top."""
    if not hands:
        return image.copy()
    # Four channels, because OpenCV warps those fastest and the blend can then use the warped hand as it is.
    canvas = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    height, width = image.shape[:2]
    enlarged = min(hand["size_wh"][0] / bank.sprite(hand["hash"]).pixels.shape[1] for hand in hands)
    if enlarged < _LAYER_FROM:
        for hand in hands:
            for area, warped in _strips(canvas, hand, bank, (1, 1)):
                _cover_opaque(area, warped)
    else:
        # Rotation is the slowest step. So hands with less detail than the photo are rotated and stacked at their own
        # resolution, and enlarged together once.
        layer: Pixels = np.zeros((math.ceil(height / enlarged), math.ceil(width / enlarged), 4), np.uint8)
        for number, hand in enumerate(hands):
            for area, warped in _strips(layer, hand, bank, (layer.shape[1] / width, layer.shape[0] / height)):
                area[:] = alpha_over(area, warped) if number else warped
        layer, rows = cv2.resize(layer, (width, height)), max(1, _STRIP_PIXELS // width)
        for top in range(0, height, rows):
            _cover_opaque(canvas[top : top + rows], layer[top : top + rows])
    return cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB)


def _strips(
    canvas: Pixels, hand: HandParams, bank: HandBank, zoom_xy: tuple[float, float]
) -> Iterator[tuple[Pixels, Pixels]]:
    """Parts of the canvas that the hand touches, each with the hand warped to fit it. Strips bound the memory used."""
    sprite = bank.sprite(hand["hash"])
    shrinking = max(sprite.pixels.shape[:2]) / max(max(hand["size_wh"]) * zoom_xy[0], 1)
    if shrinking >= 2:  # bilinear sampling alone would skip pixels
        sprite = bank.sprite(hand["hash"], int(math.log2(shrinking)))
    pixels = _toned(sprite.pixels, hand["tone"]) if hand["tone"] else sprite.pixels
    matrix = _placement(hand, pixels.shape[1], pixels.shape[0], zoom_xy)
    left, top, width, height = cv2.boundingRect(cv2.transform(sprite.outline, matrix))
    reach = int(1.5 * hand["size_wh"][0] * zoom_xy[0] / pixels.shape[1]) + 1  # how far interpolation spreads an edge
    right, bottom = min(left + width + reach, canvas.shape[1]), min(top + height + reach, canvas.shape[0])
    left, top = max(left - reach, 0), max(top - reach, 0)
    if right <= left:
        return
    rows = max(1, _STRIP_PIXELS // (right - left))
    matrix[0, 2] -= left
    matrix[1, 2] -= top
    for y in range(top, bottom, rows):
        area = canvas[y : min(y + rows, bottom), left:right]
        yield area, cv2.warpAffine(pixels, matrix, (area.shape[1], area.shape[0]))
        matrix[1, 2] -= rows


def alpha_over(under: Pixels, over: Pixels) -> Pixels:
    """under × (1 - alpha) + over, both premultiplied."""
    through = cv2.merge([cv2.bitwise_not(cv2.extractChannel(over, 3))] * 4)
    return cv2.add(cv2.multiply(under, through, scale=1 / 255), over)


def _cover_opaque(under: Pixels, over: Pixels) -> None:
    """`stacked`, in place and faster: an opaque background gets the alpha 255 - alpha, and is premultiplied."""
    words = over.view(np.uint32) & _ALPHA_BITS
    words ^= under.view(np.uint32)
    cv2.add(cv2.cvtColor(words.view(np.uint8), cv2.COLOR_RGBA2mRGBA), over, under)


def _placement(hand: HandParams, width: int, height: int, zoom_xy: tuple[float, float]) -> Pixels:
    """The affine map from the sprite's pixel indices to those of the image, zoomed."""
    cos, sin = math.cos(math.radians(hand["angle_deg"])), math.sin(math.radians(hand["angle_deg"]))
    wide, tall = hand["size_wh"][0] / width * (-1 if hand["flip"] else 1), hand["size_wh"][1] / height
    rows = zip((cos * wide, -sin * wide), (sin * tall, cos * tall), hand["centre_xy"], zoom_xy, strict=True)
    return np.array(
        [(a * z, b * z, (centre - a * (width - 1) / 2 - b * (height - 1) / 2) * z - 0.5) for a, b, centre, z in rows]
    )


def _toned(premultiplied: Pixels, tone: float) -> Pixels:
    """Less or more melanin, which takes blue more than red."""
    gains = [gain**tone for gain in (1.9, 2.3, 2.6)]
    toned = cv2.transform(premultiplied, np.diag([*gains, 1.0]))
    if tone > 0:  # premultiplied colour must not outshine its alpha
        toned[..., :3] = np.minimum(toned[..., :3], toned[..., 3:])
    return toned
