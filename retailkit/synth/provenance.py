"""What a synthetic level was made from, and the arguments with which it would be made now."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retailkit._core.settings import validate
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.errors import FileError
from retailkit.project.outputs import arguments_now, read_record
from retailkit.synth.recipe import LEVELS, Recipe, load_recipe


def recipe_table(recipe: Recipe) -> dict[str, Any]:
    """Without defaults, so that a setting which a later version adds is no change."""
    return recipe.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)


def with_recipe_from_file(level: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    """With the recipe as its file has it now. If that file is gone or has another name, the recorded recipe stands."""
    if recipe := recipe_in_file(arguments["recipe_file"], level, arguments["pad"]):
        return arguments | {"recipe": recipe_table(recipe.in_scene() if arguments["backgrounds"] else recipe)}
    return arguments | {"recipe": _todays_level(level.name, arguments["recipe"])}


def _todays_level(name: str, table: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.3, the levels sized their hands and blur to the whole photo, which could hide the product. A level that
    was made then gets today's settings for both, and so is outdated."""
    if name not in (*LEVELS, "EP", "HP"):
        return table
    today = recipe_table(load_recipe(name))
    earlier_blur = {key: value for key, value in today["blur"].items() if key != "unit"}
    return table | {"hands": today["hands"], "blur": today["blur"]} if table.get("blur") == earlier_blur else table


def recipe_words(level: Path, arguments: Mapping[str, Any]) -> list[str | Path]:
    """The flags of a level's command for its recipe. A published dataset keeps each recipe in `recipes/`."""
    is_level = level.name in LEVELS and recipe_table(load_recipe(level.name)) == arguments["recipe"]
    words: list[str | Path] = ["--level", level.name] if is_level else ["--recipe", f"recipes/{level.name}.toml"]
    modules = dict.fromkeys(step["use"].partition(":")[0] for step in arguments["recipe"].get("steps", ()))
    return words + [word for module in modules for word in ("--allow-import", module)]


def recipe_in_file(file: Path | None, level: Path, pad: bool) -> Recipe | None:
    """None where the file is gone, or now names another level."""
    recipe = file.is_file() and (load_recipe(file).padded() if pad else load_recipe(file)) if file else None
    return recipe if recipe and recipe.name == level.name else None


def level_recipe(folder: Path) -> Recipe:
    """The recipe with which the level in a folder would be made now."""
    record = read_record(folder)
    if record and record.arguments:
        return Recipe(name=folder.name, **arguments_now(record)["recipe"])
    header = read_header(folder / MANIFEST)
    if "recipe" not in header:
        raise FileError(folder, "is not a finished level; run `retailkit synth` again")
    return validate(Recipe, header["recipe"], folder / MANIFEST)
