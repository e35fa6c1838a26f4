"""Chooses the recipe where the user names none, and fits it to its backbone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from retailkit.adapt.models.pretrained import patch_px
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.adapt.recipe_files import load_training_recipe, shipped_recipes
from retailkit.files import StrPath
from retailkit.project.runs import read_run

_HIGHEST_VIT_RATE = 5e-4


def choose_recipe(
    name: StrPath | None, changes: Mapping[str, Any], device: torch.device, earlier: Path | None, has_target: bool
) -> tuple[TrainingRecipe, list[str]]:
    """The recipe, and notes on what was changed in it.

    A run that starts from an `earlier` one has that one's network; and where no recipe is named, all its settings.
    """
    if earlier:
        old = (record := read_run(earlier)).get("base_recipe", record["recipe"])
        network = {f"network.{key}": old["network"][key] for key in ("backbone", "bottleneck")}
        network["network.kept"] = old["network"].get("kept", 0.0)
        changes = {**network, "images.size_px": old["images"]["size_px"], **changes}
        if name is None:
            # A shipped recipe knows what another method or mix needs, and what a run from 0.2.0 had before it was cut.
            varied = any(changes.get(key, old[key]) != old[key] for key in ("method", "mix"))
            reload = old["name"] in shipped_recipes() and (varied or "base_recipe" not in record)
            name = old["name"] if reload else "cpu"
            changes = {key: old[key] for key in (("method", "mix", "images") if reload else old)} | changes
    if name is None and device.type == "cuda":
        name = "dcc-office-home" if changes.get("method") == "dcc" else "retail71-vit-small"
    elif name is None:
        backbone = changes.get("network.backbone")
        name = "cpu-vit" if isinstance(backbone, str) and patch_px(backbone) > 1 else "cpu"
    recipe = load_training_recipe(name, changes)
    if recipe.match == "if-target":
        recipe = load_training_recipe(name, changes := {**changes, "match": has_target})
    patch, wanted = patch_px(recipe.network.backbone), recipe.images.size_px
    size_px, notes = max(2, round(wanted / patch)) * patch, []
    rates = [
        p.lr * p.backbone_lr_share for p in (recipe.warm_up, recipe.training) if p.steps and p.optimiser == "adamw"
    ]
    if patch > 1 and recipe.network.weights != "random" and max(rates, default=0) > _HIGHEST_VIT_RATE:
        notes.append(f"The rates of the recipe {recipe.name} may undo a ViT's pretraining; cpu-vit has lower ones")
    if size_px != wanted:
        notes.append(f"Images are {size_px} px, not {wanted}, to hold a whole number of the backbone's patches")
        recipe = load_training_recipe(name, {**changes, "images.size_px": size_px})
    return recipe, notes
