"""The hand bank: cut-outs that are decoded on demand, given a forearm, and kept ready for blending."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retailkit._core.files import read_bytes, shipped
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels, StrPath
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError
from retailkit.imaging.images import decode_with_alpha, shrink

_ARM_LENGTH, _WIDENING = 0.5, 0.25


class ArmSprite(NamedTuple):
    """Premultiplied RGBA with the fingers to the right. Its first column is the forearm, and its other borders are
    clear, so a warp that replicates the border draws the arm out of the picture.

    `to_hand` maps its pixels to the cut-out, taken as a unit square about the origin. The cut-out begins at the
    column `wrist_px`, and the forearm's axis is the row `axis_px`.
    """

    pixels: Pixels
    to_hand: Pixels
    wrist_px: int
    axis_px: float


def with_forearm(sprite: Pixels) -> ArmSprite:
    """From a premultiplied cut-out."""
    quarters = max(range(4), key=lambda each: _wrist_score(np.rot90(sprite[..., 3], each)))
    hand = np.rot90(sprite, quarters)
    height, width = hand.shape[:2]
    inset, length, room = width // 30, round(_ARM_LENGTH * width) + 2, round(_WIDENING * height / 2) + 2
    top, bottom = _longest_run(hand[:, inset, 3] > 128)
    section = hand[top:bottom, inset : inset + 3].astype(np.float32).mean(1)
    section = cv2.blur(section[:, None, :3] * 255 / np.maximum(section[:, None, 3:], 1), (1, (bottom - top) // 8 | 1))[
        :, 0
    ]

    # The wrist's own colours fade into a plain cylinder, since drawn out they would be stripes.
    along, axis = np.linspace(1, 0, length + inset)[None], room + (top + bottom - 1) / 2
    radius = (bottom - top) / 2 * (1 + _WIDENING * np.sin(along * np.pi / 2))
    across = (np.arange(height + 2 * room)[:, None] - axis) / radius
    own = section[((across.clip(-1, 1) + 1) / 2 * (len(section) - 1)).round().astype(int)]
    plain = section.mean(0) * (0.68 + 0.4 * np.sqrt(np.maximum(1 - across**2, 0)))[..., None]
    fade = np.minimum(2.5 * along, 1)[..., None]
    alpha = ((1 - np.abs(across)) * radius + 0.5).clip(0, 1)[..., None]
    pixels = np.pad(hand, ((room, room), (length, 2), (0, 0)))
    pixels[:, : length + inset] = np.dstack([(own + fade * (plain - own)).clip(0, 255) * alpha, 255 * alpha])

    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    here = np.array([(0, 0), (width, 0), (0, height)]) + (length - 0.5, room - 0.5)
    there = np.roll(corners, -quarters, 0)[[0, 1, 3]]
    to_hand = np.vstack([cv2.getAffineTransform(here.astype(np.float32), there.astype(np.float32)), (0, 0, 1)])
    return ArmSprite(pixels, to_hand, length, axis)


def gloved(arm: ArmSprite, colour: Sequence[float]) -> ArmSprite:
    """With the hand in a glove of an RGB colour, which keeps some of the skin's shading."""
    pixels, cuff = arm.pixels.copy(), arm.wrist_px + (arm.pixels.shape[1] - arm.wrist_px) // 4
    *skin, alpha = cv2.mean(pixels[:, cuff:])
    shading = 0.6 * alpha / 255 / max(sum(skin), 1)
    matrix = np.vstack([np.outer(colour, (shading, shading, shading, 0.4 / 255)), (0, 0, 0, 1)])
    glove = cv2.transform(pixels[:, cuff:], matrix)
    pixels[:, cuff:] = np.minimum(glove, glove[..., 3:])
    return arm._replace(pixels=pixels)


def _wrist_score(alpha: Pixels) -> float:
    """How much the left edge looks like a cut through a wrist: at once as thick as further in, not too thick, and at an
    end of the longer axis.
    """
    width = alpha.shape[1]
    cut, inner = (np.ptp(_longest_run(alpha[:, column] > 128)) for column in (width // 60, width // 7))
    lengthwise = width / max(alpha.shape)
    return cut * lengthwise**3 * min(cut / max(inner, 1), 1) ** 2 * min(0.55 * width / max(cut, 1), 1) ** 3


def _longest_run(solid: Pixels) -> tuple[int, int]:
    edges = np.flatnonzero(np.diff(solid, prepend=False, append=False)).reshape(-1, 2)
    return (
        tuple(edges[np.ptp(edges, axis=1).argmax()].tolist()) if len(edges) else (len(solid) // 2, len(solid) // 2 + 1)
    )


OPAQUE_ABOVE = 128
MAX_HAND_PX = 1024
_CACHED_ARMS = 400
_CACHE_BYTES = 128 * 2**20


class Hand(NamedTuple):
    file: str
    hash: str
    width: int
    height: int


@dataclass(frozen=True)
class Sprite:
    """`pixels` is premultiplied RGBA. `outline` encloses what shows."""

    pixels: Pixels
    outline: Pixels


class HandBank:
    """The RGBA files under a folder, or the built-in hands. Files that cannot serve are listed in `problems`."""

    def __init__(self, folder: StrPath | None = None) -> None:
        self.folder = None if folder is None else Path(folder)
        self._root = (self.folder or shipped("assets") / "hands").absolute()
        self._sprites: OrderedDict[tuple[str, int], Sprite] = OrderedDict()
        self._arms: dict[tuple[str, int], ArmSprite] = {}
        self._bytes = 0
        self._hands: dict[str, Hand] = {}
        problems = []
        files = Dataset.open(self.folder or self._root)
        for path in map(files.path, files):
            try:
                data = read_bytes(path)
                pixels = _cut_out(data, path)
            except FileError as error:
                problems.append(error.problem(str(path)))
                continue
            hand = Hand(path.relative_to(files.root).as_posix(), content_hash(data), pixels.shape[1], pixels.shape[0])
            self._hands.setdefault(hand.hash, hand)
            self._keep((hand.hash, 0), _sprite(_premultiply(pixels)))
        if not self._hands:
            first = f" ({problems[0]})" if problems else ""
            raise FileError(files.root, f"holds no RGBA cut-outs{first}; make some with `retailkit hands import`")
        self.problems = tuple(problems)
        # Ordered by content, so that renaming a hand changes no image.
        self._ordered = [self._hands[digest] for digest in sorted(self._hands)]
        self.hash = content_hash("".join(hand.hash for hand in self._ordered).encode())

    def __len__(self) -> int:
        return len(self._ordered)

    def __getitem__(self, index: int) -> Hand:
        return self._ordered[index]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sprites": OrderedDict(), "_arms": {}, "_bytes": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self.folder is None:  # another machine has its own copy of the built-in hands
            self._root = (shipped("assets") / "hands").absolute()

    def sprite(self, digest: str, halvings: int = 0) -> Sprite:
        key = (digest, halvings)
        if (sprite := self._sprites.get(key)) is not None:
            return sprite
        if halvings:
            larger = self.sprite(digest, halvings - 1).pixels
            return self._keep(key, _sprite(shrink(larger, max(1, max(larger.shape[:2]) // 2))))
        if digest not in self._hands:
            raise FileError(
                self._root, f"has no hand with the hash {digest}; give the hands that the image was made with"
            )
        path = self._root / self._hands[digest].file
        return self._keep(key, _sprite(_premultiply(_cut_out(read_unchanged(path, digest), path))))

    def arm(self, digest: str, side_px: float) -> ArmSprite:
        """From the smallest copy of the hand whose longer side is still about `side_px`."""
        hand = self._hands.get(digest)
        longer = min(max(hand.width, hand.height), MAX_HAND_PX) if hand else 1
        key = digest, max(0, int(math.log2(longer / max(side_px, 12))))
        if key not in self._arms:
            if len(self._arms) > _CACHED_ARMS:
                self._arms.pop(next(iter(self._arms)))
            self._arms[key] = with_forearm(self.sprite(*key).pixels)
        return self._arms[key]

    def _keep(self, key: tuple[str, int], sprite: Sprite) -> Sprite:
        self._sprites[key] = sprite
        self._bytes += sprite.pixels.nbytes
        while self._bytes > _CACHE_BYTES and self._sprites:  # hands are drawn uniformly, so the oldest may as well go
            self._bytes -= self._sprites.popitem(last=False)[1].pixels.nbytes
        return sprite


@cache
def _built_in() -> HandBank:
    return HandBank()


def as_bank(hands: StrPath | HandBank | None) -> HandBank:
    return _built_in() if hands is None else hands if isinstance(hands, HandBank) else HandBank(hands)


def crop_to_opaque(rgba: Pixels, name: StrPath) -> Pixels:
    left, top, width, height = cv2.boundingRect((rgba[..., 3] > OPAQUE_ABOVE).view(np.uint8))
    if not width:
        raise FileError(name, "shows no hand: no pixel is opaque")
    return rgba[top : top + height, left : left + width]


def with_full_range_alpha(rgba: Pixels) -> Pixels:
    """The paper describes alpha as 0 or 1. Such a file would be invisible on any other reading."""
    if rgba[..., 3].max() == 1:
        rgba[..., 3] *= 255
    return rgba


def _cut_out(data: bytes, path: Path) -> Pixels:
    pixels = decode_with_alpha(data, path)
    if pixels.shape[2] != 4 or with_full_range_alpha(pixels)[..., 3].min() == 255:
        raise FileError(path, "has no transparency; cut the hand out with `retailkit hands import`")
    return crop_to_opaque(pixels, path)


def _premultiply(rgba: Pixels) -> Pixels:
    return shrink(cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA), MAX_HAND_PX)


def _sprite(pixels: Pixels) -> Sprite:
    contours, _ = cv2.findContours((pixels[..., 3] > 0).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outline = cv2.convexHull(np.concatenate(contours)) if contours else np.zeros((1, 1, 2))
    return Sprite(pixels, outline.astype(np.float32))
