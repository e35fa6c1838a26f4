"""The synthesis levels of a mix: their names, their recipes, and those that `synth` has left on disk."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from retailkit.adapt.data.loading import LoadedImage
from retailkit.data.dataset import Dataset
from retailkit.data.manifest import made_by
from retailkit.errors import FileError, RetailkitError
from retailkit.project.outputs import arguments_now, read_record, why_outdated
from retailkit.project.products import PRODUCTS_FILE
from retailkit.synth import Recipe, load_recipe
from retailkit.synth.recipe import SHIPPED, level_recipe, recipe_table

_SPELLINGS = {name.upper(): name for name in ("O", "EP", "HP", *SHIPPED)}


def mix_names(mix: str) -> list[str]:
    names = re.split(r"\s*\+\s*", mix.strip())
    return list(dict.fromkeys(_SPELLINGS.get(name.upper(), name) for name in names))


def is_recipe_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def levels_made(synth: Path, source: Path) -> list[str]:
    """The names of the levels in a folder that were made from this source, and that show one product an image."""
    folders = [folder for folder in sorted(synth.glob("*")) if made_by(folder) == ("synth", source.resolve())]
    return [folder.name for folder in folders if level_recipe(folder).scene.products[1] == 1]


def load_level(name: str, mix: str, synth: Path | None) -> Recipe:
    """A shipped recipe, a recipe's file, or the recipe of the level of that name in `synth`."""
    if synth and name.upper() not in _SPELLINGS and made_by(synth / name)[0] == "synth":
        return level_recipe(synth / name)
    try:
        return load_recipe(name)
    except FileError:
        raise
    except RetailkitError as error:
        raise RetailkitError(f"in the mix {mix!r}, {error}, or O for the photos as they are") from None


def read_level(folder: Path, own_recipe: Recipe | None, photos: Sequence[LoadedImage]) -> tuple[Dataset, list[str]]:
    """A level's images of these photos, under their labels, and any reasons why it cannot serve. `own_recipe` is the
    user's file, where the mix names one."""
    record, level = read_record(folder), Dataset.open(folder)
    if record is None or record.arguments is None:
        return level, ["its settings are not all known"]
    wanted = dict(arguments_now(record))
    if own_recipe:
        wanted["recipe"] = recipe_table(own_recipe.in_scene() if wanted["backgrounds"] else own_recipe)
    # The photos are compared one by one below, since a level may serve a part of those that it was made from.
    others = [item for item in record.inputs if item.path != wanted["source"] and item.path.name != PRODUCTS_FILE]
    reasons = why_outdated(replace(record, inputs=others), wanted)
    labels = {photo.sample.hash: photo.sample.label for photo in photos}
    if not labels.keys() <= {sample.origin_hash for sample in (*level, *level.rejected)}:
        reasons.append("it lacks some of these photos")
    made = (replace(sample, label=labels[sample.origin_hash]) for sample in level if sample.origin_hash in labels)
    return replace(level, samples=tuple(made)), reasons
