"""From packshots and unlabelled images to a classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from retailkit.files import StrPath
from retailkit.match import MatchResult
from retailkit.parallel.map import Progress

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

    training["settings"] = {**(training.get("settings") or {}), "match": True}
    trained = train_classifier(catalogue, images, out, recipe=recipe, say=say, progress=progress, **training)
    assert trained.matched
    return CatalogueResult(trained.matched, trained)
