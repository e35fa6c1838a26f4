"""From packshots and unlabelled images to a classifier."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retailkit.data.dataset import Dataset, as_catalogue, open_images
from retailkit.data.layouts import part_of_split
from retailkit.errors import first_few
from retailkit.files import StrPath
from retailkit.match import MatchResult, match_images
from retailkit.parallel.map import Progress
from retailkit.store.paths import sibling_path

if TYPE_CHECKING:
    from retailkit.adapt import TrainResult


@dataclass(frozen=True)
class CatalogueResult:
    """The results of the two stages."""

    matched: MatchResult
    trained: "TrainResult"


def train_from_catalogue(
    catalogue: StrPath,
    images: StrPath,
    out: StrPath,
    *,
    recipe: StrPath | None = "catalogue",
    say: Callable[[str], None] = lambda _: None,
    progress: Progress | None = None,
    **training: Any,
) -> CatalogueResult:
    """Match images against packshots, train on the matches and the packshots, and adapt to all the images.

    Args:
        catalogue: A folder of packshots for each product, or one file named for each.
        images: Unlabelled images. Of a whole split, `train` is used.
        out: The run's folder. The matches go to `<out>-matched`.
        recipe: The training recipe. None takes that of `start_from`.
        say: Receives messages on how the job is going.
        progress: Receives the number of items done, and their total.
        **training: The other options of `retailkit.adapt.train_classifier`.

    Returns:
        The results of matching and of training.

    Raises:
        RetailkitError: As `match_images` and `train_classifier` do.
    """
    from retailkit.adapt import train_classifier

    began = time.monotonic()
    images, packshots = part_of_split(Path(images), "train"), as_catalogue(open_images(catalogue))
    say(f"Matching {images} against {len(packshots.classes):,} products")
    matched = match_images(
        catalogue, images, sibling_path(Path(out), "matched"), classes=training.get("classes", ()), progress=progress
    )
    named = sum(image.label is not None for image in matched.images)
    say(f"Labelled {named:,} of {len(matched.images):,} images, in {matched.folder}")
    notes = (
        [f"Matching found these in no image, so record and test them first: {first_few(matched.unseen)}"]
        if matched.unseen
        else []
    )
    for note in notes:
        say(f"{note}.")
    sources = [packshots, *([Dataset.open(matched.folder)] if named else [])]
    training["settings"] = {**(training.get("settings") or {}), "match": True}
    trained = train_classifier(
        sources, images, out, recipe=recipe, say=say, progress=progress, _matched=True, _began=began, **training
    )
    # Training lists the unreadable images again; a packshot with too little print is known only to matching.
    listed = {problem.file for problem in trained.problems}
    more = (p for p in matched.problems if p.file not in listed and str(images / p.file) not in listed)
    return CatalogueResult(
        matched, replace(trained, notes=(*notes, *trained.notes), problems=(*trained.problems, *more))
    )
