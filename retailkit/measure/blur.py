"""Estimates the length of an image's motion blur.

A smear of length L removes detail finer than L along its own direction, and much less across it. So the curvature of
the picture is measured in twelve directions at four scales, less what noise alone would give, and the length is read
from how it falls off in the worst direction. Only ratios count, so exposure does not. The formula is a polynomial in
those ratios, which `tools/fit_blur.py` fits to blur of known length.
"""

import json
import math
from functools import cache

import numpy as np

from retailkit._core.files import shipped
from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image
from retailkit.imaging.conversion import ImageLike, as_rgb

REFERENCE_PX = 348  # blur is stated as if the image's longer side were this long
OFFSET_PX = 16.0  # the polynomial gives log(length + OFFSET_PX)
CALIBRATION = shipped("assets") / "blur-calibration.json"
_WORK_PX = 174  # the longer side at which blur is measured
_TILE_PX = 16  # curvature is averaged over squares of this side
_NOISE_TILE_PX = 12  # and so is noise, at the image's own size
_SCALES = 4  # levels of the pyramid
_MIN_CURVATURE = 5.0  # grey levels; a picture with less has no detail
_UNSEEN_PX = 4.0  # a shorter blur cannot be told from none
_LAGS_PX = np.arange(2, 19)  # where an edge's echo is sought, at half the working size
_ANGLES = np.arange(12) * math.pi / 12
_STEERING = np.stack([np.cos(_ANGLES) ** 2, np.sin(2 * _ANGLES), np.sin(_ANGLES) ** 2], axis=1)
_PAIRS = np.einsum("ai,aj->aij", _STEERING, _STEERING).reshape(len(_ANGLES), 9).astype(np.float32)
_SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)


def estimate_blur(image: ImageLike) -> float:
    """Estimate the motion blur in the middle of an image. Defocus counts as blur too.

    Args:
        image: An array, tensor or Pillow image.

    Returns:
        The blur's length in pixels. It is 0 under 4/348 of the longer side, or where there is no detail to tell
        by.

    Raises:
        RetailkitError: The array is no image.

    Examples:
        >>> sharp = retailkit.data.read_image("catalogue/cola.png")
        >>> blurred = retailkit.synth.synthesise(sharp, {"blur": {"length": 30}})
        >>> estimate_blur(sharp) < 6 < 20 < estimate_blur(blurred)
        True
    """
    image = as_rgb(image)
    return (relative_blur(image) or 0) * max(image.shape[:2]) / REFERENCE_PX


def relative_blur(image: Image) -> float | None:
    """The length at `REFERENCE_PX`, or None for an image with no detail."""
    features = blur_features(image)
    if features is None:
        return None
    means, deviations, factors, coefficients = _calibration()
    terms = np.append(standardised(features, means, deviations), 1)[factors].prod(axis=1)
    length = math.exp(min(float(terms @ coefficients), 5)) - OFFSET_PX
    return length if length >= _UNSEEN_PX else 0


def standardised(features: Array, means: Array, deviations: Array) -> Array:
    """Bounded, so that the polynomial stays tame on a picture unlike any that it was fitted to."""
    return 2.5 * np.tanh((features - means) / deviations / 2.5)


@cache
def _calibration() -> list[Array]:
    """Each row of `factors` has the indices of the features that one term multiplies, and -1 for none."""
    stored = json.loads(CALIBRATION.read_bytes())
    return [np.array(stored[key]) for key in ("means", "deviations", "factors", "coefficients")]


def blur_direction_deg(image: Image) -> float:
    """The direction of a blurred image's smear, anticlockwise from horizontal, in steps of 15° below 180°."""
    *_, strong, broad = _pooled_curvature(_working_copy(image)[0])
    return round(-math.degrees(_ANGLES[_blur_direction(strong, broad)])) % 180


def _blur_direction(strong: Array, broad: Array) -> int:
    return int((strong[0] + strong[1] + 0.5 * (strong[2] - strong[3]) + broad[1]).argmin())


def _pooled_curvature(grey: Image) -> tuple[Array, Array, Array, Array]:
    """The noise's part and the rest of the curvature, and two logarithmic means of that by scale and direction."""
    noise, power = _noise_variance(grey), _curvature(grey)
    floor = noise * _noise_gain()
    power = np.maximum(power - floor, 0.1 * floor + 0.02)
    weights = _centre_weights(grey.shape[0] // _TILE_PX, grey.shape[1] // _TILE_PX)
    # Pooled by power, the strongest edges decide; by its fourth root, most of the area does, and a sharp background
    # less.
    return floor, power, 0.5 * np.log(power @ weights), 2 * np.log(np.sqrt(np.sqrt(power)) @ weights)


def blur_features(image: Image) -> Array | None:
    """Logarithms of ratios, or None for an image with no detail."""
    grey, zoom = _working_copy(image)
    floor, power, strong, broad = _pooled_curvature(grey)
    if strong[2].max() < math.log(_MIN_CURVATURE + 2 * math.sqrt(floor[2].max())):
        return None
    along, turn = _blur_direction(strong, broad), len(_ANGLES)
    across = (along + turn // 2) % turn
    oblique = strong[:, [(along + turn // 4) % turn, along - turn // 4]].mean(axis=1)
    # The sharpest tile, wherever it lies, speaks for a plain pack, which has nothing but its outline.
    peak = 0.5 * np.log(power[:, along].max(axis=1))
    pooled = strong[:, along], broad[:, along], peak, strong[:, across], broad[:, across], oblique
    falls = np.concatenate([*map(np.diff, pooled), np.diff(0.5 * np.log(power[:2].max(axis=(1, 2))))])
    unevenness = (
        strong[1, across] - strong[1, along],
        broad[1, across] - broad[1, along],
        oblique[1] - strong[1, along],
        strong[2, along] - broad[2, along],
    )
    # A long smear takes even the coarsest curvature away, and leaves the picture's contrast.
    coarse = np.array([strong[3, along], broad[3, along], strong[3].max(), broad[3].mean()])
    contrast = np.append(coarse, np.log1p([grey.mean(), np.ptp(grey)])) - math.log1p(grey.std())
    drowned = math.log1p(float(floor[0].mean()) / math.exp(2 * strong[0, along]))
    edges = *_echo(grey, _ANGLES[along]), *_steepness(grey, _ANGLES[along])
    return np.concatenate([falls, unevenness, contrast, edges, [drowned, math.log(max(zoom, 1))]])


def _steepness(grey: Image, angle: float) -> Array:
    """The mean, root mean square and largest slope along the smear at three scales, each against the last of these."""
    slopes = []
    for _ in range(3):
        slope = np.abs(math.cos(angle) * cv2.Sobel(grey, -1, 1, 0) + math.sin(angle) * cv2.Sobel(grey, -1, 0, 1)) + 0.5
        slopes += [slope.mean(), math.sqrt((slope * slope).mean()), slope.max()]
        grey = cv2.pyrDown(grey)
    return np.log(np.divide(slopes[:-1], slopes[-1]))


def _echo(grey: Image, angle: float) -> list[float]:
    """A smear gives each edge an opposite twin, one length away. How strong the best such echo is, and how far."""
    half = cv2.pyrDown(grey)
    across, down = math.cos(angle), math.sin(angle)
    xx, xy, yy = _second_derivatives(half)
    curved = across**2 * xx + 2 * across * down * xy + down**2 * yy
    window = np.sqrt(_centre_weights(*half.shape)).reshape(half.shape)
    evened = np.tanh(curved / (2 * np.abs(curved).mean() + 1e-3)) * window
    spectrum = cv2.dft(cv2.copyMakeBorder(evened, 0, 100 - half.shape[0], 0, 100 - half.shape[1], cv2.BORDER_CONSTANT))
    alike = cv2.idft(cv2.mulSpectrums(spectrum, spectrum, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT)
    ways = angle + np.array([-0.25, -0.12, 0, 0.12, 0.25])[:, None]
    rays = alike[np.rint(_LAGS_PX * np.sin(ways)).astype(int), np.rint(_LAGS_PX * np.cos(ways)).astype(int)]
    dips = -rays.min(axis=0) / (alike[0, 0] + 1e-9)
    return [float(dips[start:end].max()) for start, end in ((0, 1), (1, 3), (3, 5), (5, 9), (9, 17))]


def _working_copy(image: Image) -> tuple[Image, float]:
    """Grey, `_WORK_PX` long, and cut to whole tiles; and by how much it was enlarged."""
    zoom = _WORK_PX / max(image.shape[:2])
    size = [max(2 * _TILE_PX, round(side * zoom)) for side in image.shape[1::-1]]
    how = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=how)
    (left, spare_x), (top, spare_y) = ((side % _TILE_PX // 2, side % _TILE_PX) for side in size)
    return grey[top : top + size[1] - spare_y, left : left + size[0] - spare_x].astype(np.float32), zoom


def _curvature(grey: Image) -> Array:
    """The mean square of the second derivative, by scale, direction and tile."""
    tiles = grey.shape[1] // _TILE_PX, grey.shape[0] // _TILE_PX
    powers = []
    for _ in range(_SCALES):
        xx, xy, yy = _second_derivatives(grey)
        products = xx * xx, xx * xy, xx * yy, xy * xy, xy * yy, yy * yy
        means = np.array([cv2.resize(product, tiles, interpolation=cv2.INTER_AREA).ravel() for product in products])
        powers.append(_PAIRS @ means[[0, 1, 2, 1, 3, 4, 2, 4, 5]])  # the symmetric 3×3 matrix, row by row
        grey = cv2.pyrDown(grey)
    return np.array(powers)


def _second_derivatives(grey: Image) -> list[Image]:
    return [cv2.Sobel(grey, -1, 2 - down, down, borderType=cv2.BORDER_REPLICATE) for down in range(3)]


def _roughness(grey: Image, tile_px: int) -> Array:
    """The mean square of Immerkær's noise filter in each tile."""
    rough = cv2.sepFilter2D(grey, -1, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE)
    tiles = [max(1, side // tile_px) for side in grey.shape[::-1]]
    return cv2.resize(rough * rough, tiles, interpolation=cv2.INTER_AREA)


def _noise_variance(grey: Image) -> float:
    """From the quieter tiles. Those that are clipped flat have no noise, and would hide the rest."""
    tiles = _roughness(grey, _TILE_PX)
    ordered = np.sort(tiles[tiles > 0.5])
    return float(ordered[len(ordered) // 4]) / 32 if len(ordered) > tiles.size / 2 else 0


@cache
def _noise_gain() -> Array:
    """The curvature of white noise of variance 1."""
    noise = np.random.RandomState(0).standard_normal((384, 384)).astype(np.float32)
    return _curvature(noise).mean(axis=2, keepdims=True)


@cache
def _centre_weights(rows: int, columns: int) -> Array:
    weights = np.outer(np.hanning(rows + 2)[1:-1], np.hanning(columns + 2)[1:-1]).ravel()
    return (weights / weights.sum()).astype(np.float32)


def estimate_noise(image: Image) -> float:
    """The σ, on the 0–255 scale, of the white noise per channel that would look alike in grey. It is read from the
    quieter tiles with Immerkær's filter. JPEG removes weak noise, and what it has removed is not counted."""
    power = _roughness(image.mean(2, dtype=np.float32), _NOISE_TILE_PX)
    live = power[power > 0.1]  # tiles that are clipped flat would hide the rest
    # The filter's gain is 36, grey holds a third of the variance, and the lower quartile of pure noise is 0.84 of it.
    return float(np.sqrt(np.quantile(live, 0.25) / 36 * 3 / 0.84)) if live.size > power.size / 4 else 0
