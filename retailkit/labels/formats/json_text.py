"""JSON whose objects remember their line, for messages."""

import json
import re
from typing import Any

from retailkit.errors import FileError

_STRING_OR_END = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\n]')


class Located(dict[str, Any]):
    line: int | None = None


def load_json(text: str, file: str) -> Any:
    made: list[Located] = []

    def locate(pairs: list[tuple[str, Any]]) -> Located:
        made.append(Located(pairs))
        return made[-1]

    try:
        value = json.loads(text, object_pairs_hook=locate)
    except (ValueError, RecursionError) as error:
        cause = f"is not valid JSON ({getattr(error, 'msg', 'too deep or too long')}); correct it or save it again"
        raise FileError(file, cause, getattr(error, "lineno", None)) from None
    if "\n" not in text.strip():
        for item in made:
            item.line = 1
        return value
    line, opened, closing = 1, [], iter(made)  # objects were made in the order in which they close
    for match in _STRING_OR_END.finditer(text):
        if match[0] == "\n":
            line += 1
        elif match[0] == "{":
            opened.append(line)
        elif match[0] == "}":
            next(closing).line = opened.pop()
    return value


def line_of(value: Any) -> int | None:
    return value.line if isinstance(value, Located) else None


def member(value: Any, *keys: str) -> Any:
    """The first of these keys that the value has, or None, whatever its type."""
    return next((value[key] for key in keys if key in value), None) if isinstance(value, dict) else None


def tidy(value: float) -> float:
    """For writing: a thousandth of a pixel is enough, and whole numbers need no point."""
    return round(value) if round(value, 3) == round(value) else round(value, 3)
