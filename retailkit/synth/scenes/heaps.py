"""Lays packs on a counter, and hands over them.

The unit of length is the longer side of a large pack. The counter is the plane z = 0, seen from above, and the source's
own product lies on top at the origin.
"""

import cmath
import math
from collections.abc import Iterator, Sequence

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.synth.hand_bank import HandBank
from retailkit.synth.hand_pasting import dressed
from retailkit.synth.layers import with_shadow
from retailkit.synth.scenes import fittings
from retailkit.synth.scenes.canvas import Camera, Canvas, Placement, turning, upright
from retailkit.synth.scenes.crumpling import draw_crumple
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.scenes.pose import warp_similar
from retailkit.synth.steps import Params, random_int, random_item, uniform

_TRIES = 12  # places that are tried for a pack, to find one that is clear enough of the others
_HIGHEST = 0.3  # that a pack lies above the counter; from higher up it would slide off
_HAND_SHADOW = 0.4  # its opacity, which is below a half so that it hides nothing


def paint_counter(
    canvas: Canvas, packs: Sequence[Pack], bank: HandBank, params: Params, rng: np.random.Generator
) -> None:
    """`packs` begin with the source's own, and `params` are as the counter step drew them."""
    left, top, right, bottom = canvas.camera.field_of_view(0)
    for _ in range(random_int(rng, (0, 3))):  # mats, a scanner's plate and slips of paper, which are no products
        x, y, half = uniform(rng, (left, right)), uniform(rng, (top, bottom)), uniform(rng, (0.2, 1.2))
        is_paper = half < 0.45
        plate = fittings.sheet(fittings.material(rng), (256, 256), tuple(rng.uniform(0.8, 1.1, 3)))
        corners = upright((-half, -half * 0.6, half, half * 0.6)) @ turning(0, 0, 360 * rng.random() * is_paper)
        canvas.paint(fittings.price_tag((144, 72), rng) if is_paper else plate, corners + np.array([x, y, 0]))
    shadow, to_lamp = uniform(rng, (0.45, 0.9)), cmath.rect(uniform(rng, (0.3, 0.95)), 2 * math.pi * rng.random())
    for placement in _heap(canvas.camera, packs, params, rng):
        canvas.place(placement, shadow, to_lamp)
    for hand in params["hands"]:
        canvas.cover(_hand_layer(canvas.camera, hand, bank, to_lamp))


def _heap(camera: Camera, packs: Sequence[Pack], params: Params, rng: np.random.Generator) -> Iterator[Placement]:
    """From the bottom up. A pack rests on those that it overlaps, and so is raised and tilted."""
    chosen = [*(random_item(rng, packs) for _ in range(params["products"] - 1)), packs[0]]
    sizes = {pack: _size(pack, rng) for pack in packs}
    usual = float(np.mean([max(size) for size in sizes.values()]))
    places = _places(camera, len(chosen), usual * params["spacing"], rng)[::-1]
    heights: list[float] = []
    for number, (pack, place) in enumerate(zip(chosen, places, strict=True)):
        under = [height for height, other in zip(heights, places, strict=False) if abs(other - place) < 0.7 * usual]
        heights.append(min(max(under, default=0) / 2 + (sizes[pack][2] or 0.1), _HIGHEST))
        yaw, pitch = rng.uniform(-1, 1, 2) * (25 if under else 4)
        turn = turning(yaw, pitch, 360 * rng.random())
        light = rng.uniform(0.85, 1.1, 4) * (0.85 + 0.15 * (number + 1) / len(chosen))
        spin_deg = uniform(rng, (-50, 50)) if pack.shape == "bottle" else None
        middle, crumple = (place.real, place.imag, -heights[-1]), draw_crumple(params["crumple"], rng)
        yield Placement(pack, middle, sizes[pack], turn, light.tolist(), crumple, spin_deg)


def _size(pack: Pack, rng: np.random.Generator) -> tuple[float, float, float]:
    """A packshot does not tell how large its product is, so each gets a size for this scene."""
    rows, columns = pack.pixels(64).shape[:2]
    scale = uniform(rng, (0.4, 0.7) if pack.shape == "loose" else (0.65, 1)) / max(rows, columns)
    depth = min(rows, columns) * uniform(rng, (0.15, 0.6)) if pack.shape == "box" else 0
    return columns * scale, rows * scale, depth * scale


def _places(camera: Camera, number: int, spacing: float, rng: np.random.Generator) -> list[complex]:
    """The heap grows from the origin: each pack lies about `spacing` from an earlier one, and if it can in view."""
    left, top, right, bottom = camera.field_of_view(0)
    places = np.zeros(1, complex)
    while len(places) < number:
        tried = rng.choice(places, _TRIES) + spacing * rng.uniform(1, 1.4, _TRIES) * np.exp(7j * rng.random(_TRIES))
        room = np.abs(tried[:, None] - places).min(1).clip(0, spacing)
        is_in_view = (left < tried.real) & (tried.real < right) & (top < tried.imag) & (tried.imag < bottom)
        places = np.append(places, tried[np.argmax(room * is_in_view)])
    return places.tolist()


def _hand_layer(camera: Camera, hand: Params, bank: HandBank, to_lamp: complex) -> Image:
    """A hand that reaches for the source's own product, and its shadow. Its arm runs out of the picture."""
    (width, height), length_px = camera.size_wh, hand["length"] * camera.unit_px
    arm = dressed(bank.arm(hand["hand"], length_px), hand["tone"], hand["glove"])
    pixels, axis = (arm.pixels[::-1], len(arm.pixels) - 1 - arm.axis_px) if hand["flip"] else (arm.pixels, arm.axis_px)
    outward = cmath.rect(1, math.radians(hand["angle_deg"]))
    step = -outward * length_px / (pixels.shape[1] - arm.wrist_px)
    origin = camera.project(np.zeros((1, 3)))
    assert origin is not None  # the camera looks at it
    tips_at = origin[0] + outward * camera.unit_px * 0.7 * (1.3 - hand["reach"])
    corner = tips_at - step * (pixels.shape[1] + 1j * axis)
    layer = warp_similar(pixels, corner, step, max(width, height), cv2.BORDER_REPLICATE)
    return with_shadow(np.ascontiguousarray(layer[:height, :width]), _HAND_SHADOW, 1 + round(length_px / 10), to_lamp)
