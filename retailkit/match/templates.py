"""Confident matches as further references: how a pack looks to the cameras, which may not be as in its packshot."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retailkit._core.types import Pixels
from retailkit.match.similarity import Template

MIN_EXAMPLES, MAX_EXAMPLES = 3, 9
_CLASH_WEIGHT = 1.5


@dataclass(frozen=True)
class AveragedTemplate:
    """The median of a packshot's best matches. `weights` are high for print that nearly all of them show alike: not
    for a side that the packshot shows and the cameras do not."""

    template: Template
    weights: Pixels

    @classmethod
    def of(cls, packshot: Template, examples: Sequence[Pixels]) -> "AveragedTemplate":
        """`examples` are images laid over the packshot."""
        evened = []
        for laid in examples:
            similarity = packshot.compare(laid)
            sure = similarity.seen * similarity.print_**4 + 1e-9
            ours, theirs = (np.tensordot(sure, image[..., :3], 2) + 1e-9 for image in (packshot.cut_out, laid))
            evened.append((laid[..., :3] * (ours / theirs)).clip(0, 255))
        template = Template(np.dstack([np.median(evened, 0).astype(np.uint8), packshot.cut_out[..., 3]]))
        alike = np.mean([similarity.print_ * similarity.hue for similarity in map(template.compare, examples)], 0)
        return cls(template, template.printed * np.clip((alike - 0.5) / 0.3, 0, 1))

    def score(self, laid: Pixels) -> float:
        """Up to 1: the agreement over what no hand hides, less the fraction in another hue, which betrays a flavour."""
        similarity = self.template.compare(laid)
        agreement = similarity.print_ * similarity.hue
        shown = self.weights * similarity.seen * (1 - 0.8 * similarity.skin * (agreement < 0.5))
        clash = (shown * (similarity.hue < 0.4)).sum() / (shown.sum() + 1)
        return float((shown * agreement).sum() / (shown.sum() + 0.05 * self.weights.sum() + 1) - _CLASH_WEIGHT * clash)
