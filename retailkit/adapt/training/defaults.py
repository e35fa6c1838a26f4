"""Chooses the recipe and the mix where the user names none, and fits the recipe to its backbone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from retailkit._core.files import read_bytes
from retailkit._core.types import StrPath
from retailkit.adapt.data.levels import mix_names
from retailkit.adapt.models.pretrained import patch_px
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.adapt.recipe_files import load_training_recipe, shipped_recipes
from retailkit.data.dataset import Dataset
from retailkit.errors import FileError
from retailkit.imaging.images import decode_packshot
from retailkit.imaging.outline import has_plain_rim
from retailkit.imaging.sheets import evenly_spaced
from retailkit.project.runs import read_run
from retailkit.synth.recipe import LEVELS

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
