"""Reads training recipes from TOML files, which may extend one another."""

from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, create_model

from retailkit._core.files import shipped
from retailkit._core.settings import read_recipe, validate
from retailkit._core.types import StrPath
from retailkit.adapt.methods import METHODS
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.errors import FileError, RetailkitError
from retailkit.project.runs import RUN, read_run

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
