"""The label formats. To add one, write a module here with a `FORMAT`, and add its name below."""

from importlib import import_module
from typing import TYPE_CHECKING

from retailkit.errors import RetailkitError

if TYPE_CHECKING:
    from retailkit.labels.formats.base import Format

FORMAT_NAMES = ("voc", "yolo", "createml", "coco")
"""In order of preference, for an image that has several. It begins with labelImg's."""


def label_format(name: str) -> "Format":
    if name not in FORMAT_NAMES:
        raise RetailkitError(f"{name!r} is not a label format; allowed: {', '.join(FORMAT_NAMES)}")
    return import_module(f"{__name__}.{name}").FORMAT
