"""What a label format provides, and the helpers with which it parses values."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from retailkit.files import decode_text
from retailkit.labels.boxes import Box, LabelledImage
from retailkit.labels.formats.json_text import load_json
from retailkit.store.paths import name_key

ENCODING_REMEDY = "name its `encoding`, such as cp949 (Korean Windows) or cp1252 (Western)"


@dataclass(slots=True)
class Entry:
    """What one label file says about one image, before it is held against that image.

    `boxes` and `faults` come with their line numbers. YOLO's boxes are `relative`: fractions of the image's sides.
    """

    image_name: str = ""
    size_wh: tuple[int, int] | None = None
    verified: bool = False
    relative: bool = False
    model_labelled: bool = False
    line: int | None = None
    boxes: list[tuple[Box, int | None]] = field(default_factory=list)
    faults: list[tuple[str, int | None]] = field(default_factory=list)


@dataclass
class LabelFile:
    """A file to parse. `has_image` says whether an image shares its name. A parser adds any class list to `classes`."""

    name: str
    data: bytes
    encoding: str | None
    has_image: bool
    classes: list[str]

    @cached_property
    def json(self) -> Any:
        return load_json(decode_text(self.data, self.name, self.encoding, ENCODING_REMEDY), self.name)


@dataclass(frozen=True)
class Format:
    """A label format.

    Attributes:
        title: Its name in messages.
        suffix: That of its files.
        parse: Gives a file's entries, or None for a file of another kind. It raises `FileError` for a damaged one.
        write: Gives the file for some images, from the class ids. It gets one image, unless there is a `single_file`.
        single_file: The name of the one file that holds all the images, if the format has one.
        names_images: Whether a file may list several images by name.
        needs_size: Whether an image's size must be known to write its labels.
        marks: Which of "difficult" and "verified" it can store.
    """

    title: str
    suffix: str
    parse: Callable[[LabelFile], list[Entry] | None]
    write: Callable[[Sequence[LabelledImage], Mapping[str, int]], bytes]
    single_file: str | None = None
    names_images: bool = False
    needs_size: bool = False
    marks: tuple[str, ...] = ("difficult", "verified")


def number(value: object, what: str) -> float:
    """A finite number, from a number or from text with a decimal point or comma. Raises ValueError."""
    try:
        result = math.nan if isinstance(value, bool) else float(str(value).replace(",", "."))
    except ValueError:
        result = math.nan
    if not abs(result) < 1e12:
        raise ValueError(f"{what} is missing" if value is None else f"{what} is {value!r}, not a usable number")
    return result


def class_name(value: object) -> str:
    if not isinstance(value, str | int) or not (name := name_key(str(value))):
        raise ValueError("the class name is missing")
    return name


def is_yes(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "yes", "true")


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    """None where it is absent or 0×0, as labelImg writes it for some images."""
    try:
        size = round(number(width, "width")), round(number(height, "height"))
    except ValueError:
        return None
    return size if min(size) > 0 else None
