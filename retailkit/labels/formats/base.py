"""What a label format provides, and the helpers with which it parses values."""

import cmath
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from retailkit._core.files import decode_text
from retailkit._core.paths import name_key
from retailkit.labels.boxes import Box, Corners, LabelledImage
from retailkit.labels.formats.json_text import load_json
from retailkit.labels.formats.xml_text import XmlDocument

ENCODING_REMEDY = "name its `encoding`, such as cp949 (Korean Windows) or cp1252 (Western)"


@dataclass(slots=True)
class Entry:
    """What one label file says about one image, before it is held against that image.

    `boxes` and `faults` come with their line numbers. YOLO's boxes are `relative`: fractions of the image's sides.
    `other_name` is tried where no image has the `image_name`.
    """

    image_name: str = ""
    size_wh: tuple[int, int] | None = None
    verified: bool = False
    relative: bool = False
    model_labelled: bool = False
    line: int | None = None
    boxes: list[tuple[Box, int | None]] = field(default_factory=list)
    faults: list[tuple[str, int | None]] = field(default_factory=list)
    other_name: str = ""

    @contextmanager
    def reading(self, line: int | None) -> Iterator[None]:
        """A ValueError inside becomes a fault of this line."""
        try:
            yield
        except ValueError as error:
            self.faults.append((str(error), line))


@dataclass
class LabelFile:
    """A file to parse. `has_image` says whether an image shares its name. A parser adds any class list to `classes`,
    and to `notes` what it had to interpret."""

    name: str
    data: bytes
    encoding: str | None
    has_image: bool
    classes: list[str]
    notes: set[str]

    @cached_property
    def json(self) -> Any:
        return load_json(decode_text(self.data, self.name, self.encoding, ENCODING_REMEDY), self.name)

    @cached_property
    def xml(self) -> XmlDocument:
        return XmlDocument(self.data, self.name, self.encoding, ENCODING_REMEDY)

    def extent(self, values: Iterable[object]) -> Corners:
        """The box around a polygon, which is given as x, y, x, y, … Raises ValueError."""
        flat = [number(value, "a coordinate") for value in values]
        if len(flat) < 4 or len(flat) % 2:
            raise ValueError(f"expected x and y of two points or more, not {len(flat)} values")
        self.notes.add("each polygon or rotated box is read as the upright box around it")
        return min(flat[::2]), min(flat[1::2]), max(flat[::2]), max(flat[1::2])

    def rotated(self, corners: Corners, degrees: object, about: complex | None = None) -> Corners:
        """The box around one that is rotated clockwise, by default about its centre. Raises ValueError."""
        if not degrees or not (angle := math.radians(number(degrees, "the rotation"))):
            return corners
        left, top, right, bottom = corners
        pivot = complex(left + right, top + bottom) / 2 if about is None else about
        points = (pivot + (complex(x, y) - pivot) * cmath.rect(1, angle) for x in (left, right) for y in (top, bottom))
        return self.extent(round(value, 6) for point in points for value in (point.real, point.imag))


@dataclass(frozen=True)
class Format:
    """A label format.

    Attributes:
        title: Its name in messages.
        suffix: That of its files.
        parse: Gives a file's entries, or None for a file of another kind. It raises `FileError` for a damaged one.
        write: Gives the file for some images, from the class ids. It gets one image, unless there is a `single_file`.
            A format that is only read has none.
        single_file: The name of the one file that holds all the images, if the format has one.
        names_images: Whether a file may list several images by name.
        needs_size: Whether an image's size must be known to write its labels.
        marks: Which of "difficult", "verified" and "crowd" it can store.
    """

    title: str
    suffix: str
    parse: Callable[[LabelFile], list[Entry] | None]
    write: Callable[[Sequence[LabelledImage], Mapping[str, int]], bytes] | None = None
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
