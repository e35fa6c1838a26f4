"""What the steps of synthesis work on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from retailkit.imaging.images import Pixels, on_white, shrink
from retailkit.imaging.opencv import cv2
from retailkit.imaging.outline import has_plain_rim, product_alpha
from retailkit.store.hashing import content_hash

if TYPE_CHECKING:
    from retailkit.synth.hands.bank import HandBank
    from retailkit.synth.scenes.backgrounds import Backgrounds
    from retailkit.synth.scenes.packs import Packshots

_OUTLINE_PX = 256


@dataclass(frozen=True)
class Instance:
    """A product in a picture.

    Attributes:
        label: Its class, or None for that of the source photo.
        box: Its (left, top, right, bottom), hidden parts included.
        mask: Where it shows, as a `uint8` image of any size that spans the picture. None stands for all of it.
        visible: The fraction of it that nothing covers.
    """

    label: str | None
    box: Pixels
    mask: Pixels | None = None
    visible: float = 1.0

    def covered(self, alpha: Pixels) -> "Instance":
        """With something in front of it, whose `alpha` spans the picture."""
        mask = np.full_like(alpha, 255) if self.mask is None else self.mask
        showing = cv2.multiply(mask, 255 - cv2.resize(alpha, mask.shape[::-1]), scale=1 / 255)
        return Instance(
            self.label, self.box, showing, self.visible * cv2.sumElems(showing)[0] / (cv2.sumElems(mask)[0] or 1)
        )


def instance_of(mask: Pixels, size_wh: tuple[int, int], label: str | None = None) -> Instance:
    left, top, width, height = cv2.boundingRect((mask > 64).view(np.uint8))
    return Instance(
        label,
        np.array([left, top, left + width, top + height]) * np.tile(np.divide(size_wh, mask.shape[::-1]), 2),
        mask,
    )


class Assets(NamedTuple):
    hands: "HandBank"
    backgrounds: "Backgrounds | None"
    packshots: "Packshots"


class Picture:
    """An image on its way through the steps. A step gives `image` a new RGB array, and never changes the old one.

    Attributes:
        source: The photo as it was given, RGB or RGBA.
        source_hash: That of its file, where it is one of the catalogue's.
        assets: The hands, backgrounds and packshots.
        scale: Its size over the size that the recipe's pixels refer to. Training makes images smaller.
        will_be_blurred: Whether a later step blurs it in any case, so that fine detail may be left out.
        layers: In a scene whose background is still: that background, and the RGBA layer that moves.
    """

    def __init__(self, source: Pixels, assets: Assets, source_hash: str | None = None, scale: float = 1) -> None:
        self.source, self.source_hash, self.assets, self.scale = source, source_hash, assets, scale
        self.image, self.will_be_blurred = on_white(source), False
        self.layers: tuple[Pixels, Pixels] | None = None

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    @cached_property
    def products(self) -> list[Instance]:
        """The source's own product comes first. It is the whole picture unless it has a plain background or alpha."""
        may_be_packshot = self.source.shape[2] == 4 or has_plain_rim(self.source)
        alpha = _outline(shrink(self.source, _OUTLINE_PX)) if may_be_packshot else None
        return [
            Instance(None, np.array([0, 0, *self.size_wh], float))
            if alpha is None
            else instance_of(alpha, self.size_wh)
        ]

    def reframe(self, image: Pixels, area: Sequence[float]) -> None:
        """Take a new `image` in which the old one, cropped, padded or resized, has the `area` (left, top, right,
        bottom)."""
        scale, corner = np.subtract(area[2:], area[:2]) / self.size_wh, np.array(area[:2])
        height, width = image.shape[:2]
        products = []
        for product in self.products:
            old = np.full((1, 1), 255, np.uint8) if product.mask is None else product.mask
            zoom, mask = min(1, 2 * _OUTLINE_PX / max(width, height)), product.mask
            if tuple(area) != (0, 0, width, height):
                left, top, right, bottom = (round(edge * zoom) for edge in area)
                inner = cv2.resize(old, (max(right - left, 1), max(bottom - top, 1)))
                mask = cv2.warpAffine(
                    inner,
                    np.array([(1.0, 0, left), (0, 1, top)]),
                    (max(1, round(width * zoom)), max(1, round(height * zoom))),
                )
            products.append(
                Instance(product.label, product.box * np.tile(scale, 2) + np.tile(corner, 2), mask, product.visible)
            )
        self.image, self.products, self.layers = image, products, None


_outlines: dict[str, Pixels | None] = {}


def _outline(small: Pixels) -> Pixels | None:
    """Remembered, since a packshot is used again and again in training and for each level."""
    key = content_hash(np.ascontiguousarray(small).tobytes()) + str(small.shape)
    if (alpha := _outlines.get(key, small)) is small:
        if len(_outlines) > 1000:
            _outlines.clear()
        alpha = _outlines[key] = product_alpha(small)
    return alpha
