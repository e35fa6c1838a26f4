"""What the steps of synthesis work on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask
from retailkit.imaging.images import on_white, pixel_key, shrink
from retailkit.imaging.outline import has_camera_shape, may_be_packshot, salient_region
from retailkit.labels.boxes import Corners, pixel_box

if TYPE_CHECKING:
    from retailkit.synth.hand_bank import HandBank
    from retailkit.synth.scenes.backgrounds import Backgrounds
    from retailkit.synth.scenes.packs import CutOutRules, Packshots

_OUTLINE_PX = 256  # the size at which a product is looked for
_CACHED_OUTLINES = 1000  # a packshot is used again and again, in training and for each level
WHOLE_PICTURE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Instance:
    """A product in a picture.

    Attributes:
        label: Its class, or None for that of the source photo.
        box: Its (left, top, right, bottom), hidden parts included.
        mask: Where it shows, as a `uint8` image of any size that spans the picture. None stands for all of it.
        visible: The fraction of it that nothing covers.
        found_by: "label" for a box that was given, "crop" for a known tight crop, and "outline" for a cut-out. The
            others are estimates: "saliency" in a whole photo, and "shape" for a tight crop known by its aspect ratio.
    """

    label: str | None
    box: Array
    mask: Mask | None = None
    visible: float = 1.0
    found_by: Literal["label", "crop", "outline", "saliency", "shape"] = "outline"

    def covered(self, alpha: Mask) -> "Instance":
        """With something in front of it, whose `alpha` spans the picture."""
        mask = np.full_like(alpha, 255) if self.mask is None else self.mask
        showing = cv2.multiply(mask, 255 - cv2.resize(alpha, mask.shape[::-1]), scale=1 / 255)
        kept = cv2.sumElems(showing)[0] / (cv2.sumElems(mask)[0] or 1)
        return replace(self, mask=showing, visible=self.visible * kept)


def instance_of(mask: Mask, size_wh: tuple[int, int], label: str | None = None) -> Instance:
    left, top, width, height = cv2.boundingRect((mask > 64).view(np.uint8))
    scale = np.tile(np.divide(size_wh, mask.shape[::-1]), 2)
    return Instance(label, np.array([left, top, left + width, top + height]) * scale, mask)


class Assets(NamedTuple):
    hands: "HandBank"
    backgrounds: "Backgrounds | None"
    packshots: "Packshots"


@dataclass(eq=False)
class Picture:
    """An image on its way through the steps. A step gives `image` a new RGB array, and never changes the old one.

    Attributes:
        source: The photo as it was given, RGB or RGBA.
        source_hash: That of its file, where it is one of the catalogue's.
        assets: The hands, backgrounds and packshots.
        scale: Its size over the size that the recipe's pixels refer to. Training makes images smaller.
        source_box: The product in the source, as fractions of its sides, where that is known.
        will_be_blurred: Whether a later step blurs it in any case, so that fine detail may be left out.
        layers: In a scene whose background is still: that background, and the RGBA layer that moves.
    """

    source: Image
    assets: Assets
    source_hash: str | None = None
    scale: float = 1
    source_box: Corners | None = None

    def __post_init__(self) -> None:
        self.image = on_white(self.source)
        self.will_be_blurred = False
        self.layers: tuple[Image, Image] | None = None

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.image.shape[1], self.image.shape[0]

    @cached_property
    def products(self) -> list[Instance]:
        """The source's own product comes first."""
        return [self._find_product()]

    def _find_product(self) -> Instance:
        size = np.tile(self.size_wh, 2).astype(float)
        if self.source_box == WHOLE_PICTURE:
            return Instance(None, size * WHOLE_PICTURE, found_by="crop")
        if self.source_box:
            left, top, right, bottom = pixel_box(tuple(np.multiply(self.source_box, _OUTLINE_PX)), (_OUTLINE_PX,) * 2)
            mask = np.zeros((_OUTLINE_PX, _OUTLINE_PX), np.uint8)
            mask[top:bottom, left:right] = 255
            return Instance(None, size * self.source_box, mask, found_by="label")
        if self.source.shape[2] == 4 or may_be_packshot(self.source):
            alpha = _outline(shrink(self.source, _OUTLINE_PX), self.assets.packshots.rules)
            if alpha is not None:
                return instance_of(alpha, self.size_wh)
        if has_camera_shape(self.source):
            return replace(instance_of(salient_region(on_white(self.source)), self.size_wh), found_by="saliency")
        return Instance(None, size * WHOLE_PICTURE, found_by="shape")

    def reframe(self, image: Image, area: Sequence[float]) -> None:
        """Take a new `image` in which the old one, cropped, padded or resized, has the `area` (left, top, right,
        bottom)."""
        scale, corner = np.subtract(area[2:], area[:2]) / self.size_wh, np.array(area[:2])
        height, width = image.shape[:2]
        zoom = min(1, 2 * _OUTLINE_PX / max(width, height))  # of the new masks
        left, top, right, bottom = (round(edge * zoom) for edge in area)
        shift = np.array([(1.0, 0, left), (0, 1, top)])
        products = []
        for product in self.products:
            mask = product.mask
            if tuple(area) != (0, 0, width, height):
                mask = np.full((1, 1), 255, np.uint8) if mask is None else mask
                mask = cv2.resize(mask, (max(right - left, 1), max(bottom - top, 1)))
                mask = cv2.warpAffine(mask, shift, (max(1, round(width * zoom)), max(1, round(height * zoom))))
            products.append(replace(product, box=product.box * np.tile(scale, 2) + np.tile(corner, 2), mask=mask))
        self.image, self.products, self.layers = image, products, None


@cached(LRUCache(_CACHED_OUTLINES), lambda photo, rules: (pixel_key(photo), rules), Lock())
def _outline(photo: Image, rules: "CutOutRules") -> Mask | None:
    return rules.cut_out(photo).alpha
