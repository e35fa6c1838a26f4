"""Each synthesis step on the demo's drawn packshots."""

from typing import Any

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image
from retailkit.data import Dataset
from retailkit.imaging.sheets import Tile, contact_sheet
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.transform import make_padded

_HAND = {"count": 1, "size_rate": 0.8, "min_visible": 0.5}
_BLUR = {"length": 25}
_SCENE = {"enabled": True, "span": 0.7, "turn_deg": [-10, 10], "grip": 0.0}
_PRODUCT = 2
_TILE_PX = 180
_FRAME_PX = 273  # four are as wide as six other tiles


def _frame(kind: str, **keys: Any) -> dict[str, Any]:
    return {"extends": kind, kind: {"size_px": 2 * _FRAME_PX, "aspect": 1, **keys}, "blur": {"length": 0}}


ROWS: dict[str, dict[str, Any]] = {
    "levels": {"the packshot": {}, **{level: level for level in ("E", "M", "MP", "H", "scene")}},
    "hands": {
        "count = 1": {"hands": _HAND},
        "count = 3": {"hands": _HAND | {"count": 3}},
        "size_rate = 1.4": {"hands": _HAND | {"size_rate": 1.4}},
        "gloves = 1": {"hands": _HAND | {"gloves": 1.0}},
        "forearms = false": {"hands": _HAND | {"forearms": False, "min_visible": 0.0}},
        "count = 6, min_visible = 0": {"hands": {"count": 6, "size_rate": 1.3}},
    },
    "blur": {
        "length = 8": {"blur": {"length": 8}},
        "length = 25": {"blur": _BLUR},
        'direction = "vertical"': {"blur": _BLUR | {"direction": "vertical"}},
        "direction = 45": {"blur": _BLUR | {"direction": 45}},
        "bend_deg = 170": {"blur": _BLUR | {"bend_deg": 170}},
        "length = 75": {"blur": {"length": 75}},
    },
    "camera": {
        "colour.brightness = 0.5": {"colour": {"brightness": 0.5}},
        "colour.warmth = 1.5": {"colour": {"warmth": 1.5}},
        "colour.saturation = 0.4": {"colour": {"saturation": 0.4}},
        "size.px = 48": {"size": {"px": 48}},
        "noise.sigma = 40": {"noise": {"sigma": 40}},
        "compression.quality = 5": {"compression": {"quality": 5}},
    },
    "framing": {
        "the packshot": {},
        "trim": {"trim": {"enabled": True}},
        "padding": {"padding": {"enabled": True}},
        "padding.scale = 0.6": {"padding": {"enabled": True, "scale": 0.6}},
    },
    "scenes": {
        "grip = 1": {"scene": _SCENE | {"grip": 1.0}},
        "yaw_deg = 45, sides = 1": {"scene": _SCENE | {"yaw_deg": 45, "sides": 1.0}},
        "pitch_deg = 50, sides = 1": {"scene": _SCENE | {"pitch_deg": 50, "sides": 1.0}},
        "curved = 1, glare = 1": {"scene": _SCENE | {"curved": 1.0, "glare": 1.0}},
        "clutter = 1": {"scene": _SCENE | {"clutter": 1.0}},
        "the recipe detection": "detection",
    },
    "frames": {
        "the recipe shelf": _frame("shelf", rows=4),
        "fences = 1, pitch_deg = 28": _frame("shelf", rows=3, fences=1.0, pitch_deg=28),
        "fridges = 1, yaw_deg = 30": _frame("shelf", rows=4, fridges=1.0, yaw_deg=30),
        "the recipe counter": _frame("counter", products=8, hands=1),
    },
}
"""For each picture, the recipes of its tiles by their captions."""


def gallery_row(name: str, packshots: Dataset) -> Image:
    image = packshots.read(packshots[_PRODUCT])
    tiles = [
        Tile(_made(image, Synthesiser(recipe, catalogue=packshots.root), [_PRODUCT, number]), caption)
        for number, (caption, recipe) in enumerate(ROWS[name].items())
    ]
    return contact_sheet(tiles, tile_px=_FRAME_PX if name == "frames" else _TILE_PX)


def _made(image: Image, synthesiser: Synthesiser, seed: list[int]) -> Image:
    """A whole frame is shown with its boxes."""
    picture = Picture(image, synthesiser.assets)
    made = make_padded(synthesiser, picture, np.random.default_rng(seed))
    for product in picture.products if synthesiser.recipe.is_whole_frame else ():
        left, top, right, bottom = product.box.astype(int).tolist()
        cv2.rectangle(made, (left, top), (right - 1, bottom - 1), (255, 255, 255), 2)
    return made
