"""Pastes hands over an image: with forearms, or bare as in the paper and in releases before 0.3."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image, Transform
from retailkit.synth.hand_bank import ArmSprite, HandBank, gloved
from retailkit.synth.layers import alpha_over, cover_opaque, scaled_colour
from retailkit.synth.steps import Params, random_item

_STRIP_PIXELS = 2**18  # warped at once, which bounds the memory used
_LAYER_FROM = 1.4  # the enlargement from which bare hands are stacked on a layer of their own
_GLOVES = (70, 130, 220), (120, 100, 200), (235, 235, 228), (35, 35, 40), (235, 205, 70)  # nitrile, latex and rubber


def paste_hands(image: Image, hands: list[Params], bank: HandBank) -> Image:
    """A new image with the hands on it, later ones on top."""
    # Four channels, because OpenCV warps those fastest and the blend can then use the warped hand as it is.
    canvas = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    height, width = image.shape[:2]
    enlarged = min(hand["size_wh"][0] / bank.sprite(hand["hash"]).pixels.shape[1] for hand in hands)
    if enlarged < _LAYER_FROM:
        for hand in hands:
            for area, warped in _strips(canvas, hand, bank, (1, 1)):
                cover_opaque(area, warped)
    else:
        # Rotation is the slowest step. So hands with less detail than the photo are rotated and stacked at their own
        # resolution, and enlarged together once.
        layer: Image = np.zeros((math.ceil(height / enlarged), math.ceil(width / enlarged), 4), np.uint8)
        for number, hand in enumerate(hands):
            for area, warped in _strips(layer, hand, bank, (layer.shape[1] / width, layer.shape[0] / height)):
                area[:] = alpha_over(area, warped) if number else warped
        layer, rows = cv2.resize(layer, (width, height)), max(1, _STRIP_PIXELS // width)
        for top in range(0, height, rows):
            cover_opaque(canvas[top : top + rows], layer[top : top + rows])
    return cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB)


def _strips(canvas: Image, hand: Params, bank: HandBank, zoom_xy: tuple[float, float]) -> Iterator[tuple[Image, Image]]:
    """Parts of the canvas that the hand touches, each with the hand warped to fit it."""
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


def _placement(hand: Params, width: int, height: int, zoom_xy: tuple[float, float]) -> Transform:
    """The affine map from the sprite's pixel indices to those of the image, zoomed."""
    cos, sin = math.cos(math.radians(hand["angle_deg"])), math.sin(math.radians(hand["angle_deg"]))
    wide, tall = hand["size_wh"][0] / width * (-1 if hand["flip"] else 1), hand["size_wh"][1] / height
    rows = zip((cos * wide, -sin * wide), (sin * tall, cos * tall), hand["centre_xy"], zoom_xy, strict=True)
    return np.array(
        [(a * z, b * z, (centre - a * (width - 1) / 2 - b * (height - 1) / 2) * z - 0.5) for a, b, centre, z in rows]
    )


def _toned(premultiplied: Image, tone: float) -> Image:
    """Less or more melanin, which takes blue more than red."""
    return scaled_colour(premultiplied, [gain**tone for gain in (1.9, 2.3, 2.6)])


def arm_layer(hands: Sequence[Params], bank: HandBank, size_wh: tuple[int, int], zoom: float) -> Image:
    """Hands with their forearms as one premultiplied layer, which spans a picture of `size_wh` at about `zoom`."""
    width, height = (max(1, round(side * zoom)) for side in size_wh)
    layer, zoom_xy = None, (width / size_wh[0], height / size_wh[1])
    for hand in hands:
        arm = dressed(bank.arm(hand["hash"], max(hand["size_wh"]) * zoom), hand["tone"], hand.get("glove"))
        warped = _warped_arm(arm.pixels, arm_placement(hand, arm, zoom_xy), width, height)
        layer = warped if layer is None else alpha_over(layer, warped)
    return np.zeros((height, width, 4), np.uint8) if layer is None else layer


def _warped_arm(pixels: Image, matrix: Transform, width: int, height: int) -> Image:
    """The forearm is first drawn out to the layer's edge: a warp that replicates the border is three times slower."""
    across, down, start = cv2.invertAffineTransform(matrix)[0].tolist()
    longer = math.ceil(1 - start - min(across * width, 0) - min(down * height, 0))
    if longer > 4 * pixels.shape[1]:  # a tiny hand in a large picture
        return cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    if longer > 0:
        pixels = cv2.copyMakeBorder(pixels, 0, 0, longer, 0, cv2.BORDER_REPLICATE)
        matrix[:, 2] -= longer * matrix[:, 0]
    return cv2.warpAffine(pixels, matrix, (width, height))


def arm_placement(hand: Params, arm: ArmSprite, zoom_xy: tuple[float, float]) -> Transform:
    return _placement(hand, 1, 1, zoom_xy) @ arm.to_hand


def dressed(arm: ArmSprite, tone: float, glove: Sequence[int] | None) -> ArmSprite:
    arm = arm._replace(pixels=_toned(arm.pixels, tone)) if tone else arm
    return gloved(arm, glove) if glove else arm


def draw_glove(chance: float, rng: np.random.Generator) -> list[int] | None:
    return list(random_item(rng, _GLOVES)) if chance and rng.random() < chance else None
