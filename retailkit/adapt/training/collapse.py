"""Tells a collapsed run from a healthy one, with no target labels."""

import math
from dataclasses import dataclass, field

import numpy as np

_WINDOW_IMAGES = 200


@dataclass
class CollapseMonitor:
    """Judges windows of 200 source images against the best earlier window. Its fields are kept in a checkpoint."""

    classes: int
    best_accuracy: float = 0.0
    last_accuracy: float | None = None
    least_crowding: float = 1.0
    right: list[bool] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    target_choices: list[int] = field(default_factory=list)

    def fault(self, losses: dict[str, float], right: list[bool], target_choices: list[int]) -> str | None:
        """Take in one step, and say what has gone wrong, if anything."""
        for name, value in losses.items():
            if not math.isfinite(value):
                return f"the {name} loss became {'NaN' if math.isnan(value) else 'infinite'}"
        self.right += right
        self.losses.append(losses["cross_entropy"])
        self.target_choices += target_choices
        return self._judge_window() if len(self.right) >= _WINDOW_IMAGES else None

    def _judge_window(self) -> str | None:
        accuracy, loss, chance = float(np.mean(self.right)), float(np.median(self.losses)), 1 / self.classes
        crowding = np.bincount(self.target_choices).max() / len(self.target_choices) if self.target_choices else None
        self.right, self.losses, self.target_choices = [], [], []
        if loss > 5 * math.log(self.classes) + 2:
            return f"training diverged: the loss on the source is {loss:.3g}, far above that of guessing"
        if self.best_accuracy - chance > 0.3 and accuracy - chance < (self.best_accuracy - chance) / 3:
            return f"training collapsed: accuracy on the source fell from {self.best_accuracy:.0%} to {accuracy:.0%}"
        if crowding is not None and crowding > 0.95 and self.least_crowding < 0.5:
            return f"training collapsed: {crowding:.0%} of the target images are classified as one product"
        self.best_accuracy, self.last_accuracy = max(self.best_accuracy, accuracy), accuracy
        self.least_crowding = min(self.least_crowding, float(crowding or 1))
        return None
