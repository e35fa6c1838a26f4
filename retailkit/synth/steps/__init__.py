"""What a step of synthesis is, and the kinds of setting that steps share."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Protocol, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from retailkit._core.settings import Settings
from retailkit.synth.picture import Picture

T = TypeVar("T")

Params = dict[str, Any]
"""What a step drew for one picture, as the manifest holds it. The function that draws it explains its keys."""


class Step(Protocol):
    """One step of synthesis. Its settings are its constructor's keywords, as of a dataclass or a pydantic model.

    All randomness is in `draw`, and `render` uses only what that returned. So an image can be replayed from its
    manifest.
    """

    def draw(self, picture: Picture, rng: np.random.Generator) -> Any:
        """The parameters for one picture, as values that JSON can hold; or None to leave it as it is."""

    def render(self, picture: Picture, params: Any) -> None:
        """Give the picture a new `image`. A step that crops, pads or resizes it calls `picture.reframe`."""


class BuiltInStep(Settings):
    """A `Step` that is a table of a recipe. `key` is its name in a manifest's `params`, if not the table's."""

    key: ClassVar[str | None] = None

    def draw(self, picture: Picture, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def render(self, picture: Picture, params: Any) -> None:
        raise NotImplementedError


def _pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("low is above high")
    return pair


RANGE = (BeforeValidator(_pair), AfterValidator(_ordered))
"""Makes a pair a range [low, high], for which a single number may stand."""


def ranged(default: Any, what: str) -> Any:
    return Field(default, description=f"{what}, or a range [low, high] of such")


def probability(default: float) -> Any:
    return Field(default, strict=True, ge=0, le=1, description="a probability from 0 to 1")


def switch(default: bool = False) -> Any:
    return Field(default, strict=True, description="true or false")


Angle = Annotated[float, Field(strict=True, ge=-360, le=360)]
Factor = Annotated[float, Field(strict=True, ge=0.1, le=4)]
Fraction = Annotated[float, Field(strict=True, ge=0, le=1)]
FractionRange = Annotated[tuple[Fraction, Fraction], *RANGE]
AngleRange = Annotated[tuple[Angle, Angle], *RANGE]
FactorRange = Annotated[tuple[Factor, Factor], *RANGE]


def uniform(rng: np.random.Generator, span: tuple[float, float]) -> float:
    """Rounded, so that the manifest holds exactly the value that was used, and briefly."""
    low, high = span
    return low if low == high else round(low + (high - low) * rng.random(), 4)


def random_int(rng: np.random.Generator, span: tuple[float, float]) -> int:
    """Both ends are included."""
    low, high = span
    return int(low) + int((high - low + 1) * rng.random())


def random_item(rng: np.random.Generator, items: Sequence[T]) -> T:
    return items[random_int(rng, (0, len(items) - 1))]


def random_seed(rng: np.random.Generator) -> int:
    """One that any reader of JSON holds exactly."""
    return random_int(rng, (0, 2**48 - 1))
