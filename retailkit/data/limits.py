"""How large a dataset may be. Jobs keep about 2 kB an image in memory."""

import os

from retailkit.errors import FileError, RetailkitError
from retailkit.files import StrPath

MAX_IMAGES = 2_000_000
_VARIABLE = "RETAILKIT_MAX_IMAGES"


def require_image_limit(images: int, folder: StrPath, verb: str = "holds") -> None:
    given = os.environ.get(_VARIABLE) or str(MAX_IMAGES)
    if not given.isdecimal():
        raise RetailkitError(f"{_VARIABLE} must be a whole number, not {given!r}")
    if images > int(given):
        remedy = f"work on parts of it, or set {_VARIABLE} higher if there is 2 kB of memory for each"
        raise FileError(folder, f"{verb} more than {int(given):,} images; {remedy}")
