"""HTML pages from the templates in assets/pages. Every value is escaped."""

import base64
from pathlib import Path
from typing import Any

from retailkit.errors import FileError
from retailkit.imaging.images import Pixels, encode_image, read_image, shrink
from retailkit.shipped import shipped
from retailkit.store.atomic import write_atomic
from retailkit.store.paths import free_name

_OURS = b'<meta name="generator" content="retailkit">'


def render(template: str, **values: Any) -> bytes:
    import jinja2  # here, since most jobs draw no page

    loader = jinja2.FileSystemLoader(shipped("assets") / "pages")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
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
    path = free_name(folder, name, ".html", lambda old: old.is_file() and _OURS in old.read_bytes()[:512])
    write_atomic(path, page)
    return path
