"""What programs may rely on, as lines of text: public names, their arguments and fields, commands and flags."""

import dataclasses
import enum
import importlib
import inspect
import pkgutil
import typing

from pydantic import BaseModel
from typer.main import get_command

import retailkit
from retailkit.cli.app import app


def _arguments(name, function):
    """A place is part of the promise only where an argument can be given by it."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self" and p.name[0] != "_"]
    for place, p in enumerate(parameters):
        by = f"@{place}" if p.kind is p.POSITIONAL_OR_KEYWORD else ""
        plain = isinstance(p.default, str | int | float | tuple | None)
        yield f"{name}({p.name}{by}{'' if p.default is p.empty else f'={p.default!r}' if plain else '=…'})"
    # So that a new argument with no default changes a line.
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    yield f"{name} needs ({', '.join(required)})"


def _members(name, kind):
    if issubclass(kind, BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
    elif dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
        yield from (line for line in _arguments(name, kind) if " needs " in line)
    elif inspect.isfunction(vars(kind).get("__init__")) and not getattr(kind, "_is_protocol", False):
        yield from _arguments(name, kind)
    for key, value in vars(kind).items():
        if isinstance(value, property) and key[0] != "_":
            yield f"{name}.{key}"
        elif (key[0] != "_" or key == "__call__") and (inspect.isfunction(value) or isinstance(value, classmethod)):
            yield from () if key.startswith("model_") else _arguments(f"{name}.{key}", getattr(kind, key))


def _flags(name, command):
    yield name
    hints = typing.get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    places = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    yield f"{name} needs ({', '.join(p.opts[0] if p not in places else '_' for p in command.params if p.required)})"
    for p in command.params:
        for flag in [f"argument {places.index(p)}"] if p in places else (*p.opts, *p.secondary_opts):
            yield f"{name} {flag}"
            kinds = (hint := hints.get(p.name)), *typing.get_args(hint)
            yield from (f"{name} {flag} {choice}" for k in kinds if isinstance(k, enum.EnumType) for choice in k)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _flags(f"{name} {word}", inner)


def public_objects():
    packages = [f"retailkit.{found.name}" for found in pkgutil.iter_modules(retailkit.__path__) if found.ispkg]
    for module in map(importlib.import_module, ["retailkit", *packages]):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in getattr(module, "__all__", ()))


def surface():
    lines = list(_flags("$ retailkit", get_command(app)))
    for name, value in public_objects():
        lines.append(name)
        if inspect.isclass(value):
            lines += _members(name, value)
        elif inspect.isfunction(value):
            lines += _arguments(name, value)
    return sorted(set(lines))
