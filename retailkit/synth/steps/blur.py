"""The motion-blur step: the mean of the pixels along a straight or bent path, with mirrored borders."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image
from retailkit.synth.layers import cover_rgb
from retailkit.synth.picture import Picture
from retailkit.synth.steps import (
    RANGE,
    Angle,
    AngleRange,
    BuiltInStep,
    Params,
    random_int,
    random_item,
    ranged,
    uniform,
)

MAX_BLUR_PX = 2000
_DIRECTIONS = {"horizontal": (0, 0), "vertical": (90, 90), "any": (0, 180)}  # degrees
_MIN_SHIFTED_PX = 8  # a shorter blur is quick enough with its exact kernel
_SMALLEST_CROP_PX = 150  # in a smaller crop, the levels' blur would leave nothing to recognise
_LARGEST_CROP_PX = 500  # in a larger one, it would vanish when the image is made small for training
_Length = Annotated[float, Field(strict=True, ge=0, le=MAX_BLUR_PX)]


def _choices(value: Any) -> Any:
    """A number or a [low, high] of numbers is one choice; a list that holds a list is several."""
    nested = isinstance(value, list | tuple) and any(isinstance(item, list | tuple) for item in value)
    return value if nested else (value,)


def _direction(value: Any) -> Any:
    return _DIRECTIONS.get(value.lower(), value) if isinstance(value, str) else value


class BlurSettings(BuiltInStep):
    length: Annotated[tuple[Annotated[tuple[_Length, _Length], *RANGE], ...], BeforeValidator(_choices)] = Field(
        ((0.0, 0.0),),
        description=f"a number from 0 to {MAX_BLUR_PX}, a range [low, high], or a list of ranges to choose from",
    )
    unit: Literal["px", "product", "relative"] = Field(
        "px", description='"px", "product" for pixels that suit its size, or "relative" to the image\'s longer side'
    )
    direction: Annotated[tuple[Angle, Angle], *RANGE, BeforeValidator(_direction)] = ranged(
        (0.0, 0.0), '"horizontal", "vertical", "any", degrees from -360 to 360'
    )
    bend_deg: AngleRange = ranged((0.0, 0.0), "degrees from -360 to 360")

    @model_validator(mode="after")
    def _length_suits_unit(self) -> Self:
        for end in (end for pair in self.length for end in pair):
            if self.unit == "relative" and end > 1:
                raise ValueError(f'length cannot be {end:g} with unit = "relative"; allowed: 0 to 1')
            if self.unit != "relative" and end != int(end):
                raise ValueError(f'length cannot be {end:g}; allowed: whole pixels, or set unit = "relative"')
        return self

    def draw(self, picture: Picture, rng: np.random.Generator) -> Params:
        """The angle is anticlockwise from horizontal, and the path turns by the bend from one end to the other."""
        span, side = random_item(rng, self.length), max(picture.size_wh)
        length = uniform(rng, span) * side if self.unit == "relative" else random_int(rng, span) * picture.scale
        if self.unit == "product":
            left, top, right, bottom = picture.products[0].box.tolist()
            crop_px = min(max(side / picture.scale, _SMALLEST_CROP_PX), _LARGEST_CROP_PX)
            length *= max(right - left, bottom - top) / picture.scale / crop_px
        angle, bend = uniform(rng, self.direction), uniform(rng, self.bend_deg)
        params: Params = {"length_px": min(round(length), MAX_BLUR_PX), "angle_deg": angle, "bend_deg": bend}
        if length >= _MIN_SHIFTED_PX and (bend or angle % 90) and abs(bend) <= 90:
            params["by_shifts"] = True
        return params

    def render(self, picture: Picture, params: Params) -> None:
        path = params["length_px"], params["angle_deg"], params["bend_deg"]
        blur = blur_by_shifts if params.get("by_shifts") else motion_blur
        if picture.layers and path[0] > 1:
            picture.image = cover_rgb(picture.layers[0], blur(picture.layers[1], *path))
        else:
            picture.image = blur(picture.image, *path)


def motion_blur(image: Image, length_px: int, angle_deg: float = 0, bend_deg: float = 0) -> Image:
    """The blurred image, or the same array for a length below 2. The path may be longer than the image.

    Along a row or column this is a box filter, whose cost does not grow with the length. It equals the paper's k×k
    kernel, except that for even k the paper's also moves the picture by one row.
    """
    if length_px < 2:
        return image
    if not bend_deg and angle_deg % 90 == 0:
        size = (length_px, 1) if angle_deg % 180 == 0 else (1, length_px)
        # OpenCV's 8-bit box filter brightens a mean of two pixels by one level.
        return cv2.blur(image, size) if length_px > 2 else cv2.filter2D(image, -1, np.full(size[::-1], 0.5))
    kernel, anchor = path_kernel(length_px, angle_deg, bend_deg)
    return cv2.filter2D(image, -1, kernel, anchor=anchor)


def blur_by_shifts(image: Image, length_px: int, angle_deg: float, bend_deg: float) -> Image:
    """Nearly `motion_blur`, in a time that grows only with the logarithm of the length.

    Averaging an image with a shifted copy, and doubling the shift each time, smears it along a line. A bent path is two
    such lines. Shifts are whole pixels, so the path may stray by about one.
    """
    headings = np.radians([angle_deg - bend_deg / 4, angle_deg + bend_deg / 4] if bend_deg else [angle_deg])
    lines = np.exp(-1j * headings) * length_px / len(headings)
    middles = np.array([-1, 1]) * lines.sum() / 4 if bend_deg else np.zeros(1, complex)
    passes = max(1, math.ceil(math.log2(abs(lines[0]) / 1.3)))
    rim = length_px // 2 + 8
    height, width = image.shape[:2]
    padded = cv2.copyMakeBorder(image, rim, rim, rim, rim, cv2.BORDER_REFLECT_101)
    parts = []
    for line, middle in zip(lines, middles, strict=True):
        shifts = [(round(shift.real), round(shift.imag)) for shift in line / 2 ** np.arange(passes, 0, -1)]
        across, down = np.abs(shifts).sum(0).tolist()
        left, top = rim + round(middle.real - across / 2), rim + round(middle.imag - down / 2)
        part = padded[top : top + height + down, left : left + width + across]
        for x, y in reversed(shifts):
            rows, columns = part.shape[0] - abs(y), part.shape[1] - abs(x)
            first, second = (part[max(s * y, 0) :, max(s * x, 0) :][:rows, :columns] for s in (1, -1))
            part = cv2.addWeighted(first, 0.5, second, 0.5, 0)
        parts.append(part)
    return cv2.addWeighted(parts[0], 0.5, parts[1], 0.5, 0) if bend_deg else parts[0]


def path_kernel(length_px: int, angle_deg: float, bend_deg: float) -> tuple[Array, tuple[int, int]]:
    """A kernel that sums to 1, and the (x, y) of its centre of mass, which is a whole pixel: nothing is shifted."""
    heading = np.radians(angle_deg + bend_deg * ((np.arange(1, length_px) / length_px) - 0.5))
    path = np.concatenate([[0], np.cumsum(np.exp(-1j * heading))])
    points = np.stack([path.real, path.imag]) - [[path.real.mean()], [path.imag.mean()]]
    anchor = np.ceil(-points.min(axis=1)).astype(int)
    points += anchor[:, None]
    (x, y), (right, down) = points.astype(int), points % 1
    kernel = np.zeros((y.max() + 2, x.max() + 2), np.float32)
    for dy, weight_y in (0, 1 - down), (1, down):
        for dx, weight_x in (0, 1 - right), (1, right):
            np.add.at(kernel, (y + dy, x + dx), weight_x * weight_y / length_px)
    return kernel, (int(anchor[0]), int(anchor[1]))
