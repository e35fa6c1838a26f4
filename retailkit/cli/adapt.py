import os
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retailkit.cli.defaults import in_project, owner, project_hands, project_seed
from retailkit.cli.evaluate import by_product
from retailkit.cli.options import DebugOption, DeviceOption, JsonOption
from retailkit.cli.terminal import Command, duration, say
from retailkit.errors import RetailkitError

if TYPE_CHECKING:
    from retailkit.data import Project

_PROJECT_MIX = "O+E+M"


def adapt(
    source: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Labelled folders or a list; may be repeated. [default: source/]"),
    ] = None,
    target: Annotated[
        Path | None, typer.Option(metavar="DIR", help="What the cameras see; needs no labels. [default: splits/train]")
    ] = None,
    mix: Annotated[
        str | None,
        typer.Option(
            metavar="O+E+MP",
            help=f"Levels of the source. [default: the recipe's; else {_PROJECT_MIX} in a project, O outside]",
        ),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="source-only, supervised, sdat, sdat-nvc or dcc. [default: sdat-nvc]"),
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="[default: cpu; with a GPU, retail71-vit-small]")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="RUN", help="[default: runs/<method>]")] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME", help="A timm model, or facebook/dinov2-small.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="FILE|random", help="The backbone's first weights. [default: downloaded]")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe, as training.steps=500; may be repeated."),
    ] = None,
    start_from: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Begin with another run's weights and ids, as to add products.")
    ] = None,
    test: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Compare with --start-from on these. [default: splits/test, if products are added]"
        ),
    ] = None,
    synth: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Levels made by `synth`. [default: synth/, else on the fly]")
    ] = None,
    hands: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For levels made on the fly. [default: built-in]")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="[default: the project's, or 0]")] = None,
    device: DeviceOption = None,
    workers: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Processes that load images. [default: 0 on a CPU]")
    ] = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Train a classifier on photos, and adapt it to the cameras.

    Running it again goes on from the last checkpoint. For several GPUs: torchrun --nproc-per-node N -m retailkit adapt
    """
    with Command(as_json, debug) as command:
        from retailkit.data import Project

        project = Project.find()
        sources = source or [in_project(None, project, "source", "labelled photos with --source")]
        settings = dict(map(_setting, changes or ()))
        settings |= {f"network.{key}": value for key, value in (("backbone", backbone), ("weights", weights)) if value}
        if synth is not None and not synth.is_dir():
            raise RetailkitError(f"{synth}: no such folder; give the output folder of `retailkit synth`")
        if test is not None and not (start_from and test.exists()):
            raise RetailkitError(f"{test}: --test takes labelled images that are there, and goes with --start-from")
        own = owner(project, *sources)

        from retailkit.adapt import evaluate_run, train_classifier
        from retailkit.adapt.device import choose_device, is_main_process
        from retailkit.adapt.training.defaults import choose_recipe

        chosen, _ = choose_recipe(
            recipe, settings | ({"method": method} if method else {}), choose_device(device), start_from
        )
        if project is not None:
            mix = mix or chosen.mix or (_PROJECT_MIX if own else None)
            target = target or (_training_crops(project) if chosen.match or chosen.method != "source-only" else None)
        runs = project.root / "runs" if project else Path("runs")
        options: dict[str, Any] = {
            "method": method,
            "recipe": recipe or (None if start_from and not chosen.match else chosen.name),
            "mix": mix,
            "settings": settings,
            "synth": synth or (own.root / "synth" if own and not chosen.match else None),
            "hands": project_hands(hands, project),
            "classes": own.classes() if own else (),
            "start_from": start_from,
            "seed": project_seed(seed, project),
            "device": device,
            "workers": workers,
            "say": say,
            "progress": command.progress,
        }
        if not chosen.match:
            result = train_classifier(sources, target, out, runs=runs, **options)
        elif target is None or len(sources) > 1 or "WORLD_SIZE" in os.environ:
            raise RetailkitError(
                f"the recipe {chosen.name} takes one catalogue as --source, a --target, and no torchrun"
            )
        else:
            from retailkit.pipeline import train_from_catalogue

            result = train_from_catalogue(
                sources[0], target, out or _catalogue_run(runs, chosen.name, start_from), **options
            ).trained
        if not is_main_process():
            return
        done = (
            f"Trained {result.run} in {duration(result.seconds)}."
            if result.trained
            else f"{result.run} is finished already."
        )
        if test is None and result.added and project and (project.root / "splits" / "test").is_dir():
            test = project.root / "splits" / "test"
        if start_from and test:
            old, new = (
                evaluate_run(run, test, report=False, device=device, progress=command.progress)
                for run in (start_from, result.run)
            )
            fields = {**vars(result), "before": old, "after": new}
            command.finish(fields, [done, *by_product([old, new])], (*result.problems, *new.problems))
        scored = f"{start_from} {result.run}" if result.added else result.run
        command.finish(result, [done, f"Next: retailkit evaluate {scored}{'' if project else ' DIR'}"], result.problems)


def _catalogue_run(runs: Path, recipe: str, earlier: Path | None) -> Path:
    """Its matches lie beside it and are made first, so it cannot be numbered by its images as other runs are."""
    return runs / (f"{earlier.resolve().name}-more" if earlier else recipe)


def _setting(text: str) -> tuple[str, Any]:
    """The value is TOML, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise RetailkitError(f"--set takes KEY=VALUE, such as training.steps=500, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def _training_crops(project: "Project") -> Path:
    """Never target/, which also holds the test crops."""
    folder = project.root / "splits" / "train"
    if not folder.is_dir():
        raise RetailkitError(f"{folder} is not there; run `retailkit split`, or give --target or --method source-only")
    return folder
