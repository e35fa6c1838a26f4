"""Reads training recipes from TOML files, which may extend one another."""

from collections import ChainMap, Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, Literal, NamedTuple

from pydantic import Field, create_model

from retailkit._core.files import read_bytes, shipped
from retailkit._core.settings import read_recipe, validate
from retailkit._core.types import StrPath
from retailkit.adapt.inputs import mix_names
from retailkit.adapt.methods import METHODS
from retailkit.adapt.pretrained import patch_px
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.images import decode_packshot
from retailkit.imaging.outline import has_plain_rim
from retailkit.imaging.sheets import evenly_spaced
from retailkit.project.runs import RUN, read_run
from retailkit.synth.recipe import LEVELS

VERSION = 1
_METHOD_FIELDS: dict[str, Any] = {
    "method": (Literal[*METHODS], Field("sdat-nvc", description=", ".join(METHODS))),
    **{
        name: (table, Field(table(), description=f"a [{name}] table"))
        for method in METHODS.values()
        for name, table in method.tables.items()
    },
}
FullRecipe = create_model("FullRecipe", __base__=TrainingRecipe, **_METHOD_FIELDS)


def recipe_of_run(run: Path) -> TrainingRecipe:
    """A setting that a later version added has its default."""
    return validate(FullRecipe, read_run(run)["recipe"], run / RUN)


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in (shipped("recipes") / "adapt").glob("*.toml"))


def load_training_recipe(recipe: StrPath, changes: Mapping[str, Any] | None = None) -> TrainingRecipe:
    """A shipped recipe by name, or a TOML file. `changes` has dotted keys, such as `{"training.steps": 100}`.

    What a file says overrides all that it extends; within a file, `[unmatched]` overrides the rest where
    there is no matching, `[unmixed]` where the mix is O alone, and `[for.<method>]` overrides them all.
    """
    files = _lineage(recipe, Path(), ())
    given: dict[str, Any] = {}
    for key, value in (changes or {}).items():
        for part in reversed(key.split(".")):
            value = {part: value}
        given = _merged(given, value)
    is_matched = ChainMap(given, *(table for _, table in reversed(files))).get("match") is True
    for _, table in files:
        unmatched = table.pop("unmatched", {})
        table.update({} if is_matched else _merged(table, unmatched))
    said = ChainMap(given, *(table for _, table in reversed(files)))
    method, unmixed = said.get("method", "sdat-nvc"), str(said.get("mix") or "O").strip().upper() == "O"
    if "method" in given and str(method) not in METHODS:
        raise RetailkitError(f"{method!r} is not a method; allowed: {', '.join(METHODS)}")
    path = files[-1][0]
    merged: dict[str, Any] = {"name": path.stem}
    for _, table in files:
        parts = [table, table.get("unmixed", {})] if unmixed else [table]
        for part in *parts, *(part.get("for", {}).get(str(method), {}) for part in parts):
            merged = _merged(merged, {key: value for key, value in part.items() if key not in ("for", "unmixed")})
    try:
        return validate(
            FullRecipe, _merged(merged, given), path, also_allowed=("extends", "for", "unmatched", "unmixed", "version")
        )
    except FileError as error:
        if path.parent == shipped("recipes") / "adapt":
            raise RetailkitError(f"a setting is wrong: {error.cause}") from error
        raise


def own_recipe_file(name: StrPath, folder: Path = Path()) -> Path | None:
    """The user's file that a name stands for, or None for a shipped recipe."""
    return None if isinstance(name, str) and name.lower() in shipped_recipes() else folder / name


def _lineage(name: StrPath, folder: Path, extending: tuple[Path, ...]) -> list[tuple[Path, dict[str, Any]]]:
    """The recipe's file and those that it extends, the most distant first."""
    path = own_recipe_file(name, folder) or shipped("recipes") / "adapt" / f"{str(name).lower()}.toml"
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
    if not isinstance(table.get("unmatched", {}), dict):
        raise FileError(path, "`unmatched` is a table of the settings for training with no matching")
    if not isinstance(parts[1], dict):
        raise FileError(path, "`unmixed` is a table of the settings for training with no synthesis")
    for special in [part.get("for", {}) for part in parts]:
        if not isinstance(special, dict) or any(
            k not in METHODS or not isinstance(v, dict) for k, v in special.items()
        ):
            raise FileError(path, f"`for` holds one table per method; allowed: {', '.join(METHODS)}")
        parts += special.values()
    return parts


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = {key for key in over if isinstance(base.get(key), dict) and isinstance(over[key], dict)}
    return {**base, **over, **{key: _merged(base[key], over[key]) for key in both}}


_HIGHEST_VIT_RATE = 5e-4  # above it, AdamW undoes a ViT's pretraining
_FEW_IMAGES = 3  # of a product: too few to learn from without scenes
_IMAGES_LOOKED_AT = 16  # to tell packshots from photos
_PROJECT_MIX = "O+E+M"  # the paper's best without padding


class Situation(NamedTuple):
    """What a choice goes by. `levels` are the names of those that `synth` has made of the source, or None where no
    folder of levels is given."""

    source: Dataset
    has_target: bool
    levels: Sequence[str] | None = None
    has_gpu: bool = False
    earlier: Path | None = None


def choose_recipe(
    name: StrPath | None, changes: Mapping[str, Any], situation: Situation
) -> tuple[TrainingRecipe, list[str]]:
    """The recipe with the user's `changes`, and notes on what was chosen or changed in it."""
    notes, changes = [], dict(changes)
    is_default = name is None and situation.earlier is None
    if situation.earlier:
        name, changes = _continued(situation.earlier, name, changes)
    elif name is None:
        name, reason = _default_recipe(changes, situation)
        notes.append(f"The recipe is {name}, since {reason}")
        if not situation.has_target:
            changes.setdefault("method", "source-only")

    recipe = load_training_recipe(name, changes)
    if recipe.match == "if-target":
        changes["match"] = situation.has_target and changes.get("method") != "supervised"
        recipe = load_training_recipe(name, changes)
    if situation.levels is not None and not changes.get("mix") and (is_default or recipe.mix is None):
        changes["mix"] = _with_levels(recipe.mix or _PROJECT_MIX, situation.levels)

    patch = patch_px(recipe.network.backbone)
    size_px = max(2, round(recipe.images.size_px / patch)) * patch
    if size_px != recipe.images.size_px:
        changes["images.size_px"] = size_px
        notes.append(
            f"Images are {size_px} px, not {recipe.images.size_px}, to hold a whole number of the backbone's patches"
        )
    if patch > 1 and recipe.network.weights != "random" and _highest_rate(recipe) > _HIGHEST_VIT_RATE:
        notes.append(f"The rates of the recipe {recipe.name} may undo a ViT's pretraining; cpu-vit has lower ones")
    return load_training_recipe(name, changes), notes


def _default_recipe(changes: Mapping[str, Any], situation: Situation) -> tuple[str, str]:
    """A shipped recipe's name, and the reason for it."""
    backbone = changes.get("network.backbone")
    if changes.get("method") == "dcc":
        name = "dcc-office-home" if situation.has_gpu else "cpu-vit" if backbone and patch_px(backbone) > 1 else "cpu"
        return name, "it has settings for DCC"
    if isinstance(backbone, str) and backbone != load_training_recipe("photos").network.backbone:
        name = "retail71-vit-small" if situation.has_gpu else "cpu-vit" if patch_px(backbone) > 1 else "cpu"
        return name, f"it suits the backbone {backbone}"
    if not _is_catalogue(situation.source):
        return "photos", "the source has many photos of each product"
    if situation.has_target and changes.get("method") != "supervised":
        return "catalogue", "the source is packshots and there is a target"
    return "packshots", "the source is packshots"


def _is_catalogue(source: Dataset) -> bool:
    """Whether it has few images of each product, or most of them have a plain background or none."""
    counts = Counter(sample.label or sample.file for sample in source)
    if median(counts.values()) <= _FEW_IMAGES:
        return True
    paths = [source.path(sample) for sample in evenly_spaced(source.samples, _IMAGES_LOOKED_AT)]
    return sum(map(_is_packshot, paths)) > len(paths) / 2


def _is_packshot(path: Path) -> bool:
    try:
        image = decode_packshot(read_bytes(path), path)
    except FileError:  # listed when the images are loaded
        return False
    return has_plain_rim(image) or (image.shape[2] == 4 and bool(image[..., 3].min() < 128))


def _with_levels(mix: str, made: Sequence[str]) -> str:
    """The levels that the user has made take the place of the paper's levels in a mix."""
    kept = [name for name in mix_names(mix) if not made or name not in LEVELS]
    return "+".join(mix_names("+".join([*kept, *made])))


def _continued(earlier: Path, name: StrPath | None, changes: dict[str, Any]) -> tuple[StrPath, dict[str, Any]]:
    """A run that starts from an earlier one has that one's network; and where no recipe is named, all its settings."""
    record = read_run(earlier)
    old = record.get("base_recipe", record["recipe"])
    network = {
        "network.backbone": old["network"]["backbone"],
        "network.bottleneck": old["network"]["bottleneck"],
        "network.kept": old["network"].get("kept", 0.0),
        "images.size_px": old["images"]["size_px"],
    }
    changes = network | changes
    if name is not None:
        return name, changes
    # A shipped recipe knows what another method or mix needs, and what a run from 0.2.0 had before it was cut.
    varied = any(changes.get(key, old[key]) != old[key] for key in ("method", "mix"))
    if old["name"] in shipped_recipes() and (varied or "base_recipe" not in record):
        return old["name"], {key: old[key] for key in ("method", "mix", "images")} | changes
    return "cpu", old | changes


def _highest_rate(recipe: TrainingRecipe) -> float:
    phases = [phase for phase in (recipe.warm_up, recipe.training) if phase.steps and phase.optimiser == "adamw"]
    return max((phase.lr * phase.backbone_lr_share for phase in phases), default=0)
