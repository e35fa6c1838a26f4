"""An index of all references' features, which names the few that are worth trying on an image."""

from collections.abc import Sequence

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.match.features import Features

_NEIGHBOURS, _CHECKS, _WIDTH = 6, 32, 48
_KD_TREES: dict[str, bool | int | float | str] = {"algorithm": 1, "trees": 3}
_SAMPLE = 20_000


class Index:
    """Randomised k-d trees over the descriptors' first principal components."""

    def __init__(self, references: Sequence[Features]) -> None:
        every = Features.joined(references)
        self._count, self._frames = len(references), every.frames
        self._owners = np.repeat(np.arange(len(references)), [len(features.places) for features in references])
        sample = every.descriptors[:: len(every.descriptors) // _SAMPLE + 1].astype(np.float32)
        self._axes = np.linalg.eigh(np.cov(sample.T))[1][:, -_WIDTH:].astype(np.float32)
        self._points = np.concatenate([self._project(features) for features in references])
        cv2.setRNGSeed(0)
        self._trees = cv2.flann.Index(self._points, _KD_TREES)

    def shortlist(self, features: Features, count: int) -> list[int]:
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

    def _project(self, features: Features) -> Pixels:
        return features.descriptors.astype(np.float32) @ self._axes
