"""Training recipes: the network, the preprocessing and the two phases."""

from typing import Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from retailkit._core.settings import Settings


def integer_field(default: int, least: int) -> Any:
    return Field(default, strict=True, ge=least, description=f"a whole number from {least}")


def fraction_field(default: float) -> Any:
    return Field(default, strict=True, ge=0, le=1, description="a number from 0 to 1")


def positive_field(default: float) -> Any:
    return Field(default, strict=True, gt=0, description="a number above 0")


def weight_field(default: float) -> Any:
    return Field(default, strict=True, ge=0, description="a number from 0")


def switch_field(default: bool) -> Any:
    return Field(default, strict=True, description="true or false")


class NetworkSettings(Settings):
    backbone: str = Field("resnet18.a1_in1k", description='a timm model\'s name, or "facebook/dinov2-small"')
    weights: str = Field("pretrained", min_length=1, description='"pretrained", "random", or a file')
    bottleneck: int = integer_field(256, 2)
    kept: float = fraction_field(0.0)


class ImageSettings(Settings):
    size_px: int = Field(224, strict=True, ge=16, le=1024, description="a whole number from 16 to 1024")
    centre_crop: float = Field(0.875, strict=True, ge=0.25, le=1, description="a number from 0.25 to 1")
    crop_area: tuple[float, float] = Field((0.08, 1.0), description="[low, high], as fractions of the image's area")
    crop_aspect: float = Field(4 / 3, strict=True, ge=1, le=4, description="a number from 1 to 4")
    centred: bool = switch_field(False)
    flip: float = fraction_field(0.5)

    @model_validator(mode="after")
    def _area_is_a_range(self) -> Self:
        if not 0 < self.crop_area[0] <= self.crop_area[1] <= 1:
            raise ValueError("crop_area is [low, high], with low above 0 and high up to 1")
        return self


class Phase(Settings):
    """A stretch of training with one optimiser. `lr` is the rate above the backbone."""

    steps: int = integer_field(0, 0)
    batch: int = integer_field(96, 2)
    optimiser: Literal["sgd", "adamw"] = Field("sgd", description='"sgd" or "adamw"')
    schedule: Literal["inverse", "cosine"] = Field("inverse", description='"inverse" or "cosine"')
    lr: float = positive_field(0.01)
    backbone_lr_share: float = positive_field(0.1)
    weight_decay: float = weight_field(0.001)
    frozen: float = fraction_field(0.0)
    frozen_batch_norm: bool = switch_field(False)


class AddingSettings(Settings):
    """For a run that adds products to another.

    `warm_up`, `training` and `lr` scale each phase's steps and learning rate. `new` is the fraction of source images
    that show new products. `remember` uses the earlier run's predictions as labels for the target images that it
    saw.
    """

    warm_up: float = fraction_field(0.3)
    training: float = fraction_field(0.3)
    lr: float = positive_field(0.5)
    new: float = Field(0.4, strict=True, gt=0, lt=1, description="a number between 0 and 1")
    remember: bool = switch_field(True)


class DiscriminantSettings(Settings):
    """It is fitted after training, on up to this many `images` of each product. `weight` is its part in the answers.
    In each of its `rounds`, the target images that it is confident of join those images.
    """

    images: int = integer_field(30, 0)
    weight: float = fraction_field(0.0)
    rounds: int = integer_field(0, 0)


class TrainingRecipe(Settings):
    """The settings that all methods share; `load_training_recipe` adds each method's own tables. Defaults are the
    papers'.
    """

    name: str = Field(description="text")
    method: str = Field("sdat-nvc", description="the name of a method")
    mix: str | None = Field(None, description='levels joined by +, such as "O+E+MP"')
    match: StrictBool | Literal["if-target"] = Field(False, description='true, false or "if-target"')
    scenes: float = Field(0.0, strict=True, ge=0, lt=1, description="a fraction from 0, below 1")
    decoys: float = fraction_field(0.0)
    precision: Literal["auto", "fastest", "float32", "bfloat16", "float16"] = Field(
        "auto", description='"auto", "fastest", "float32", "bfloat16" or "float16"'
    )
    products: int = integer_field(0, 0)
    minutes: float = weight_field(0.0)
    checkpoint_s: float = weight_field(30.0)
    cache_mb: int = integer_field(4000, 0)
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


Schedule = dict[str, dict[str, Any]]
"""Changed settings, by their table."""


def with_schedule(recipe: TrainingRecipe, schedule: Schedule) -> TrainingRecipe:
    tables = {name: getattr(recipe, name).model_copy(update=changes) for name, changes in schedule.items()}
    return recipe.model_copy(update=tables)
