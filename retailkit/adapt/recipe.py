"""Training recipes: the network, the images' treatment, the two phases, and each method's settings."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from retailkit.errors import FileError, RetailkitError
from retailkit.files import StrPath
from retailkit.shipped import shipped
from retailkit.store.settings import Settings, read_recipe, validate

VERSION = 1
MethodName = Literal["source-only", "supervised", "sdat", "sdat-nvc", "dcc"]
METHOD_NAMES: tuple[str, ...] = get_args(MethodName)


def _integer(default: int, least: int) -> Any:
    return Field(default, strict=True, ge=least, description=f"a whole number from {least}")


def _fraction(default: float) -> Any:
    return Field(default, strict=True, ge=0, le=1, description="a number from 0 to 1")


def _positive(default: float) -> Any:
    return Field(default, strict=True, gt=0, description="a number above 0")


def _weight(default: float) -> Any:
    return Field(default, strict=True, ge=0, description="a number from 0")


class NetworkSettings(Settings):
    backbone: str = Field("resnet18.a1_in1k", description='a timm model\'s name, or "facebook/dinov2-small"')
    weights: str = Field("pretrained", min_length=1, description='"pretrained", "random", or a file')
    bottleneck: int = _integer(256, 2)


class ImageSettings(Settings):
    size_px: int = Field(224, strict=True, ge=16, le=1024, description="a whole number from 16 to 1024")
    centre_crop: float = Field(0.875, strict=True, ge=0.25, le=1, description="a number from 0.25 to 1")
    crop_area: tuple[float, float] = Field((0.08, 1.0), description="[low, high], as fractions of the image's area")
    crop_aspect: float = Field(4 / 3, strict=True, ge=1, le=4, description="a number from 1 to 4")
    flip: float = _fraction(0.5)

    @model_validator(mode="after")
    def _area_is_a_range(self) -> Self:
        if not 0 < self.crop_area[0] <= self.crop_area[1] <= 1:
            raise ValueError("crop_area is [low, high], with low above 0 and high up to 1")
        return self


class Phase(Settings):
    """A stretch of training with one optimiser. `lr` is the rate above the backbone."""

    steps: int = _integer(0, 0)
    batch: int = _integer(96, 2)
    optimiser: Literal["sgd", "adamw"] = Field("sgd", description='"sgd" or "adamw"')
    schedule: Literal["inverse", "cosine"] = Field("inverse", description='"inverse" or "cosine"')
    lr: float = _positive(0.01)
    backbone_lr_share: float = _positive(0.1)
    weight_decay: float = _weight(0.001)
    frozen: float = _fraction(0.0)


class SdatSettings(Settings):
    rho: float = _weight(0.02)
    mcc_temperature: float = _positive(2.0)
    reversal_steps: int = _integer(1000, 1)
    discriminator: int = _integer(1024, 1)


class NvcSettings(Settings):
    weight: float = _weight(0.5)
    temperature: float = _positive(0.5)
    share: float = Field(1.0, strict=True, gt=0, le=1, description="a number above 0, up to 1")
    colour: float = _fraction(1.0)
    flip: float = _fraction(0.0)


class DccSettings(Settings):
    cluster_every: int = _integer(200, 1)
    clusters_per_class: int = _integer(3, 1)
    cluster_step: int = _integer(2, 1)
    tolerance: float = _fraction(0.0)
    closeness: float = _fraction(0.0)
    smallest_cluster: int = _integer(3, 1)
    cdd_classes: int = _integer(6, 2)
    cdd_images: int = _integer(6, 2)
    cdd_weight: float = _weight(0.1)
    prototype_weight: float = _weight(1.0)
    temperature: float = _positive(0.1)


class AddingSettings(Settings):
    """For a run that adds products to another.

    `warm_up`, `training` and `lr` scale each phase's steps and learning rate. `new` is the fraction of source images
    that show new products. `remember` uses the earlier run's predictions as labels for the target images that it
    saw.
    """

    warm_up: float = _fraction(0.3)
    training: float = _fraction(0.3)
    lr: float = _positive(0.5)
    new: float = Field(0.4, strict=True, gt=0, lt=1, description="a number between 0 and 1")
    remember: bool = Field(True, strict=True, description="true or false")


class TrainingRecipe(Settings):
    """A checked recipe for one method; get one from `load_training_recipe`. Defaults are the papers' settings."""

    name: str = Field(description="text")
    method: MethodName = Field("sdat-nvc", description=", ".join(METHOD_NAMES))
    mix: str | None = Field(None, description='levels joined by +, such as "O+E+MP"')
    match: bool = Field(False, strict=True, description="true or false")
    precision: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto", description='"auto", "float32", "bfloat16" or "float16"'
    )
    checkpoint_s: float = _weight(30.0)
    cache_mb: int = _integer(4000, 0)
    network: NetworkSettings = Field(NetworkSettings(), description="a [network] table")
    images: ImageSettings = Field(ImageSettings(), description="an [images] table")
    warm_up: Phase = Field(Phase(), description="a [warm_up] table")
    training: Phase = Field(Phase(), description="a [training] table")
    sdat: SdatSettings = Field(SdatSettings(), description="an [sdat] table")
    nvc: NvcSettings = Field(NvcSettings(), description="an [nvc] table")
    dcc: DccSettings = Field(DccSettings(), description="a [dcc] table")
    adding: AddingSettings = Field(AddingSettings(), description="an [adding] table")

    @model_validator(mode="after")
    def _trains(self) -> Self:
        if not self.training.steps:
            raise ValueError('training.steps must be 1 or more; set it, or begin with extends = "cpu"')
        return self


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in (shipped("recipes") / "adapt").glob("*.toml"))


def load_training_recipe(recipe: StrPath, changes: Mapping[str, Any] | None = None) -> TrainingRecipe:
    """A shipped recipe by name, or a TOML file. `changes` has dotted keys, such as `{"training.steps": 100}`.

    What a file says overrides all that it extends; within a file, `[unmixed]` overrides the rest where
    the mix is O alone, and `[for.<method>]` overrides both.
    """
    files = _lineage(recipe, Path(), ())
    given: dict[str, Any] = {}
    for key, value in (changes or {}).items():
        for part in reversed(key.split(".")):
            value = {part: value}
        given = _merged(given, value)
    said = ChainMap(given, *(table for _, table in reversed(files)))
    method, unmixed = said.get("method", "sdat-nvc"), str(said.get("mix", "O")).strip().upper() == "O"
    if "method" in given and method not in METHOD_NAMES:
        raise RetailkitError(f"{method!r} is not a method; allowed: {', '.join(METHOD_NAMES)}")
    path = files[-1][0]
    merged: dict[str, Any] = {"name": path.stem}
    for _, table in files:
        parts = [table, table.get("unmixed", {})] if unmixed else [table]
        for part in *parts, *(part.get("for", {}).get(str(method), {}) for part in parts):
            merged = _merged(merged, {key: value for key, value in part.items() if key not in ("for", "unmixed")})
    try:
        return validate(
            TrainingRecipe, _merged(merged, given), path, also_allowed=("extends", "for", "unmixed", "version")
        )
    except FileError as error:
        if path.parent == shipped("recipes") / "adapt":
            raise RetailkitError(f"a setting is wrong: {error.cause}") from error
        raise


def _lineage(name: StrPath, folder: Path, extending: tuple[Path, ...]) -> list[tuple[Path, dict[str, Any]]]:
    """The recipe's file and those that it extends, the most distant first."""
    ours = isinstance(name, str) and name.lower() in shipped_recipes()
    path = shipped("recipes") / "adapt" / f"{str(name).lower()}.toml" if ours else folder / name
    unknown = f"{str(name)!r} is neither a recipe nor a file; allowed: {', '.join(shipped_recipes())}, or a .toml file"
    table, parent = read_recipe(path, VERSION, extending, unknown)
    for part in _parts(table, path):
        weights = part["network"].get("weights") if isinstance(part.get("network"), dict) else None
        if isinstance(weights, str) and weights not in ("", "pretrained", "random"):
            part["network"]["weights"] = str(path.parent / Path(weights).expanduser())
    return [*(_lineage(parent, path.parent, (*extending, path)) if parent else ()), (path, table)]


def _parts(table: dict[str, Any], path: Path) -> list[dict[str, Any]]:
    """A file's table, and those inside it that hold only in some cases."""
    parts = [table, table.get("unmixed", {})]
    if not isinstance(parts[1], dict):
        raise FileError(path, "`unmixed` is a table of the settings for training with no synthesis")
    for special in [part.get("for", {}) for part in parts]:
        if not isinstance(special, dict) or any(
            k not in METHOD_NAMES or not isinstance(v, dict) for k, v in special.items()
        ):
            raise FileError(path, f"`for` holds one table per method; allowed: {', '.join(METHOD_NAMES)}")
        parts += special.values()
    return parts


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = {key for key in over if isinstance(base.get(key), dict) and isinstance(over[key], dict)}
    return {**base, **over, **{key: _merged(base[key], over[key]) for key in both}}
