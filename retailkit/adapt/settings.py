"""What a training job is set by: the caller's options, and the keys of a recipe, which docs/recipes.md explains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from retailkit._core.messages import Listener
from retailkit._core.settings import Settings
from retailkit._core.types import Progress, StrPath

PHASES = ("warm_up", "training")
NAMED_WEIGHTS = ("pretrained", "random")  # any other `network.weights` is a file

From0 = Annotated[int, Field(strict=True, ge=0, description="a whole number from 0")]
From1 = Annotated[int, Field(strict=True, ge=1, description="a whole number from 1")]
From2 = Annotated[int, Field(strict=True, ge=2, description="a whole number from 2")]
Fraction = Annotated[float, Field(strict=True, ge=0, le=1, description="a number from 0 to 1")]
Positive = Annotated[float, Field(strict=True, gt=0, description="a number above 0")]
NonNegative = Annotated[float, Field(strict=True, ge=0, description="a number from 0")]
Switch = Annotated[bool, Field(strict=True, description="true or false")]
Changes = dict[str, dict[str, Any]]  # new values for a recipe's keys, by their table


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The keyword arguments of `train_classifier`.

    Attributes:
        method: Such as "source-only", "supervised", "sdat", "sdat-nvc" or "dcc". The default is the recipe's.
        recipe: A shipped recipe's name, or a TOML file. The default depends on what the source is, and on whether
            there is a target.
        mix: The levels to train on, such as "O+E+M". A synthesis recipe's file can stand for a level.
        settings: Changes to the recipe by dotted keys, such as `{"training.steps": 300}`.
        synth: A folder of levels. Those that are up to date are read; others are synthesised on the fly. With no
            `mix`, the source's levels there take the place of the recipe's.
        hands: The hands for levels that are synthesised on the fly.
        backgrounds: Photos on which to set scenes. The default is generated backgrounds.
        allow_imports: The modules from which the steps that the mix's recipes name may be imported.
        classes: Class names that are to have the first ids, as from a project's product list.
        start_from: A run whose weights, ids and recipe to begin with. Where products are added to it, the schedule
            is shorter.
        runs: The folder in which to name the run, where there is no `out`.
        warm_ups: A folder through which runs that differ only in what follows their warm-up share that phase.
        seed: Decides everything that is random.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        workers: The number of processes that load batches. On a CPU, the default is one where there are scenes.
        say: Receives the messages on how the job is going, which are logged too.
        progress: Receives the number of items done, and their total.
    """

    method: str | None = None
    recipe: StrPath | None = None
    mix: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    synth: StrPath | None = None
    hands: StrPath | None = None
    backgrounds: StrPath | None = None
    allow_imports: Sequence[str] = ()
    classes: Sequence[str] = ()
    start_from: StrPath | None = None
    runs: StrPath = "runs"
    warm_ups: StrPath | None = None
    seed: int = 0
    device: str | None = None
    workers: int | None = None
    say: Listener | None = None
    progress: Progress | None = None

    @property
    def earlier(self) -> Path | None:
        """The folder of `start_from`."""
        return Path(self.start_from) if self.start_from else None

    def sets(self, table: str, key: str) -> bool:
        """Whether `settings` has a key of the recipe, by itself or with its whole table."""
        return table in self.settings or f"{table}.{key}" in self.settings


class NetworkSettings(Settings):
    backbone: str = Field("resnet18.a1_in1k", description='a timm model\'s name, or "facebook/dinov2-small"')
    weights: str = Field("pretrained", min_length=1, description='"pretrained", "random", or a file')
    bottleneck: From2 = 256
    kept: Fraction = 0.0


class ImageSettings(Settings):
    size_px: int = Field(224, strict=True, ge=16, le=1024, description="a whole number from 16 to 1024")
    centre_crop: float = Field(0.875, strict=True, ge=0.25, le=1, description="a number from 0.25 to 1")
    crop_area: tuple[float, float] = Field((0.08, 1.0), description="[low, high], as fractions of the image's area")
    crop_aspect: float = Field(4 / 3, strict=True, ge=1, le=4, description="a number from 1 to 4")
    centred: Switch = False
    flip: Fraction = 0.5

    @model_validator(mode="after")
    def _area_is_a_range(self) -> Self:
        if not 0 < self.crop_area[0] <= self.crop_area[1] <= 1:
            raise ValueError("crop_area is [low, high], with low above 0 and high up to 1")
        return self


class Phase(Settings):
    steps: From0 = 0
    batch: From2 = 96
    optimiser: Literal["sgd", "adamw"] = Field("sgd", description='"sgd" or "adamw"')
    schedule: Literal["inverse", "cosine"] = Field("inverse", description='"inverse" or "cosine"')
    lr: Positive = 0.01
    backbone_lr_share: Positive = 0.1
    weight_decay: NonNegative = 0.001
    frozen: Fraction = 0.0
    frozen_batch_norm: Switch = False
    patch_dropout: float = Field(0.0, strict=True, ge=0, le=0.9, description="a number from 0 to 0.9")


class AddingSettings(Settings):
    warm_up: Fraction = 0.3
    training: Fraction = 0.3
    lr: Positive = 0.5
    new: float = Field(0.4, strict=True, gt=0, lt=1, description="a number between 0 and 1")
    remember: Switch = True


class DiscriminantSettings(Settings):
    images: From0 = 30
    weight: Fraction = 0.0
    rounds: From0 = 0
    least_cosine: Fraction = 0.0


class TrainingRecipe(Settings):
    """The keys that all methods share, with the papers' values. Each method adds tables of its own."""

    name: str = Field(description="text")
    method: str = "sdat-nvc"
    mix: str | None = Field(None, description='levels joined by +, such as "O+E+MP"')
    match: StrictBool | Literal["if-target"] = Field(False, description='true, false or "if-target"')
    varied: tuple[Literal["mix", "method"], ...] = Field((), description='a list of "mix" and "method"')
    scenes: float = Field(0.0, strict=True, ge=0, lt=1, description="a fraction from 0, below 1")
    decoys: Fraction = 0.0
    precision: Literal["auto", "fastest", "float32", "bfloat16", "float16"] = Field(
        "auto", description='"auto", "fastest", "float32", "bfloat16" or "float16"'
    )
    products: From0 = 0
    minutes: NonNegative = 0.0
    checkpoint_s: NonNegative = 30.0
    cache_mb: From0 = 4000
    network: NetworkSettings = Field(NetworkSettings(), description="a [network] table")
    images: ImageSettings = Field(ImageSettings(), description="an [images] table")
    warm_up: Phase = Field(Phase(), description="a [warm_up] table")
    training: Phase = Field(Phase(), description="a [training] table")
    discriminant: DiscriminantSettings = Field(DiscriminantSettings(), description="a [discriminant] table")
    adding: AddingSettings = Field(AddingSettings(), description="an [adding] table")

    @model_validator(mode="after")
    def _trains(self) -> Self:
        if not self.training.steps:
            raise ValueError('training.steps must be 1 or more; set it, or begin with extends = "cpu"')
        return self

    def changed(self, changes: Changes) -> Self:
        tables = {name: getattr(self, name).model_copy(update=values) for name, values in changes.items()}
        return self.model_copy(update=tables)
