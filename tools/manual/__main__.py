"""Draws the manual's pictures, by following the tutorial on the demo's drawn shop. It needs Chromium.

python -m tools.manual
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image
from selenium.webdriver.support.wait import WebDriverWait

from retailkit._core.types import Image
from retailkit.data import Dataset, read_image
from retailkit.imaging.images import encode_image
from retailkit.imaging.sheets import Tile, contact_sheet
from retailkit.predict import open_model
from retailkit.review import ReviewServer
from tools.browser import open_browser
from tools.manual.gallery import ROWS, gallery_row
from tools.manual.tutorial import DOCS, follow_tutorial

_LOADED = "return document.images.length > 0 && [...document.images].every(i => i.complete || i.loading == 'lazy')"


def save(name: str, image: Image) -> None:
    (DOCS / "pictures" / f"{name}.jpg").write_bytes(encode_image(np.ascontiguousarray(image), quality=80))


def screenshot(address: str) -> Image:
    with tempfile.TemporaryDirectory() as profile, open_browser(Path(profile)) as browser:
        browser.get(address)
        WebDriverWait(browser, 30).until(lambda _: browser.execute_script(_LOADED))
        return np.asarray(PIL.Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB"))


def draw_pictures(shop: Path, block: str) -> None:
    """Those that show the shop after this block of the tutorial."""
    if "retailkit import" in block:
        packshots = Dataset.open(shop / "source")
        for name in ROWS:
            save(name, gallery_row(name, packshots))
    if "retailkit synth" in block:
        save("scene-sheet", _two_rows(shop / "synth/scene-sheet.jpg"))
    if "for take in" in block:
        save("take-sheet", _two_rows(shop / "target-sheet.jpg"))
    if "retailkit clean" in block:
        with ReviewServer(shop / "target") as server:
            save("review", screenshot(server.url))
    if "retailkit split" in block:
        save("split-report", screenshot((shop / "splits/report.html").as_uri()))
    if "retailkit export" in block:
        save("overview", np.vstack([_from_packshot_to_answers(shop, product) for product in (0, 4)]))


def _from_packshot_to_answers(shop: Path, product: int) -> Image:
    """The answers are those of the tutorial's model, for test crops."""
    packshots, scenes = Dataset.open(shop / "source"), Dataset.open(shop / "synth/scene")
    packshot, model = packshots[product], open_model(shop / "runs/first/model.onnx")
    tiles = [Tile(packshots.read(packshot), "IN: one packshot")]
    tiles += [Tile(scenes.read(scene), "MADE: a training image") for scene in scenes.filter(label=packshot.label)[:3]]
    for difficulty in "easy", "medium":
        crops = Dataset.open(shop / "splits/test" / difficulty).filter(label=packshot.label)
        crop = crops.read(crops[-1])
        tiles.append(Tile(crop, f"OUT: {model(crop).label}"))
    return contact_sheet(tiles, tile_px=180)


def _two_rows(sheet: Path) -> Image:
    return read_image(sheet)[:374]


if __name__ == "__main__":
    (DOCS / "pictures").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        for commands, printed in follow_tutorial(Path(scratch)):
            print(commands, printed, sep="", end="\n\n", flush=True)
            draw_pictures(Path(scratch, "shop"), commands)
