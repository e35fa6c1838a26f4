"""What a synthetic level was made from, and the arguments with which it would be made now."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit.data.dataset import Dataset, as_catalogue, open_reviewed, open_unreviewed
from retailkit.data.fingerprint import file_input, inferred_input
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.errors import FileError
from retailkit.project.details import details_input
from retailkit.project.provenance import new_record
from retailkit.store.provenance import PROVENANCE, Provenance
from retailkit.store.settings import validate
from retailkit.synth.hands.bank import as_bank
from retailkit.synth.recipe import LEVELS, Recipe, load_recipe, recipe_file
from retailkit.synth.scenes.backgrounds import as_backgrounds
from retailkit.synth.worker import line_settings, settings_digest

STAGE = "synth"


def recipe_table(recipe: Recipe) -> dict[str, Any]:
    """Without defaults, so that a setting which a later version adds is no change."""
    return recipe.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)


def level_record(
    folder: Path, arguments: dict[str, Any], photos: Dataset, classes: Sequence[str], code_files: Sequence[Path]
) -> Provenance:
    """`arguments` are those of `remake_level`, and `code_files` those of the user's own steps."""
    unused = [] if Recipe(name=folder.name, **arguments["recipe"]).uses_hands else ["hands"]
    further = [*details_input(photos.root, classes), *map(file_input, code_files)]
    return new_record(STAGE, folder, arguments, opened={"source": photos}, unused=unused, further=further)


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


def read_level_record(folder: Path) -> Provenance:
    """The level's record; or for one from before 0.3, what its manifest shows of it."""
    if (path := folder / f"{PROVENANCE}.json").is_file():
        return Provenance.read(path)
    header, level = read_header(folder / MANIFEST), open_unreviewed(folder, packed=True)
    if header.get("stage") != STAGE or "recipe" not in header:
        raise FileError(folder, "is not a finished level; run `retailkit synth` again")
    recipe = validate(Recipe, header["recipe"], folder / MANIFEST)
    files = (place / f"{folder.name}.toml" for place in (folder.parent.parent, folder.parent))
    arguments: dict[str, Any] = {
        key: header.get(key) and (folder / header[key]).resolve() for key in ("source", "hands", "backgrounds")
    }
    arguments |= {
        "recipe": recipe_table(recipe),
        "recipe_file": next(filter(Path.is_file, files), None) if recipe_file(folder.name) else None,
        "pad": False,
        "copies": 1 + max((sample.fields.get("copy", 0) for sample in level), default=0),
        "seed": header["seed"],
        "format": "png" if any(sample.hash and sample.file.endswith(".png") for sample in level) else "jpg",
    }
    with suppress(FileError):  # the levels gained `min_visible` since, which is no change of the user's
        if now := recipe_in_file(arguments["recipe_file"], folder, False):
            hands = recipe.hands.model_copy(update={"min_visible": now.hands.min_visible})
            arguments["recipe"] = recipe_table(recipe.model_copy(update={"hands": hands}))
    inputs = []
    with suppress(FileError):  # an input is gone
        photos = open_reviewed(arguments["source"], folder, hashed=True)
        made = {(sample.origin, sample.origin_hash, sample.label) for sample in level if sample.origin}
        wanted = {(s.file, s.hash, s.label) for s in (as_catalogue(photos) if arguments["backgrounds"] else photos)}
        inputs.append(inferred_input(arguments["source"], folder, unchanged=made == wanted))
        if used := arguments["hands"] or arguments["backgrounds"]:
            bank, backgrounds = as_bank(arguments["hands"]), as_backgrounds(arguments["backgrounds"])
            digests = {sample.fields.get("settings") for sample in level if sample.origin}
            expected = settings_digest(recipe, bank, backgrounds, header["seed"])
            unchanged = digests <= {expected, line_settings(expected)}
            inputs.append(inferred_input(used, folder, unchanged))
    return Provenance(folder, STAGE, arguments, inputs, [folder], finished=True)
