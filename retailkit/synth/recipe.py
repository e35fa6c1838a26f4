"""Recipes: the ranges from which each synthetic image's parameters are drawn."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from retailkit.files import StrPath
from retailkit.shipped import shipped
from retailkit.store.hashing import content_hash
from retailkit.store.settings import Settings, read_recipe, validate

VERSION = 1
LEVELS = ("E", "M", "MP", "H")
SHIPPED = (*LEVELS, "scene", "shake")
MAX_BLUR_PX = 2000
_DIRECTIONS = {"horizontal": (0, 0), "vertical": (90, 90), "any": (0, 180)}


def _pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("low is above high")
    return pair


def _choices(value: Any) -> Any:
    """A number or a [low, high] of numbers is one choice; a list that holds a list is several."""
    nested = isinstance(value, list | tuple) and any(isinstance(item, list | tuple) for item in value)
    return value if nested else (value,)


def _direction(value: Any) -> Any:
    return _DIRECTIONS.get(value.lower(), value) if isinstance(value, str) else value


_RANGE = (BeforeValidator(_pair), AfterValidator(_ordered))
_Count = Annotated[int, Field(strict=True, ge=0, le=50)]
_Rate = Annotated[float, Field(strict=True, ge=0.01, le=10)]
_Angle = Annotated[float, Field(strict=True, ge=-360, le=360)]
_Tone = Annotated[float, Field(strict=True, ge=-1, le=1)]
_Length = Annotated[float, Field(strict=True, ge=0, le=MAX_BLUR_PX)]
_Sigma = Annotated[float, Field(strict=True, ge=0, le=100)]
_Factor = Annotated[float, Field(strict=True, ge=0.1, le=4)]
_Span = Annotated[float, Field(strict=True, ge=0.05, le=1.5)]
_Side = Annotated[int, Field(strict=True, ge=8, le=8000)]


def _factor() -> Any:
    return _ranged((1.0, 1.0), "a factor from 0.1 to 4")


def _ranged(default: Any, what: str) -> Any:
    return Field(default, description=f"{what}, or a range [low, high] of such")


class SceneSettings(Settings):
    enabled: bool = Field(False, strict=True, description="true or false")
    size_px: int = Field(348, strict=True, ge=32, le=2048, description="a whole number from 32 to 2048")
    span: Annotated[tuple[_Span, _Span], *_RANGE] = _ranged((0.45, 0.9), "a number from 0.05 to 1.5")
    turn_deg: Annotated[tuple[_Angle, _Angle], *_RANGE] = _ranged((-35.0, 35.0), "degrees from -360 to 360")
    perspective: float = Field(0.1, strict=True, ge=0, le=0.2, description="a number from 0 to 0.2")
    light: Annotated[tuple[_Factor, _Factor], *_RANGE] = _ranged((0.55, 1.0), "a factor from 0.1 to 4")
    grip: float = Field(0.85, strict=True, ge=0, le=1, description="a probability from 0 to 1")
    still_background: float = Field(0.5, strict=True, ge=0, le=1, description="a probability from 0 to 1")


class ColourSettings(Settings):
    brightness: Annotated[tuple[_Factor, _Factor], *_RANGE] = _factor()
    contrast: Annotated[tuple[_Factor, _Factor], *_RANGE] = _factor()
    saturation: Annotated[tuple[_Factor, _Factor], *_RANGE] = _factor()
    warmth: Annotated[tuple[_Factor, _Factor], *_RANGE] = _factor()
    tint: Annotated[tuple[_Factor, _Factor], *_RANGE] = _factor()


class SizeSettings(Settings):
    px: Annotated[tuple[_Side, _Side], *_RANGE] = _ranged((8000, 8000), "a whole number from 8 to 8000")


class HandSettings(Settings):
    count: Annotated[tuple[_Count, _Count], *_RANGE] = _ranged((0, 0), "a whole number from 0 to 50")
    size_rate: Annotated[tuple[_Rate, _Rate], *_RANGE] = _ranged((1.0, 1.0), "a number from 0.01 to 10")
    angle_deg: Annotated[tuple[_Angle, _Angle], *_RANGE] = _ranged((0.0, 360.0), "degrees from -360 to 360")
    flip: float = Field(0.0, strict=True, ge=0, le=1, description="a probability from 0 to 1")
    tone: Annotated[tuple[_Tone, _Tone], *_RANGE] = _ranged((0.0, 0.0), "a number from -1 (darker) to 1 (lighter)")


class BlurSettings(Settings):
    length: Annotated[tuple[Annotated[tuple[_Length, _Length], *_RANGE], ...], BeforeValidator(_choices)] = Field(
        ((0.0, 0.0),),
        description=f"a number from 0 to {MAX_BLUR_PX}, a range [low, high], or a list of ranges to choose from",
    )
    unit: Literal["px", "relative"] = Field("px", description='"px", or "relative" to the image\'s longer side')
    direction: Annotated[tuple[_Angle, _Angle], *_RANGE, BeforeValidator(_direction)] = _ranged(
        (0.0, 0.0), '"horizontal", "vertical", "any", degrees from -360 to 360'
    )
    bend_deg: Annotated[tuple[_Angle, _Angle], *_RANGE] = _ranged((0.0, 0.0), "degrees from -360 to 360")

    @model_validator(mode="after")
    def _length_suits_unit(self) -> Self:
        for end in (end for pair in self.length for end in pair):
            if self.unit == "relative" and end > 1:
                raise ValueError(f'length cannot be {end:g} with unit = "relative"; allowed: 0 to 1')
            if self.unit == "px" and end != int(end):
                raise ValueError(f'length cannot be {end:g}; allowed: whole pixels, or set unit = "relative"')
        return self


class NoiseSettings(Settings):
    sigma: Annotated[tuple[_Sigma, _Sigma], *_RANGE] = _ranged((0.0, 0.0), "a number from 0 to 100")


class PaddingSettings(Settings):
    enabled: bool = Field(False, strict=True, description="true or false")
    scale: float = Field(0.9, strict=True, gt=0, le=1, description="a number above 0, up to 1")


class Recipe(Settings):
    """A checked recipe; get one from `load_recipe`. A step whose table is left out does nothing."""

    name: str = Field(
        pattern=r'^[^.\s<>:"/\\|?*\x00-\x1f][^<>:"/\\|?*\x00-\x1f]{0,99}$',
        description='a folder name: no leading dot, and none of < > : " / \\ | ? *',
    )
    hands: HandSettings = Field(HandSettings(), description="a [hands] table")
    blur: BlurSettings = Field(BlurSettings(), description="a [blur] table")
    noise: NoiseSettings = Field(NoiseSettings(), description="a [noise] table")
    padding: PaddingSettings = Field(PaddingSettings(), description="a [padding] table")
    scene: SceneSettings = Field(SceneSettings(), description="a [scene] table")
    colour: ColourSettings = Field(ColourSettings(), description="a [colour] table")
    size: SizeSettings = Field(SizeSettings(), description="a [size] table")

    @property
    def uses_hands(self) -> bool:
        return self.scene.enabled or self.hands.count[1] > 0

    def in_scene(self) -> "Recipe":
        """This recipe with its scene enabled."""
        return self.model_copy(update={"scene": self.scene.model_copy(update={"enabled": True})})

    def padded(self) -> "Recipe":
        """This recipe with padding, and a P after its name; itself if it pads already."""
        if self.padding.enabled:
            return self
        padding = self.padding.model_copy(update={"enabled": True})
        return self.model_copy(update={"name": f"{self.name}P", "padding": padding})


def draw_identity(recipe: Recipe) -> str:
    """What the recipe adds to an image's seed. Padding and the name are left out, so that MP is M's own images; so
    are defaults, so that a new setting in a later version changes no image."""
    return content_hash(recipe.model_dump_json(exclude={"name", "padding"}, exclude_defaults=True).encode())


def load_recipe(recipe: StrPath | Recipe) -> Recipe:
    """Read and check a synthesis recipe.

    Args:
        recipe: A level (E, M, MP, H, EP, HP), "scene", "shake", a TOML file, or a `Recipe`.

    Returns:
        The recipe. Its name is its file's, unless it sets `name`.

    Raises:
        RetailkitError: There is no such recipe, or a setting is wrong.
    """
    return recipe if isinstance(recipe, Recipe) else _load(recipe, Path(), ())


def recipe_file(name: StrPath | Recipe, folder: Path = Path()) -> Path | None:
    """The user's file that a name stands for, or None for a shipped recipe or a `Recipe`."""
    level = name.upper() if isinstance(name, str) else None
    if isinstance(name, Recipe) or level in (*LEVELS, "EP", "HP"):
        return None
    return None if level in [known.upper() for known in SHIPPED] and not (folder / name).is_file() else folder / name


def _load(name: StrPath, folder: Path, extending: tuple[Path, ...]) -> Recipe:
    level = name.upper() if isinstance(name, str) else None
    if level in ("EP", "HP"):
        return load_recipe(level[0]).padded()
    ours = next((known for known in SHIPPED if known.upper() == level), None)
    path = recipe_file(name, folder) or shipped("recipes") / "synth" / f"{ours}.toml"
    unknown = f"{str(name)!r} is neither a level nor a file; allowed: {', '.join(SHIPPED)}, or a recipe's .toml file"
    table, parent = read_recipe(path, VERSION, extending, unknown)
    table = {"name": path.stem} | table
    if parent is not None:
        for step, inherited in _load(parent, path.parent, (*extending, path)).model_dump(exclude={"name"}).items():
            own = table.get(step, {})
            table[step] = inherited | own if isinstance(own, dict) else own
    return validate(Recipe, table, path, also_allowed=("extends", "version"))
