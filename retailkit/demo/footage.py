"""Generated footage of a shelf, in which the product's box and blur are known. The tests and benchmarks use it too."""

import math
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image
from retailkit.demo.products import PRODUCTS, draw_front
from retailkit.labels.boxes import Corners
from retailkit.synth.steps.blur import motion_blur

_EXPOSURE_S = 1 / 40  # a webcam's, indoors
_SKINS = ((232, 184, 156), (198, 140, 104), (150, 98, 68), (104, 66, 46))
# When each phase begins, as a fraction of the take.
_ENTERS = 0.04
_ARRIVES = 0.1
_TURNS = 0.2
_COVERS = 0.42
_SHAKES = 0.55


class Shot(NamedTuple):
    """`box` is None until the product is wholly in the picture. `blur_px` is the length of its smear."""

    image: Image
    box: Corners | None
    blur_px: float


class Footage:
    """One camera's view of one take: a hand brings a product in, holds it still, turns it, covers it and shakes it,
    while other products stand by and the light changes. `front` replaces the drawn product with any picture."""

    def __init__(
        self, product: int, take: int, camera: int, size_wh: tuple[int, int], seconds: float, front: Image | None = None
    ) -> None:
        self._size_wh, self._seconds, self._camera = size_wh, seconds, camera
        rng = np.random.default_rng([product, take, camera])
        width, height = size_wh
        front = draw_front(product) if front is None else front
        scale = rng.uniform(0.3, 0.38) * height / max(front.shape[:2])
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        self._front = cv2.resize(front, None, fx=scale, fy=scale, interpolation=interpolation)
        self._centre = np.array([rng.uniform(0.4, 0.6) * width, rng.uniform(0.42, 0.52) * height])
        self._angle, self._shake_deg = rng.uniform(-180, 180), rng.uniform(0, 180)
        self._skin = _SKINS[(product + take) % len(_SKINS)]
        streaks = rng.normal(0, 7, (height // 5, 12)).astype(np.float32)
        grain = cv2.resize(streaks, size_wh, interpolation=cv2.INTER_CUBIC)
        self._shelf = (grain[..., None] + rng.uniform(135, 175) + rng.uniform(-8, 8, 3)).astype(np.uint8)
        for number, (x, y) in enumerate([(0.04, 0.06), (0.04, 0.56), (0.82, 0.06), (0.82, 0.56)]):
            other = draw_front((product + number + 1) % len(PRODUCTS))
            other = cv2.resize(other, None, fx=height / 1200, fy=height / 1200, interpolation=cv2.INTER_AREA)
            self._shelf[round(y * height) :, round(x * width) :][: other.shape[0], : other.shape[1]] = other
        self._noise = rng.integers(0, 5, (height + 256, width, 3), dtype=np.uint8)
        self._shots = 0

    def shot(self, time_s: float) -> Shot:
        image, box, blur_px = self._shelf.copy(), None, 0.0
        fraction = time_s / self._seconds
        if fraction > _ENTERS:
            centre, angle = self._pose(time_s)
            smear = centre - self._pose(time_s - _EXPOSURE_S)[0]
            blur_px = float(np.hypot(*smear))
            box = self._draw(image, centre, angle, smear, _COVERS < fraction < _SHAKES)
        light = 1 - 0.22 * (0.3 < fraction < 0.7)
        self._shots += 1
        start = self._shots % 256  # as from a real sensor, no two frames are alike
        return Shot(cv2.addWeighted(image, light, self._noise[start : start + len(image)], 1, -2), box, blur_px)

    def _pose(self, time_s: float) -> tuple[Array, float]:
        fraction, height = time_s / self._seconds, self._size_wh[1]
        below = np.clip((_ARRIVES - fraction) / (_ARRIVES - _ENTERS), 0, 1) ** 2 * 0.8 * height
        rotated = np.clip((fraction - _TURNS) / (_SHAKES - _TURNS), 0, 1)
        reach = max(0, fraction - _SHAKES) / (1 - _SHAKES) * 0.085 * height * math.sin(2 * math.pi * 3.7 * time_s)
        way = math.radians(self._shake_deg + 40 * time_s)
        return self._centre + (reach * math.cos(way), below + reach * math.sin(way)), self._angle + 120 * rotated

    def _draw(self, image: Image, centre: Array, angle: float, smear: Array, covered: bool) -> Corners | None:
        (width, height), (rows, columns) = self._size_wh, self._front.shape[:2]
        left, right = (int(np.clip(centre[0] + side * 0.36 * height, 0, width)) for side in (-1, 1))
        top = int(np.clip(centre[1] - 0.36 * height, 0, height - 1))
        at = centre - (left, top)
        matrix = cv2.getRotationMatrix2D((columns / 2, rows / 2), angle, 1)
        matrix[:, 2] += at - (columns / 2, rows / 2)
        layer = cv2.warpAffine(cv2.cvtColor(self._front, cv2.COLOR_RGB2RGBA), matrix, (right - left, height - top))
        unit = min(rows, columns)
        palm = at + (0, (0.38 if covered else 0.62) * unit)

        def limb(start: Array, end: Array, thickness: float, shade: float) -> None:
            first, last = (tuple(map(int, point)) for point in (start, end))
            colour = (*(shade * part for part in self._skin), 255)
            cv2.line(layer, first, last, colour, max(1, round(thickness)), cv2.LINE_AA)

        limb(palm, palm + ((self._camera - 1) * 0.2 * height, height), 0.075 * height, 0.92)
        limb(palm, palm, 0.11 * height, 1)
        for finger in np.linspace(-1, 1, 4):
            tip = palm + (0.06 * height * finger, -0.085 * height)
            limb(palm + (0.03 * height * finger, 0), tip, 0.021 * height, 0.97)
        length = round(float(np.hypot(*smear)))
        if length > 1:
            layer = motion_blur(layer, length, -math.degrees(math.atan2(smear[1], smear[0])))
        under = image[top:, left:right]
        showing = cv2.multiply(under, cv2.merge([255 - layer[..., 3]] * 3), scale=1 / 255)
        under[:] = cv2.add(showing, layer[..., :3].copy())
        corners = np.array([(0, 0, 1), (columns, 0, 1), (0, rows, 1), (columns, rows, 1)]) @ matrix.T + (left, top)
        (x0, y0), (x1, y1) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
        return (x0, y0, x1, y1) if y1 <= height else None
