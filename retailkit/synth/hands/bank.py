"""The hand bank: cut-outs that are decoded on demand and kept ready for blending, in bounded memory."""

import math
from collections import OrderedDict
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
from retailkit.synth.hands.forearms import ArmSprite, with_forearm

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
