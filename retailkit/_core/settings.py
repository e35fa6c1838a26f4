"""TOML files that users write, checked by pydantic, with errors that name the key and what is allowed."""

import difflib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from retailkit._core.files import read_text
from retailkit._core.records import require_version
from retailkit.errors import FileError, RetailkitError, hide_passwords


class Settings(BaseModel):
    """A table of settings. Each field's `description` says what is allowed, and is quoted in errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Settings)


def read_toml(path: Path, version: int) -> dict[str, Any]:
    """The file's table, less its `version` key, which defaults to 1."""
    return _without_version(_parse_toml(path), path, version)


def _parse_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = "; write Windows paths in 'single quotes'" if "hex" in str(error) or "\\" in str(error) else ""
        raise FileError(path, f"is not valid TOML: {error}{hint}") from error


def _without_version(table: dict[str, Any], path: Path, version: int) -> dict[str, Any]:
    require_version(path, table.pop("version", 1), version)
    return table


def read_recipe(path: Path, version: int, extending: Sequence[Path], unknown: str) -> tuple[dict[str, Any], str | None]:
    """A recipe's table, and the name of what it extends. `extending` are the files that led to it, and `unknown` is
    what to say where there is no such file."""
    if not path.is_file():
        raise FileError(extending[-1], f"extends: {unknown}") if extending else RetailkitError(unknown)
    if any(map(path.samefile, extending)):
        raise FileError(path, "extends itself, directly or through other recipes; remove the cycle")
    table = _parse_toml(path)
    if all(value == {} for value in table.values()):  # a `version` alone asks for the defaults
        raise FileError(path, "is an empty recipe; add its settings, or name another recipe with `extends`")
    table = _without_version(table, path, version)
    parent = table.pop("extends", None)
    if not isinstance(parent, str | None):
        raise FileError(path, f"extends cannot be {parent!r}; allowed: a recipe or a file, in quotes")
    return table, parent


def validate(model: type[S], table: Mapping[str, Any], path: Path, also_allowed: Sequence[str] = ("version",)) -> S:
    """`also_allowed` names the top-level keys that were taken out of the table before."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        causes = (_explain(model, table, item["loc"], item["msg"], also_allowed) for item in error.errors())
        raise FileError(path, "; ".join(dict.fromkeys(causes))) from error


def _explain(
    model: type[Settings], table: Any, location: Sequence[int | str], message: str, also: Sequence[str]
) -> str:
    """Follow pydantic's location down to the deepest key that the user wrote."""
    keys: list[str] = []
    allowed = None
    inner: type[Settings] | None = model
    for step in location:
        if inner is None:
            break
        if isinstance(step, int):
            keys[-1] += f"[{step + 1}]"
        elif step not in inner.model_fields:
            known = [*inner.model_fields, *(() if keys else also)]
            close = difflib.get_close_matches(step.lower(), known, 1)
            guess = f" (did you mean {close[0]}?)" if close else ""
            return f"unknown key {'.'.join([*keys, step])}{guess}; allowed: {', '.join(known)}"
        else:
            keys.append(step)
            field = inner.model_fields[step]
            allowed = field.description
            if step not in table:
                return f"{'.'.join(keys)} is missing; allowed: {allowed}"
            kinds = (field.annotation, *get_args(field.annotation))
            inner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)
        table = table[step]
    if not keys or (inner is not None and isinstance(table, Mapping)):  # a rule over several keys of one table
        return ": ".join(filter(None, (".".join(keys), message.removeprefix("Value error, "))))
    return f"{'.'.join(keys)} cannot be {hide_passwords(repr(table))}; allowed: {allowed}"
