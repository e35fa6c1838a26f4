"""The hand bank: cut-outs that are decoded on demand, given a forearm, and kept ready for blending."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from retailkit._core.files import read_bytes, shipped
from retailkit._core.hashing import content_hash, read_unchanged
from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask, Points, StrPath, Transform
from retailkit.data.dataset import Dataset, DatasetLike, StageInput
from retailkit.data.opening import open_input, path_of
from retailkit.errors import FileError
from retailkit.imaging.images import decode_with_alpha, shrink

_ARM_LENGTH = 0.5  # of the hand's length; beyond it, the forearm is drawn out straight
_WIDENING = 0.25  # of the wrist's width, over that length
_OPAQUE_ABOVE = 128  # alpha
_MAX_HAND_PX = 1024  # a larger cut-out is shrunk when it is read
_CACHE_BYTES = 128 * 2**20  # of decoded hands, for each process
_CACHED_ARMS = 400  # the built-in hands, in four or five sizes each


class ArmSprite(NamedTuple):
    """Premultiplied RGBA with the fingers to the right. Its first column is the forearm, and its other borders are
    clear, so a warp that replicates the border draws the arm out of the picture.

    `to_hand` maps its pixels to the cut-out, taken as a unit square about the origin. The cut-out begins at the
    column `wrist_px`, and the forearm's axis is the row `axis_px`.
    """

    pixels: Image
    to_hand: Transform
    wrist_px: int
    axis_px: float


def with_forearm(sprite: Image) -> ArmSprite:
    """From a premultiplied cut-out."""
    quarters = max(range(4), key=lambda each: _wrist_score(np.rot90(sprite[..., 3], each)))
    hand = np.rot90(sprite, quarters)
    height, width = hand.shape[:2]
    inset, length, room = width // 30, round(_ARM_LENGTH * width) + 2, round(_WIDENING * height / 2) + 2
    top, bottom = _longest_run(hand[:, inset, 3] > 128)
    section = hand[top:bottom, inset : inset + 3].astype(np.float32).mean(1)
    straight = section[:, None, :3] * 255 / np.maximum(section[:, None, 3:], 1)
    section = cv2.blur(straight, (1, (bottom - top) // 8 | 1))[:, 0]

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


def _wrist_score(alpha: Mask) -> float:
    """How much the left edge looks like a cut through a wrist: at once as thick as further in, not too thick, and at an
    end of the longer axis.
    """
    width = alpha.shape[1]
    cut, inner = (np.ptp(_longest_run(alpha[:, column] > 128)) for column in (width // 60, width // 7))
    lengthwise = width / max(alpha.shape)
    return cut * lengthwise**3 * min(cut / max(inner, 1), 1) ** 2 * min(0.55 * width / max(cut, 1), 1) ** 3


def _longest_run(solid: Array) -> tuple[int, int]:
    edges = np.flatnonzero(np.diff(solid, prepend=False, append=False)).reshape(-1, 2)
    if not len(edges):
        return len(solid) // 2, len(solid) // 2 + 1
    return tuple(edges[np.ptp(edges, axis=1).argmax()].tolist())


class Hand(NamedTuple):
    file: str
    hash: str
    width: int
    height: int


class Sprite:
    """A cut-out whose `pixels` are premultiplied RGBA. `file_wh` is its size in its file."""

    def __init__(self, pixels: Image, file_wh: tuple[int, int]) -> None:
        self.pixels, self.file_wh = pixels, file_wh

    @cached_property
    def outline(self) -> Points:
        """The convex hull of what shows."""
        shows = (self.pixels[..., 3] > 0).view(np.uint8)
        contours, _ = cv2.findContours(shows, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return (cv2.convexHull(np.concatenate(contours)) if contours else np.zeros((1, 1, 2))).astype(np.float32)


class HandBank(Sequence[Hand]):
    """The RGBA files of a folder or dataset, or the built-in hands. Those that cannot serve are in `problems`."""

    def __init__(self, folder: DatasetLike | None = None) -> None:
        self.folder = None if folder is None else path_of(folder)
        self._hands: dict[str, Hand] = {}
        files = open_input(folder) if isinstance(folder, Dataset) else Dataset.open(folder or _built_in_folder())
        self.is_selection = isinstance(files, StageInput) and files.is_selection
        self._own_root = files.root.absolute() if self.folder else None
        problems = []
        for sample in files:
            try:
                digest = content_hash(read_bytes(files.path(sample)))
                self._hands.setdefault(digest, Hand(sample.file, digest, *self._read(sample.file, digest, 0).file_wh))
            except FileError as error:
                problems.append(error.problem(str(files.path(sample))))
        if not self._hands:
            first = f" ({problems[0]})" if problems else ""
            raise FileError(files.root, f"holds no RGBA cut-outs{first}; make some with `retailkit hands import`")
        self.problems = tuple(problems)
        # Ordered by content, so that renaming a hand changes no image.
        self._ordered = [self._hands[digest] for digest in sorted(self._hands)]
        self.hash = content_hash("".join(hand.hash for hand in self._ordered).encode())

    def __len__(self) -> int:
        return len(self._ordered)

    def __getitem__(self, index: Any) -> Any:
        return self._ordered[index]

    def sprite(self, digest: str, halvings: int = 0) -> Sprite:
        return self._read(self._hand(digest).file, digest, halvings)

    def arm(self, digest: str, side_px: float) -> ArmSprite:
        """From the smallest copy of the hand whose longer side is still about `side_px`."""
        hand = self._hand(digest)
        longer_px = min(max(hand.width, hand.height), _MAX_HAND_PX)
        return self._arm(digest, max(0, int(math.log2(longer_px / max(side_px, 12)))))

    @property
    def _root(self) -> Path:
        """A worker on another machine has its own copy of the built-in hands."""
        return self._own_root or _built_in_folder()

    def _hand(self, digest: str) -> Hand:
        if digest not in self._hands:
            remedy = "give the hands that the image was made with"
            raise FileError(self._root, f"has no hand with the hash {digest}; {remedy}")
        return self._hands[digest]

    @cached(LRUCache(_CACHED_ARMS), lock=Lock())
    def _arm(self, digest: str, halvings: int) -> ArmSprite:
        return with_forearm(self.sprite(digest, halvings).pixels)

    @cached(LRUCache(_CACHE_BYTES, lambda sprite: sprite.pixels.nbytes), lock=Lock())
    def _read(self, file: str, digest: str, halvings: int) -> Sprite:
        if halvings:
            larger = self._read(file, digest, halvings - 1)
            return Sprite(shrink(larger.pixels, max(1, max(larger.pixels.shape[:2]) // 2)), larger.file_wh)
        path = self._root / file
        pixels = decode_with_alpha(read_unchanged(path, digest), path)
        if pixels.shape[2] != 4 or with_full_range_alpha(pixels)[..., 3].min() == 255:
            raise FileError(path, "has no transparency; cut the hand out with `retailkit hands import`")
        pixels = crop_to_opaque(pixels, path)
        return Sprite(shrink(cv2.cvtColor(pixels, cv2.COLOR_RGBA2mRGBA), _MAX_HAND_PX), pixels.shape[1::-1])


def _built_in_folder() -> Path:
    return shipped("assets") / "hands"


@cache
def _built_in() -> HandBank:
    return HandBank()


def as_bank(hands: DatasetLike | HandBank | None) -> HandBank:
    return _built_in() if hands is None else hands if isinstance(hands, HandBank) else HandBank(hands)


def crop_to_opaque(rgba: Image, name: StrPath) -> Image:
    left, top, width, height = cv2.boundingRect((rgba[..., 3] > _OPAQUE_ABOVE).view(np.uint8))
    if not width:
        raise FileError(name, "shows no hand: no pixel is opaque")
    return rgba[top : top + height, left : left + width]


def with_full_range_alpha(rgba: Image) -> Image:
    """The paper describes alpha as 0 or 1. Such a file would be invisible on any other reading."""
    if rgba[..., 3].max() == 1:
        rgba[..., 3] *= 255
    return rgba
