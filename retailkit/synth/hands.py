"""The hand step: scale, turn and paste cut-outs over a product."""

import math
from typing import TypedDict

import numpy as np

from retailkit.data.images import Pixels
from retailkit.data.opencv import cv2
from retailkit.synth.bank import HandBank
from retailkit.synth.draws import uniform, whole
from retailkit.synth.recipe import HandSettings

MARGIN = 0.1
_CLEAR = (0, 0, 0, 255)
_STRIP_PIXELS = 2**18


class HandParams(TypedDict):
    """`size_wh` is before turning; `angle_deg` is anticlockwise, after any flip."""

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
    for _ in range(whole(rng, settings.count)):
        hand = bank[whole(rng, (0, len(bank) - 1))]
        rate, angle = uniform(rng, settings.size_rate), uniform(rng, settings.angle_deg)
        scale = rate * hand_scale((hand.width, hand.height), size_wh)
        width, height = hand.width * scale, hand.height * scale
        cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
        # The turned box slides inside the canvas or, where it is the larger, the canvas slides inside the box.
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
    for hand in hands:
        _paste(canvas, hand, bank)
    return cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB)


def _paste(canvas: Pixels, hand: HandParams, bank: HandBank) -> None:
    sprite = bank.sprite(hand["hash"])
    shrinking = max(sprite.pixels.shape[:2]) / max(*hand["size_wh"], 1)
    if shrinking >= 2:  # bilinear sampling alone would skip pixels
        sprite = bank.sprite(hand["hash"], int(math.log2(shrinking)))
    pixels = _toned(sprite.pixels, hand["tone"]) if hand["tone"] else sprite.pixels
    matrix = _placement(hand, pixels.shape[1], pixels.shape[0])
    left, top, width, height = cv2.boundingRect(cv2.transform(sprite.outline, matrix))
    reach = int(1.5 * hand["size_wh"][0] / pixels.shape[1]) + 1  # how far interpolation spreads an edge pixel
    right, bottom = min(left + width + reach, canvas.shape[1]), min(top + height + reach, canvas.shape[0])
    left, top = max(left - reach, 0), max(top - reach, 0)
    if right <= left:
        return
    rows = max(1, _STRIP_PIXELS // (right - left))
    matrix[:, 2] -= left, top
    for y in range(top, bottom, rows):
        area = canvas[y : min(y + rows, bottom), left:right]
        warped = cv2.warpAffine(pixels, matrix, (area.shape[1], area.shape[0]), borderValue=_CLEAR)
        through = cv2.cvtColor(cv2.extractChannel(warped, 3), cv2.COLOR_GRAY2RGBA)
        cv2.multiply(area, through, through, scale=1 / 255)
        cv2.add(through, warped, area)
        matrix[1, 2] -= rows


def _placement(hand: HandParams, width: int, height: int) -> Pixels:
    """The affine map from the sprite's pixel indices to the image's."""
    cos, sin = math.cos(math.radians(hand["angle_deg"])), math.sin(math.radians(hand["angle_deg"]))
    wide, tall = hand["size_wh"][0] / width * (-1 if hand["flip"] else 1), hand["size_wh"][1] / height
    rows = zip((cos * wide, -sin * wide), (sin * tall, cos * tall), hand["centre_xy"], strict=True)
    return np.array([(a, b, centre - 0.5 - a * (width - 1) / 2 - b * (height - 1) / 2) for a, b, centre in rows])


def _toned(premultiplied: Pixels, tone: float) -> Pixels:
    """Less or more melanin, which takes blue more than red."""
    gains = [gain**tone for gain in (1.9, 2.3, 2.6)]
    toned = cv2.transform(premultiplied, np.diag([*gains, 1.0]))
    if tone > 0:  # premultiplied colour must not outshine its alpha
        toned[..., :3] = np.minimum(toned[..., :3], 255 - toned[..., 3:])
    return toned
