"""The demo's review: it accepts the labels that `clean` suggests."""

from pathlib import Path

from retailkit.clean import clean_dataset
from retailkit.data.dataset import Dataset
from retailkit.data.decisions import Decisions
from retailkit.errors import Problem
from retailkit.imaging.pages import embedded_pixels
from retailkit.imaging.sheets import Tile, contact_sheet, evenly_spaced


def clean_demo(crops: Path) -> tuple[int, str, tuple[Problem, ...]]:
    """Returns the number of corrected labels, a sheet of some of them to embed in a page, and any problems."""
    cleaned, decisions = clean_dataset(crops, backbone="none"), Decisions(crops)
    captured = {sample.file: sample for sample in Dataset.open(crops, reviewed=False)}
    wrong = [finding for finding in cleaned.images if finding.suspect == "label"]
    if wrong and not decisions.path.exists():
        decisions.add(*(decisions.about(captured[finding.file]) | {"label": finding.suggested} for finding in wrong))
    reviewed = Dataset.open(crops)
    corrected = [sample for sample in reviewed if sample.label != captured[sample.file].label]
    tiles = [
        Tile(reviewed.read(sample), f"{captured[sample.file].label} > {sample.label}")
        for sample in evenly_spaced(corrected, 8)
    ]
    return len(corrected), embedded_pixels(contact_sheet(tiles)) if tiles else "", cleaned.problems
