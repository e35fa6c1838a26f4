"""What `evaluate_run` finds."""

from dataclasses import dataclass
from pathlib import Path

from retailkit.adapt.data.seen import Seen
from retailkit.adapt.evaluation.metrics import OpenSet, Rate
from retailkit.data.results import Result


@dataclass(frozen=True)
class ProductScore:
    name: str
    known: bool
    overall: Rate
    difficulties: dict[str, Rate]


@dataclass(frozen=True)
class ForcedScore:
    """Top-1 accuracy on the known products' images, with an answer forced. This is the figure that papers report."""

    overall: Rate
    difficulties: dict[str, Rate]
    average: float


@dataclass(frozen=True)
class Confusion:
    """`taken_for` is None where the model gave no label."""

    product: str
    taken_for: str | None
    images: int


@dataclass(frozen=True)
class Evaluation(Result):
    """Fractions are from 0 to 1. `average` is the mean over the difficulties, or the overall accuracy where there are
    none. `answered` is the fraction of images that get a label. `open_set` is None unless some products are
    unknown to the run."""

    run: Path
    folder: Path
    method: str
    mix: str
    backbone: str
    overall: Rate
    difficulties: dict[str, Rate]
    average: float
    answered: float
    forced: ForcedScore
    products: tuple[ProductScore, ...]
    confused: tuple[Confusion, ...]
    negative_accuracy: float
    negative_confidence: float
    open_set: OpenSet | None
    seen: Seen
    report: Path | None
