"""What a shop starts with, for the tutorial: a product table, one packshot of each product, and videos."""

from pathlib import Path

import numpy as np

from retailkit._core.writing import write_new
from retailkit.demo.cameras import MISLABELLED, TAKES, film
from retailkit.demo.products import PRODUCTS, draw_front, photograph
from retailkit.imaging.images import encode_image

TABLE = "range.csv"


def table_bytes() -> bytes:
    rows = (f"{200_000_000_001 + number},{name},packshots/{name}.jpg" for number, (name, *_) in enumerate(PRODUCTS))
    return "\n".join(("barcode,name,image", *rows, "")).encode()


def write_raw_material(folder: Path) -> None:
    (folder / "packshots").mkdir(parents=True, exist_ok=True)
    write_new(folder / TABLE, table_bytes())
    for number, (name, *_) in enumerate(PRODUCTS):
        packshot = photograph(draw_front(number), np.random.default_rng([number, 0]))
        write_new(folder / "packshots" / f"{name}.jpg", encode_image(packshot))
    film(folder / "videos", [*TAKES, MISLABELLED], ("middle",))
