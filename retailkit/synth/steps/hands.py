"""The hand step: scale, rotate and paste cut-outs over a product."""

import math
from functools import cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Mask
from retailkit.labels.boxes import pixel_box
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.hand_pasting import arm_layer, arm_placement, draw_glove, paste_hands
from retailkit.synth.layers import cover_rgb
from retailkit.synth.picture import Picture
from retailkit.synth.steps import (
    RANGE,
    AngleRange,
    BuiltInStep,
    Params,
    probability,
    random_int,
    random_item,
    ranged,
    switch,
    uniform,
)

_MARGIN = 0.1  # of the product's side: how far the paper lets a hand's box stick out
_SHARP_HAND_PX = 384  # the hands' layer needs no more detail than an imported hand has
_BLURRED_HAND_PX = 128  # or than a blur will leave
_GRID = 32  # the cells along each side of the product on which visibility is judged
_STEP = 0.12  # of the product's side: how far a hand is drawn back at a time
_MAX_STEPS = 150  # enough to take the largest hand out of the picture
_SAFETY = 0.025  # added to the fraction that must show, since the grid is coarse
_ROUGH_SAFETY = 0.225  # in its place, where the outline is rough and the photo may show a real hand already
_Count = Annotated[int, Field(strict=True, ge=0, le=50)]
_Rate = Annotated[float, Field(strict=True, ge=0.01, le=10)]
_Tone = Annotated[float, Field(strict=True, ge=-1, le=1)]


def hand_scale(hand_wh: tuple[int, int], product_wh: tuple[float, float]) -> float:
    """The paper's rule: 0.75 of the product's longer side, or, if the hand is then too broad, 1.2 of the shorter."""
    along, across = (1, 0) if product_wh[1] >= product_wh[0] else (0, 1)
    scale = 0.75 * product_wh[along] / hand_wh[along]
    return scale if scale * hand_wh[across] <= product_wh[across] else 1.2 * product_wh[across] / hand_wh[across]


class HandSettings(BuiltInStep):
    count: Annotated[tuple[_Count, _Count], *RANGE] = ranged((0, 0), "a whole number from 0 to 50")
    size_rate: Annotated[tuple[_Rate, _Rate], *RANGE] = ranged((1.0, 1.0), "a number from 0.01 to 10")
    angle_deg: AngleRange = ranged((0.0, 360.0), "degrees from -360 to 360")
    flip: float = probability(0.0)
    tone: Annotated[tuple[_Tone, _Tone], *RANGE] = ranged((0.0, 0.0), "a number from -1 (darker) to 1 (lighter)")
    min_visible: float = Field(0.0, strict=True, ge=0, le=0.95, description="a fraction from 0 to 0.95")
    forearms: bool = switch(True)
    gloves: float = probability(0.0)

    @model_validator(mode="after")
    def _bare_hands_are_the_papers(self) -> Self:
        if not self.forearms and (self.gloves or self.min_visible):
            raise ValueError("with forearms = false, hands are pasted as in the paper; set gloves and min_visible to 0")
        return self

    def draw(self, picture: Picture, rng: np.random.Generator) -> list[Params]:
        bank, number = picture.assets.hands, random_int(rng, self.count)
        hands = [self._draw_one(bank, picture.products[0].box.tolist(), rng) for _ in range(number)]
        if hands and self.forearms:
            hands[0]["detail_px"] = _BLURRED_HAND_PX if picture.will_be_blurred else _SHARP_HAND_PX
        if hands and self.min_visible:
            _draw_back(hands, picture, self.min_visible)
        return hands

    def render(self, picture: Picture, params: list[Params]) -> None:
        if not params:
            return
        bank, products = picture.assets.hands, picture.products
        if params[0].get("forearm"):
            zoom = min(1, params[0]["detail_px"] / max(max(hand["size_wh"]) for hand in params))
            layer = arm_layer(params, bank, picture.size_wh, zoom)
            picture.image, alpha = cover_rgb(picture.image, layer), cv2.extractChannel(layer, 3)
        else:
            black, white = (paste_hands(np.full_like(picture.image, grey), params, bank)[..., 0] for grey in (0, 255))
            picture.image, alpha = paste_hands(picture.image, params, bank), 255 - cv2.subtract(white, black)
        picture.products, picture.layers = [product.covered(alpha) for product in products], None

    def _draw_one(self, bank: HandBank, box: list[float], rng: np.random.Generator) -> Params:
        """The paper's rule, for the product's box."""
        hand = random_item(rng, bank)
        sides = max(box[2] - box[0], 1), max(box[3] - box[1], 1)
        rate, angle = uniform(rng, self.size_rate), uniform(rng, self.angle_deg)
        scale = rate * hand_scale((hand.width, hand.height), sides)
        width, height = hand.width * scale, hand.height * scale
        cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
        # The rotated hand's box slides inside the product's or, where it is the larger, the other way round.
        spans = width * cos + height * sin, width * sin + height * cos
        x, y = (
            (rng.random() - 0.5) * ((1 + 2 * _MARGIN) * side - span) for side, span in zip(sides, spans, strict=True)
        )
        params: Params = {
            "file": hand.file,
            "hash": hand.hash,
            "size_rate": rate,
            "size_wh": [max(round(width, 2), 0.01), max(round(height, 2), 0.01)],  # before it is rotated
            "angle_deg": angle,  # anticlockwise, after any flip
            "centre_xy": [0, 0],
            "flip": rng.random() < self.flip,
            "tone": uniform(rng, self.tone),
        }
        if self.forearms:
            params["forearm"] = True
            across, down = arm_placement(params, bank.arm(hand.hash, 0), (1, 1))[:, 0].tolist()
            if across * x + down * y > 0:  # the hand reaches in from the nearer side, and not across the product
                x, y = -x, -y
        glove = draw_glove(self.gloves, rng)
        if glove:
            params["glove"] = glove
        params["centre_xy"] = [round((box[0] + box[2]) / 2 + x, 2), round((box[1] + box[3]) / 2 + y, 2)]
        return params


@cache
def _parts_to_keep(found_by: str) -> Array:
    """The parts of the grid of which enough must show, one mask a row. The product may be only the middle of a box,
    and may lie to one side of a salient region."""
    every, middle = slice(None), slice(_GRID // 4, -_GRID // 4)
    narrow = slice(_GRID // 3, -(_GRID // 3))
    first, second = slice(_GRID // 2), slice(_GRID // 2, None)
    windows = {
        "label": [(every, every), (middle, middle)],
        "shape": [(every, every), (middle, middle), (middle, narrow), (narrow, middle)],
        "saliency": [(middle, middle), (every, first), (every, second), (first, every), (second, every)],
    }.get(found_by, [(every, every)])
    parts = np.zeros((len(windows), _GRID, _GRID), np.float32)
    for part, window in zip(parts, windows, strict=True):
        part[window] = 1
    return parts.reshape(len(windows), -1)


def _showing_on_grid(picture: Picture) -> Mask:
    """How much of the product shows in each cell of its box."""
    product = picture.products[0]
    if product.mask is None:
        return np.ones((_GRID, _GRID), np.float32)
    mask_wh = product.mask.shape[::-1]
    left, top, right, bottom = pixel_box(tuple(product.box * np.tile(np.divide(mask_wh, picture.size_wh), 2)), mask_wh)
    inside = product.mask[top:bottom, left:right]
    return cv2.resize(inside, (_GRID, _GRID), interpolation=cv2.INTER_AREA).astype(np.float32)


def _draw_back(hands: list[Params], picture: Picture, min_visible: float) -> None:
    """Move each hand back along its arm until enough of the product shows. This is judged on a coarse grid."""
    product = picture.products[0]
    left, top, right, bottom = product.box.tolist()
    zoom = _GRID / max(right - left, 1), _GRID / max(bottom - top, 1)
    showing = _showing_on_grid(picture)
    parts = _parts_to_keep(product.found_by)
    shown = parts @ showing.ravel()
    safety = _ROUGH_SAFETY if product.found_by in ("label", "saliency") else _SAFETY
    least = shown * min((min_visible + safety) / max(product.visible, 0.01), 1)
    for later, hand in zip(range(len(hands) - 1, -1, -1), hands, strict=True):
        arm = picture.assets.hands.arm(hand["hash"], max(hand["size_wh"]) * min(zoom))
        matrix, alpha = arm_placement(hand, arm, zoom), cv2.extractChannel(arm.pixels, 3)
        (across, _, x), (down, _, y) = matrix.tolist()
        step_x, step_y = (-_STEP * _GRID * part / math.hypot(across, down) for part in (across, down))
        # Each hand leaves part of what may still be covered to the later ones.
        wanted = least + np.maximum(shown - least, 0) * later / (later + 3) - 0.01
        for steps in range(_MAX_STEPS + 1):
            matrix[0, 2], matrix[1, 2] = x - left * zoom[0] + steps * step_x, y - top * zoom[1] + steps * step_y
            covered = cv2.warpAffine(alpha, matrix, (_GRID, _GRID), borderMode=cv2.BORDER_REPLICATE)
            hidden = cv2.multiply(showing, covered, scale=1 / 255, dtype=cv2.CV_32F)
            left_shown = shown - parts @ hidden.ravel()
            if (left_shown >= wanted).all():
                break
        showing, shown = showing - hidden, left_shown
        x, y = hand["centre_xy"]
        hand["centre_xy"] = [round(x + steps * step_x / zoom[0], 2), round(y + steps * step_y / zoom[1], 2)]
