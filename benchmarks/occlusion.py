"""How much of the product `synth --level M --pad` leaves in photos with a background, and whether it can be recognised.

python -m benchmarks.occlusion [FOLDER]

The product's outline is its own packshot as `match` places it in the untouched photo, which `synth` never sees. An
image is recognised if what lies in that outline, hands and blur included, is most like another photo of the same
product, among all the photos of the 20. FOLDER is a copy of the photos to synthesise from, as with label files added.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.harness import RETAILKIT, Table, run
from benchmarks.tasks import CARTONS, PRODUCTS
from retailkit.data.dataset import Dataset
from retailkit.data.opening import as_catalogue, open_input
from retailkit.match.search import Catalogue, search_all
from retailkit.synth import Synthesiser
from retailkit.synth.hand_pasting import arm_layer

PLACED_SCORE = 0.2  # a packshot that fits less well than this may be misplaced
VIEW_WH = (24, 48)  # the size at which products are compared
LEAST_VISIBLE = 0.3


class Placed(NamedTuple):
    """`homography` leads from the packshot's `alpha` into the photo, which is smaller than `match`'s working size."""

    alpha: np.ndarray
    homography: np.ndarray

    def outline(self, size_wh) -> np.ndarray:
        return cv2.warpPerspective(self.alpha, self.homography, size_wh) > 127

    def view(self, image: np.ndarray) -> np.ndarray:
        laid = cv2.warpPerspective(image, np.linalg.inv(self.homography), self.alpha.shape[::-1])
        return cv2.resize(laid, VIEW_WH, interpolation=cv2.INTER_AREA)

    def inside(self) -> np.ndarray:
        return cv2.resize(self.alpha, VIEW_WH) > 127


def place_packshots(photos: Dataset) -> dict[str, Placed]:
    catalogue, placed = Catalogue.read(as_catalogue(Dataset.open(CARTONS / "catalogue")), 1, None), {}
    for sample, result in zip(photos, search_all(catalogue, photos, 1, None), strict=True):
        for found in result.candidates:
            if catalogue.products[found.reference] == sample.label and found.score > PLACED_SCORE:
                placed[sample.file] = Placed(catalogue.references[found.reference].cut_out[..., 3], found.matrix())
    return placed


class Recogniser:
    """The nearest other photo, by the correlation of colours inside the outline."""

    def __init__(self, photos: Dataset, placed: dict[str, Placed]) -> None:
        samples = [sample for sample in photos if sample.file in placed]
        self.files, self.labels = [s.file for s in samples], [s.label for s in samples]
        self.views = np.stack([self.colours(placed[s.file].view(photos.read(s))) for s in samples])

    @staticmethod
    def colours(view: np.ndarray) -> np.ndarray:
        """Lab, with hue weighted up: it varies less than lightness, and tells flavours apart."""
        return cv2.cvtColor(view, cv2.COLOR_RGB2LAB) * np.float32([1, 3, 3])

    def is_right(self, file: str, view: np.ndarray, inside: np.ndarray) -> bool:
        values = np.concatenate([self.colours(view)[None, inside], self.views[:, inside]])
        values = (values - values.mean(1, keepdims=True)).reshape(len(values), -1)
        likeness = values[1:] @ values[0] / (np.linalg.norm(values[1:], axis=1) + 1e-6)
        own = self.files.index(file)
        likeness[own] = -np.inf
        return self.labels[likeness.argmax()] == self.labels[own]


def measure(level: Dataset, placed: dict[str, Placed], recogniser: Recogniser) -> dict[str, np.ndarray]:
    rows, bank = [], Synthesiser().hands
    for sample in (sample for sample in level if sample.origin in placed):
        padded, params, product = level.read(sample), sample.fields["params"], placed[sample.origin]
        side = len(padded)  # the photos are square
        inner = round(side * params["padding"]["scale"])
        start = (side - inner) // 2
        image = cv2.resize(padded[start : start + inner, start : start + inner], (side, side))
        free = 255 - arm_layer(params["hands"], bank, (side, side), 1)[..., 3]
        visible = free[product.outline((side, side))].mean() / 255
        is_right = recogniser.is_right(sample.origin, product.view(image), product.inside())
        rows.append((visible, sample.visible, is_right, sample.label in PRODUCTS[10:]))
    return dict(zip(("visible", "reported", "recognised", "last ten"), np.array(rows).T, strict=True))


def main(work: Path, source: Path) -> None:
    table, photos = Table(), open_input(CARTONS / "store", required=False)
    placed = place_packshots(photos)
    recogniser = Recogniser(photos, placed)
    table.figure("Photos with a placed packshot", f"{len(placed)} of {len(photos)}")
    untouched = []
    for sample in (sample for sample in photos if sample.file in placed):
        image, product = photos.read(sample), placed[sample.file]
        untouched.append(recogniser.is_right(sample.file, product.view(image), product.inside()))
    table.figure("Untouched photos: recognised, %", 100 * np.mean(untouched))

    (work / "whole.toml").write_text('extends = "M"\ntight_crops = true\n')
    run([*RETAILKIT, "synth", source, "-o", work, "--recipe", work / "whole.toml", "--pad"])
    run([*RETAILKIT, "synth", source, "-o", work, "--level", "M", "--pad"])
    for title, folder in ("Hands sized to the whole photo", "wholeP"), ("The default", "MP"):
        found = measure(Dataset.open(work / folder), placed, recogniser)
        shows = found["visible"] >= LEAST_VISIBLE
        both = shows * found["recognised"]
        table.figure(f"{title}: recognised, %", 100 * found["recognised"].mean())
        table.figure("  at least 30% shows, %", 100 * shows.mean())
        table.figure("  visible fraction: median", np.median(found["visible"]))
        table.figure("  the manifest's: median", np.median(found["reported"]))
        table.figure("  the manifest's: mean error", np.abs(found["visible"] - found["reported"]).mean())
        for part, chosen in ("first ten", found["last ten"] == 0), ("last ten", found["last ten"] == 1):
            table.figure(f"  both, of the {part} products, %", 100 * both[chosen].mean())
        table.figure("  both, %", 100 * both.mean())
    table.at_least("Recognised, with at least 30% showing, %", 100 * both.mean(), 95)
    table.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), Path(sys.argv[1]).absolute() if sys.argv[1:] else CARTONS / "store")
