"""Local features: RootSIFT (Arandjelović and Zisserman, CVPR 2012), an index of them, and geometric verification."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Array, Image, Mask, Points, Transform

_DESCRIPTOR_LENGTH = 512  # so that descriptors fit in bytes
_MAX_PAIRS = 100  # of features, the most alike, that are checked for their geometry
_MIN_COSINE = 0.85  # between the descriptors of a pair
_MIN_INLIERS = 4  # pairs that must agree on a placement
_COMPONENTS = 48  # principal components that the index keeps of a descriptor
_PCA_SAMPLE = 20_000  # descriptors from which those are found
_NEIGHBOURS = 6  # in the index, for which a feature votes
_CHECKS = 32  # leaves that are visited to find them


class Keypoints(NamedTuple):
    """`places` are complex, x + iy. So are `frames`: a feature's size, rotated by its angle."""

    places: Array
    frames: Array
    descriptors: Array

    @classmethod
    def joined(cls, parts: Sequence["Keypoints"]) -> "Keypoints":
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def find_features(image: Image, stretch: tuple[float, float], most: int, mask: Mask | None = None) -> Keypoints:
    """The strongest features of an RGB image once stretched by (across, down), placed in the image as it is."""
    size = max(8, round(image.shape[1] * stretch[0])), max(8, round(image.shape[0] * stretch[1]))
    how = cv2.INTER_AREA if max(stretch) <= 1 else cv2.INTER_LINEAR
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size, interpolation=how)
    within = None if mask is None else cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
    points, descriptors = cv2.SIFT.create(most, contrastThreshold=0.025).detectAndCompute(grey, within)
    if not points:
        return Keypoints(np.zeros(0, np.complex64), np.zeros(0, np.complex64), np.zeros((0, 128), np.uint8))
    x, y, side, angle = np.array([(*point.pt, point.size, point.angle) for point in points], np.float32).T
    across, down, angle = image.shape[1] / size[0], image.shape[0] / size[1], np.radians(angle)
    places = (x + 0.25) * across - 0.5 + 1j * ((y + 0.25) * down - 0.5)  # OpenCV's SIFT is off by a quarter pixel
    # The angle is a gradient's, which turns against the stretch.
    frames = side * np.sqrt(across * down) * np.exp(1j * np.angle(np.cos(angle) / across + 1j * np.sin(angle) / down))
    roots = np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1)) * _DESCRIPTOR_LENGTH
    return Keypoints(places.astype(np.complex64), frames.astype(np.complex64), roots.clip(0, 255).astype(np.uint8))


class Placement(NamedTuple):
    """`homography` leads from the reference to the image. `inliers` counts the separate places that agree with it."""

    homography: Transform
    inliers: int


def place(reference: Keypoints, image: Keypoints, side_px: float) -> Placement | None:
    """The best placement of a reference whose longer side is `side_px`, if there is any."""
    if min(len(reference.places), len(image.places)) < _MIN_INLIERS:
        return None
    cosines = image.descriptors.astype(np.float32) @ reference.descriptors.T.astype(np.float32)
    nearest = cosines.argmax(1)
    similarity = cosines[np.arange(len(nearest)), nearest] / _DESCRIPTOR_LENGTH**2
    chosen = np.argsort(-similarity, kind="stable")[: min(_MAX_PAIRS, np.count_nonzero(similarity > _MIN_COSINE))]
    if len(chosen) < _MIN_INLIERS:
        return None
    here, there = reference.places[nearest[chosen]], image.places[chosen]
    rotations = image.frames[chosen] / reference.frames[nearest[chosen]]
    # Each pair proposes a rotation and a scale. Others agree if theirs are similar, and lie where it expects them.
    apart, change = here - here[:, None], rotations / rotations[:, None]
    miss = np.abs((there - there[:, None]) / rotations[:, None] - apart)
    agree = (miss < 0.02 * side_px + 0.35 * np.abs(apart)) & (np.abs(change - 1.05) < 0.6)
    best = None
    for _ in range(2):  # a shelf may show the product more than once
        group = agree[agree.sum(1).argmax()].copy()
        if group.sum() < max(_MIN_INLIERS, best.inliers + 1 if best else 0):
            break
        tolerance = 0.018 * side_px * float(np.median(np.abs(rotations[group])))
        found = _fit_affine(here[group], there[group], tolerance, side_px)
        if found and (best is None or found.inliers > best.inliers):
            best = found
        agree[group] = agree[:, group] = False
    return best


def is_plausible(homography: Transform, size_wh: tuple[float, float]) -> bool:
    """Whether a camera could see a flat pack so: not mirrored, and neither squeezed nor tapered beyond reason."""
    corners = np.array([[0, 0, 1], [size_wh[0], 0, 1], [*size_wh, 1], [0, size_wh[1], 1]]) @ homography.T
    depths = corners[:, 2] / homography[2, 2]
    if not np.isfinite(corners).all() or depths.min() < 0.35 * depths.max():
        return False
    a, b, c, d = corners[:, :2] / corners[:, 2:]
    linear = np.stack([(b - a + c - d) / size_wh[0], (d - a + c - b) / size_wh[1]], 1)
    most, least = np.linalg.svd(linear, compute_uv=False)
    return bool(np.linalg.det(linear) > 0 and least > most / 3.5)


def _fit_affine(here: Array, there: Array, tolerance_px: float, side_px: float) -> Placement | None:
    for estimate in cv2.estimateAffine2D, cv2.estimateAffinePartial2D:
        affine, kept = estimate(_as_points(here), _as_points(there), ransacReprojThreshold=tolerance_px, maxIters=150)
        homography = None if affine is None else np.vstack([affine, [0, 0, 1]])
        if homography is not None and is_plausible(homography, (side_px, side_px)):
            inliers = len(np.unique(np.round(here[kept[:, 0] > 0] / (0.015 * side_px))))
            return Placement(homography, inliers) if inliers >= _MIN_INLIERS - 1 else None
    return None


def _as_points(places: Array) -> Points:
    return np.stack([places.real, places.imag], 1).astype(np.float32)


class KeypointIndex:
    """Randomised k-d trees over the descriptors' first principal components."""

    def __init__(self, references: Sequence[Keypoints]) -> None:
        every = Keypoints.joined(references)
        self._count, self._frames = len(references), every.frames
        self._owners = np.repeat(np.arange(len(references)), [len(features.places) for features in references])
        sample = every.descriptors[:: len(every.descriptors) // _PCA_SAMPLE + 1].astype(np.float32)
        self._axes = np.linalg.eigh(np.cov(sample.T))[1][:, -_COMPONENTS:].astype(np.float32)
        self._points = np.concatenate([self._project(features) for features in references])
        cv2.setRNGSeed(0)
        self._trees = cv2.flann.Index(self._points, {"algorithm": 1, "trees": 3})

    def shortlist(self, features: Keypoints, count: int) -> list[int]:
        """The likeliest references, best first. A feature votes for its neighbours by how much nearer they are than
        the last one, and votes add up only where they agree on the pack's rotation."""
        if self._count <= count or not len(features.places):
            return list(range(min(self._count, count)))
        found, squared = self._trees.knnSearch(self._project(features), _NEIGHBOURS, params={"checks": _CHECKS})
        near = np.asarray(found, np.intp)
        owners, weights = self._owners[near], np.sqrt(squared[:, -1:]) - np.sqrt(squared)
        for column in range(1, _NEIGHBOURS):  # one vote for each reference
            weights[:, column] *= (owners[:, :column] != owners[:, column, None]).all(1)
        rotations = (np.angle(features.frames[:, None] / self._frames[near]) * 6 / np.pi // 1).astype(int) % 12
        votes = np.bincount((owners * 12 + rotations).ravel(), weights.ravel(), self._count * 12).reshape(-1, 12)
        return np.argsort(-(votes + np.roll(votes, 1, 1)).max(1), kind="stable")[:count].tolist()

    def _project(self, features: Keypoints) -> Array:
        return features.descriptors.astype(np.float32) @ self._axes
