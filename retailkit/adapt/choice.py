"""Chooses the recipe where the user names none, and fits it to its backbone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from retailkit.adapt.pretrained import patch_px
from retailkit.adapt.recipe import TrainingRecipe, load_training_recipe
from retailkit.adapt.run_folder import read_run
from retailkit.data.files import StrPath


def choose_recipe(
    name: StrPath | None, changes: Mapping[str, Any], device: torch.device, earlier: Path | None
) -> tuple[TrainingRecipe, list[str]]:
    """The recipe, and notes on what was changed in it. A run that starts from an `earlier` one has that one's
    network."""
    if earlier:
        old = read_run(earlier)["recipe"]
        network = {f"network.{key}": old["network"][key] for key in ("backbone", "bottleneck")}
        changes = {**network, "images.size_px": old["images"]["size_px"], **changes}
    if name is None and device.type == "cuda":
        name = "dcc-office-home" if changes.get("method") == "dcc" else "retail71-vit-small"
    elif name is None:
        backbone = changes.get("network.backbone")
        name = "cpu-vit" if isinstance(backbone, str) and patch_px(backbone) > 1 else "cpu"
    recipe = load_training_recipe(name, changes)
    patch, wanted = patch_px(recipe.network.backbone), recipe.images.size_px
    size_px = max(2, round(wanted / patch)) * patch
    if size_px == wanted:
        return recipe, []
    note = f"Images are {size_px} px, not {wanted}, to hold a whole number of the backbone's patches"
    return load_training_recipe(name, {**changes, "images.size_px": size_px}), [note]
