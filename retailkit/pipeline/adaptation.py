"""`run_adaptation`: training as the command does it, with a project's defaults."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retailkit.errors import FileError, RetailkitError
from retailkit.files import StrPath
from retailkit.parallel.map import Progress
from retailkit.pipeline.catalogue import train_from_catalogue
from retailkit.project.defaults import empty_frames, project_arguments, reads_source
from retailkit.project.project import Project

if TYPE_CHECKING:
    from retailkit.adapt import Evaluation, TrainResult

PROJECT_MIX = "O+E+M"


@dataclass(frozen=True)
class AdaptationResult:
    """`before` and `after` score the earlier run and the new one, where they were compared."""

    trained: "TrainResult"
    before: "Evaluation | None" = None
    after: "Evaluation | None" = None


def run_adaptation(
    source: Sequence[StrPath] = (),
    target: StrPath | None = None,
    out: StrPath | None = None,
    *,
    project: Project | None = None,
    test: StrPath | None = None,
    **training: Any,
) -> AdaptationResult:
    """Train a classifier, matching first if the recipe says so. What is not given comes from the project.

    Args:
        source: Labelled folders or lists. In a project, the default is `source/`.
        target: What the cameras see. In a project, the default is `splits/train`.
        out: The run's folder. The default is a free name in `runs/`.
        project: Gives those defaults, the seed and the hands; and for its own `source/`, the class ids, the levels in
            `synth/` and the mix O+E+M.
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
    if not (sources := list(source) or ([root / "source"] if project else [])):
        raise RetailkitError("give labelled photos as `source`, or work in a project (see `retailkit init`)")
    if "synth" in options and not Path(options["synth"]).is_dir():
        raise FileError(options["synth"], "no such folder; give the output folder of `retailkit synth`")
    if test is not None and not (earlier and Path(test).exists()):
        raise FileError(test, "`test` takes labelled images that are there, and goes with `start_from`")

    from retailkit.adapt import evaluate_run, train_classifier
    from retailkit.adapt.device import choose_device, is_main_process
    from retailkit.adapt.methods import METHODS
    from retailkit.adapt.training.defaults import choose_recipe

    changes = {**options.get("settings", {}), **{key: options[key] for key in ("method", "mix") if key in options}}
    recipe, _ = choose_recipe(
        options.get("recipe"), changes, choose_device(options.get("device")), earlier, target is not None
    )
    options = project_arguments(project, *sources) | {"backgrounds": empty_frames(project)} | options
    if project and reads_source(project, sources):
        options = {"mix": recipe.mix or PROJECT_MIX, "synth": None if recipe.match else root / "synth"} | options
    if project and target is None and (recipe.match or METHODS[recipe.method].uses_target):
        target = root / "splits" / "train"  # never target/, which holds the test crops too
        if not target.is_dir():
            raise FileError(target, "is not there; run `retailkit split`, or give `target` or `method='source-only'`")

    if not recipe.match:
        result = train_classifier(sources, target, out, runs=options.pop("runs", root / "runs"), **options)
    elif target is None or len(sources) > 1 or "WORLD_SIZE" in os.environ:
        raise RetailkitError(f"the recipe {recipe.name} takes one catalogue as `source`, a `target`, and no torchrun")
    else:  # its matches lie beside the run and are made first, so it cannot be numbered by its images as others are
        out = out or root / "runs" / (f"{earlier.resolve().name}-more" if earlier else recipe.name)
        result = train_from_catalogue(sources[0], target, out, recipe=options.pop("recipe", None), **options).trained

    if test is None and result.added and project and (root / "splits" / "test").is_dir():
        test = root / "splits" / "test"
    if not (earlier and test and is_main_process()):
        return AdaptationResult(result)
    score = partial(evaluate_run, report=False, device=options.get("device"), progress=options.get("progress"))
    return AdaptationResult(result, score(earlier, test), score(result.run, test))


def retrain(
    out: Path,
    match: bool,
    allow_imports: Sequence[str],
    say: Callable[[str], None],
    progress: Progress | None,
    **recorded: Any,
) -> "TrainResult":
    """Train with a run's recorded arguments, in which the mix is a list and the initial weights may be a path."""
    settings = {key: str(value) if isinstance(value, Path) else value for key, value in recorded["settings"].items()}
    options: dict[str, Any] = recorded | {
        "settings": settings | ({"match": True} if match else {}),
        "mix": "+".join(map(str, recorded.get("mix", ()))) or None,
    }
    return run_adaptation(out=out, allow_imports=allow_imports, say=say, progress=progress, **options).trained
