"""Paints many packs as one camera sees them, back to front, and keeps track of whose each pixel is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image
from retailkit.synth.layers import alpha_over, cover_opaque, with_shadow
from retailkit.synth.picture import Instance
from retailkit.synth.scenes.crumpling import crumpled
from retailkit.synth.scenes.packs import Pack
from retailkit.synth.scenes.pose import CORNERS, box_faces, curved, lit, rotation, warped_onto

_NEAREST = 0.1  # of the camera's distance: nothing nearer is painted
_REACH = 0.75  # of that distance: a plane that is cut off here lies wholly in front of the camera, at any allowed angle
_UNIT_BOX = np.array([(x / 2, y / 2, z) for z in (0, 1) for x, y in CORNERS])
_NOBODY = -1  # owns the pixels that show no pack
_BEHIND_VISIBLE = 0.6  # of a pack behind another: people label front facings, and a further one only if it stands clear

Rectangle = tuple[float, float, float, float]
"""Left, top, right and bottom, in the scene's units."""


def turning(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Array:
    """A rotation, with the angles of a pose. In a scene x points right, y down and z away from the camera."""
    cos, sin = math.cos(math.radians(roll_deg)), math.sin(math.radians(roll_deg))
    return np.array([(cos, sin, 0), (-sin, cos, 0), (0, 0, 1)]) @ rotation(yaw_deg, pitch_deg)


class Camera:
    """A pinhole that looks at `target` in the plane z = 0, where one of the scene's units spans `unit_px`. Its
    `distance` is in lengths of the picture's longer side."""

    def __init__(self, size_wh: tuple[int, int], unit_px: float, target: complex, turn: Array, distance: float) -> None:
        self.size_wh, self.unit_px, self._turn = size_wh, unit_px, turn
        self._target, self._distance = target, distance * max(size_wh) / unit_px
        self.position = np.array([target.real, target.imag, 0]) - self._distance * turn[2]

    def project(self, points: Array) -> Array | None:
        """The pixels of points (n, 3), as complex numbers; None if one is not in front of the camera."""
        x, y, z = self._turn @ (points - self.position).T
        if min(z.tolist()) < _NEAREST * self._distance:
            return None
        return (x + 1j * y) * (self._distance * self.unit_px / z) + complex(*self.size_wh) / 2

    def sees(self, x: float, y: float, z: float, margin: float) -> bool:
        """Whether a point is in the picture, or within a margin of it that is in the scene's units."""
        across, down, away = (self._turn @ ((x, y, z) - self.position)).tolist()
        half_width, half_height = (side * away / (2 * self.unit_px * self._distance) for side in self.size_wh)
        return abs(across) < half_width + margin and abs(down) < half_height + margin

    def field_of_view(self, depth: float) -> Rectangle:
        """What the picture shows of the space from z = 0 to `depth`."""
        corners = CORNERS * self.size_wh / (2 * self.unit_px * self._distance)
        rays = np.column_stack([corners, np.ones(4)]) @ self._turn
        steps = rays[:, :2] / np.maximum(rays[:, 2:], 0.01)
        seen = np.vstack([self.position[:2] + steps * (z - self.position[2]) for z in (0, depth)])
        middle, reach = np.array([self._target.real, self._target.imag]), _REACH * self._distance
        seen = seen.clip(middle - reach, middle + reach)
        return (*seen.min(0).tolist(), *seen.max(0).tolist())


@dataclass(frozen=True)
class Placement:
    """A pack in a scene.

    Attributes:
        pack: The product.
        middle: The x, y and z of the middle of its front.
        size: Its width, height and depth. One with no depth shows only its front.
        turn: Its rotation about that middle.
        light: The gain at its top left, top right, bottom left and bottom right corners.
        crumple: The strength and the pattern with which it is bent.
        spin_deg: How far a bottle or a can is turned about its axis; None for a pack that is not round.
        is_behind: Whether it stands behind another of its kind.
    """

    pack: Pack
    middle: tuple[float, float, float]
    size: tuple[float, float, float]
    turn: Array
    light: Sequence[float]
    crumple: tuple[float, int]
    spin_deg: float | None = None
    is_behind: bool = False

    def corners(self) -> Array:
        """The front's four, and the back's four."""
        return (_UNIT_BOX * self.size) @ self.turn.T + self.middle


class _Painted(NamedTuple):
    """`window` is the pack's rectangle in the picture, and `area_px` what it would cover with nothing hidden."""

    placement: Placement
    window: tuple[slice, slice]
    area_px: int


class Canvas:
    """A pixel belongs to the last thing that covered more than half of it."""

    def __init__(self, background: Image, camera: Camera) -> None:
        self.camera = camera
        self._pixels = cv2.cvtColor(background, cv2.COLOR_RGB2RGBA)
        self._owners = np.full(background.shape[:2], _NOBODY, np.int32)
        self._packs: list[_Painted] = []

    @property
    def image(self) -> Image:
        return cv2.cvtColor(self._pixels, cv2.COLOR_RGBA2RGB)

    def cover(self, layer: Image, left: int = 0, top: int = 0) -> None:
        """Lay a premultiplied layer that is no product, and lies within the picture, over what is there."""
        window = np.s_[top : top + layer.shape[0], left : left + layer.shape[1]]
        cover_opaque(self._pixels[window], layer)
        self._owners[window][layer[..., 3] > 127] = _NOBODY

    def paint(self, texture: Image, corners: Array) -> None:
        """Stretch a premultiplied texture between four points, clockwise from its top left."""
        seen = self.camera.project(corners)
        if seen is None:
            return
        left, top, right, bottom = self._clipped(_bounds(seen, 1))
        if left < right and top < bottom:
            self.cover(warped_onto(texture, seen - complex(left, top), (right - left, bottom - top)), left, top)

    def place(self, placement: Placement, shadow: float = 0, to_lamp: complex = 0) -> None:
        """Paint a pack in a rectangle of its own, over a shadow of the opacity `shadow`."""
        seen = self.camera.project(placement.corners())
        if seen is None:
            return
        side_px = max(abs(seen[1] - seen[0]), abs(seen[3] - seen[0]))
        soft_px = 1 + round(0.07 * side_px) if shadow else 0
        whole = _bounds(seen, 1 + 2 * soft_px)
        left, top, right, bottom = self._clipped(whole)
        if left >= right or top >= bottom:
            return
        size_wh = whole[2] - whole[0], whole[3] - whole[1]
        layer = self._layer(placement, seen - complex(*whole[:2]), size_wh, side_px)
        solid = layer[..., 3] > 127
        layer = with_shadow(layer, shadow, soft_px, to_lamp) if shadow else layer

        window = np.s_[top:bottom, left:right]
        inside = np.s_[top - whole[1] : bottom - whole[1], left - whole[0] : right - whole[0]]
        cover_opaque(self._pixels[window], layer[inside])
        np.copyto(self._owners[window], len(self._packs), where=solid[inside])
        self._packs.append(_Painted(placement, window, max(int(np.count_nonzero(solid)), 1)))

    def finish(self, own: Pack, min_visible: float) -> list[Instance]:
        """The packs of which enough shows, each with the box of what shows. What lies outside the picture counts as
        hidden. The clearest pack of the product `own` comes first; if none is clear, one is painted over the rest."""
        owns = [number for number, painted in enumerate(self._packs) if painted.placement.pack is own]
        visible = self._visible()
        if visible[owns].max() < min_visible:
            self.place(min((self._packs[number].placement for number in owns), key=lambda p: math.hypot(*p.middle)))
            owns, visible = [len(self._packs) - 1], self._visible()
        first = owns[visible[owns].argmax()]
        least = [max(min_visible, _BEHIND_VISIBLE * painted.placement.is_behind) for painted in self._packs]
        further = [number for number in np.flatnonzero(visible >= least).tolist() if number != first]
        return [self._instance(number, float(visible[number])) for number in (first, *further)]

    def _visible(self) -> Array:
        shown = [np.count_nonzero(self._owners[each.window] == number) for number, each in enumerate(self._packs)]
        return np.divide(shown, [each.area_px for each in self._packs])

    def _instance(self, number: int, visible: float) -> Instance:
        placement, window, _ = self._packs[number]
        mask = np.zeros(self._owners.shape, np.uint8)
        mask[window] = (self._owners[window] == number) * np.uint8(255)
        left, top, width, height = cv2.boundingRect(mask[window])
        box = np.array([left, top, left + width, top + height], float) + (window[1].start, window[0].start) * 2
        return Instance(placement.pack.label, box, mask, visible)

    def _layer(self, placement: Placement, seen: Array, size_wh: tuple[int, int], side_px: float) -> Image:
        """The whole pack, whose corners on the layer are `seen`."""
        front = crumpled(placement.pack.pixels(side_px), placement.pack.shape, *placement.crumple)
        front = lit(front, placement.light)
        if placement.spin_deg is not None:
            _, down, away = (placement.middle - self.camera.position) @ placement.turn
            front = curved(front, placement.spin_deg, math.degrees(math.atan2(down, away)) / 2)
        layer = warped_onto(front, seen[:4], size_wh)
        for side, corners in box_faces(front, seen, printed=False) if placement.size[2] else ():
            layer = alpha_over(warped_onto(side, corners, size_wh), layer)
        return layer

    def _clipped(self, bounds: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
        (left, top, right, bottom), (width, height) = bounds, self.camera.size_wh
        return max(left, 0), max(top, 0), min(right, width), min(bottom, height)


def upright(rectangle: Rectangle, z: float = 0) -> Array:
    """The corners of a rectangle that faces the camera."""
    left, top, right, bottom = rectangle
    return np.array([(left, top, z), (right, top, z), (right, bottom, z), (left, bottom, z)])


def _bounds(points: Array, margin_px: int) -> tuple[int, int, int, int]:
    xs, ys = points.real.tolist(), points.imag.tolist()
    left, top = (math.floor(min(values)) - margin_px for values in (xs, ys))
    return left, top, math.ceil(max(xs)) + margin_px, math.ceil(max(ys)) + margin_px
