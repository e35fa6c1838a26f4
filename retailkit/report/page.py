"""HTML pages from the templates in assets/pages. Every value is escaped."""

import base64
import itertools
import os
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from retailkit.data.files import write_whole
from retailkit.data.images import Pixels, encode_image, read_image, shrink
from retailkit.data.shipped import shipped
from retailkit.errors import FileError

_OURS = b'<meta name="generator" content="retailkit">'


def render(template: str, **values: Any) -> bytes:
    pages = Environment(
        loader=FileSystemLoader(shipped("assets") / "pages"), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template(template).render(**values).encode("utf-8", "replace")


def embedded_image(path: Path, side_px: int = 200) -> str:
    """A `data:` address, so that the page needs no other file; empty for an image that cannot be read."""
    try:
        return embedded_pixels(shrink(read_image(path), side_px))
    except FileError:
        return ""


def embedded_pixels(image: Pixels) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode_image(image, quality=85)).decode()}"


def save_page(page: bytes, folder: Path, name: str) -> Path:
    """Write `<name>.html` over our earlier one; where somebody else's file has that name, number ours."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = (folder / f"{name}{'' if n == 1 else f'-{n}'}.html" for n in itertools.count(1))
    path = next(p for p in paths if not os.path.lexists(p) or (p.is_file() and _OURS in p.read_bytes()[:512]))
    write_whole(path, page)
    return path
