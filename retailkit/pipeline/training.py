"""`run_adaptation`: training as the command does it, with a project's defaults."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retailkit._core.messages import logger
from retailkit._core.types import Progress, StrPath
from retailkit.data.folders import scan
from retailkit.errors import FileError, RetailkitError
from retailkit.match import MatchResult
from retailkit.project.project import Project, empty_frames, project_arguments, reads_source

if TYPE_CHECKING:
    from retailkit.adapt import Evaluation, TrainResult


@dataclass(frozen=True)
class AdaptationResult:
    """`before` and `after` score the earlier run and the new one, where they were compared."""

    trained: "TrainResult"
    before: "Evaluation | None" = None
    after: "Evaluation | None" = None


def run_adaptation(
    source: StrPath | Sequence[StrPath] = (),
    target: StrPath | None = None,
    out: StrPath | None = None,
    *,
    project: Project | None = None,
    test: StrPath | None = None,
    **training: Any,
) -> AdaptationResult:
    """Train a classifier. What is not given comes from the project.

    Args:
        source: Labelled folders or lists. In a project, the default is `source/`.
        target: What the cameras see. In a project, the default is `splits/train`.
        out: The run's folder. The default is a free name in `runs/`.
        project: Gives those defaults, the seed and the hands; and for its own `source/`, the class ids and the levels
            in `synth/`.
        test: Labelled images on which to compare the run with `start_from`. Where products are added in a project,
            the default is `splits/test`.
        **training: The other options of `retailkit.adapt.train_classifier`. None stands for the default.

    Returns:
        The run, and any comparison.

    Raises:
        RetailkitError: As `train_classifier` does, or where a folder that is needed is not there.
    """
    options = {key: value for key, value in training.items() if value is not None}
    root, earlier = project.root if project else Path(), options.get("start_from") and Path(options["start_from"])
    sources = [source] if isinstance(source, str | os.PathLike) else list(source)
    if project and not sources:
        sources = [root / "source"]
    if not sources:
        raise RetailkitError("give labelled photos as `source`, or work in a project (see `retailkit init`)")
    if "synth" in options and not Path(options["synth"]).is_dir():
        raise FileError(options["synth"], "no such folder; give the output folder of `retailkit synth`")
    if test is not None and not (earlier and Path(test).exists()):
        raise FileError(test, "`test` takes labelled images that are there, and goes with `start_from`")

    from retailkit.adapt import evaluate_run, train_classifier
    from retailkit.adapt.device import is_main_process

    options = project_arguments(project, *sources) | {"backgrounds": empty_frames(project)} | options
    if project and reads_source(project, sources):
        options.setdefault("synth", root / "synth")
    if project and target is None and options.get("method") != "source-only":
        target = _project_target(root, is_needed=not (options.get("recipe") or earlier))
    result = train_classifier(sources, target, out, runs=options.pop("runs", root / "runs"), **options)

    if test is None and result.added and project and (root / "splits" / "test").is_dir():
        test = root / "splits" / "test"
    if not (earlier and test and is_main_process()):
        return AdaptationResult(result)
    score = partial(evaluate_run, report=False, device=options.get("device"), progress=options.get("progress"))
    return AdaptationResult(result, score(earlier, test), score(result.run, test))


def _project_target(root: Path, is_needed: bool) -> Path | None:
    """Never `target/`, which holds the test crops too."""
    train = root / "splits" / "train"
    if train.is_dir():
        return train
    if is_needed and (root / "target").is_dir() and any(scan(root / "target").files()):
        raise FileError(train, "is not there; run `retailkit split`, or give `target` or `method='source-only'`")
    return None


def retrain(out: Path, allow_imports: Sequence[str], progress: Progress | None, **recorded: Any) -> "TrainResult":
    """Train with a run's recorded arguments, in which the mix is a list and the initial weights may be a path."""
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in recorded["settings"].items()}
    options: dict[str, Any] = recorded | {
        "settings": settings,
        "mix": "+".join(map(str, recorded.get("mix", ()))) or None,
    }
    return run_adaptation(out=out, allow_imports=allow_imports, say=logger.info, progress=progress, **options).trained


def retrain_with_matching(
    out: Path, allow_imports: Sequence[str], progress: Progress | None, settings: dict[str, Any], **recorded: Any
) -> "TrainResult":
    return retrain(out, allow_imports, progress, settings=settings | {"match": True}, **recorded)


def evaluate_again(out: Path, progress: Progress | None, **recorded: Any) -> "Evaluation":
    """`out` is the page itself, where `evaluate_run` takes its folder."""
    from retailkit.adapt import evaluate_run

    return evaluate_run(out=out.parent, progress=progress, **recorded)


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
