"""HTML pages from the templates in assets/pages. Every value is escaped."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from retailkit.data.images import encode_image, read_image, shrink
from retailkit.data.shipped import shipped
from retailkit.errors import FileError


def render(template: str, **values: Any) -> bytes:
    pages = Environment(
        loader=FileSystemLoader(shipped("assets") / "pages"), autoescape=True, undefined=StrictUndefined
    )
    return pages.get_template(template).render(**values).encode("utf-8", "replace")


def embedded_image(path: Path, side_px: int = 200) -> str:
    """A `data:` address, so that the page needs no other file; empty for an image that cannot be read."""
    try:
        data = encode_image(shrink(read_image(path), side_px), quality=85)
    except FileError:
        return ""
    return f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"
