"""The page that describes a split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from retailkit._core.paths import shown_name
from retailkit.data.sample import DIFFICULTIES
from retailkit.imaging.pages import embedded_image, render
from retailkit.imaging.sheets import evenly_spaced
from retailkit.measure.grade import Grade
from retailkit.split.advice import Standing
from retailkit.split.layouts import Placed
from retailkit.split.state import State

REPORT = "report.html"
_BIN_PX, _BINS, _SAMPLES, _LISTED = 2, 35, 16, 300


def draw_report(
    source: Path,
    products: Sequence[Standing],
    parts: Mapping[str, Sequence[Placed]],
    grades: Sequence[Grade],
    thresholds: tuple[float, float],
    state: State,
    warnings: Sequence[str],
) -> bytes:
    blur = {item.file: item.blur_348 for item in grades}
    histograms = {}
    for subset in "train", "val", "test":
        bins = [min(int(blur[e.file] / _BIN_PX), _BINS - 1) for e in state.entries if e.placed and e.subset == subset]
        histograms[subset] = np.bincount(np.array(bins, int), minlength=_BINS).tolist()
    samples = {
        name: [(embedded_image(crop.original), crop) for crop in evenly_spaced(parts[f"test/{name}"], _SAMPLES)]
        for name in DIFFICULTIES
    }
    removed = [entry for entry in state.entries if entry.used and entry.removed]
    return render(
        "split.html",
        name=source.resolve().name,
        products=products,
        blur=blur,
        shown_name=shown_name,
        totals={part: len(images) for part, images in parts.items()},
        spare=sum(not entry.used and not entry.removed for entry in state.entries),
        histograms=histograms,
        bin_px=_BIN_PX,
        thresholds=thresholds,
        samples=samples,
        warnings=warnings[:_LISTED],
        warning_count=len(warnings),
        removed=sorted(removed, key=lambda entry: entry.file)[:_LISTED],
        removed_count=len(removed),
    )
