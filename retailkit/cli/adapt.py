import tomllib
from pathlib import Path
from typing import Annotated, Any

from retailkit.cli.defaults import find_project
from retailkit.cli.evaluate import by_product
from retailkit.cli.options import AllowImportOption, DeviceOption, SeedOption, option, out_option
from retailkit.cli.terminal import Command, as_command, duration, say
from retailkit.errors import RetailkitError


@as_command
def adapt(
    command: Command,
    source: Annotated[
        list[Path] | None, option("DIR", "Packshots, labelled folders or a list; may be repeated. [default: source/]")
    ] = None,
    target: Annotated[
        Path | None, option("DIR", "What the cameras see; needs no labels. [default: splits/train]")
    ] = None,
    mix: Annotated[
        str | None,
        option("O+E+MP", "The synthesis levels to train on. [default: the recipe's, with the levels in synth/]"),
    ] = None,
    method: Annotated[
        str | None,
        option(
            "NAME", "Such as source-only, supervised, sdat or dcc. [default: sdat-nvc; with no target, source-only]"
        ),
    ] = None,
    recipe: Annotated[
        str | None, option("NAME|FILE", "The training recipe. [default: catalogue, packshots or photos, by the source]")
    ] = None,
    out: Annotated[Path | None, out_option("RUN", "The folder for the run. [default: runs/<method>]")] = None,
    backbone: Annotated[str | None, option("NAME", "A timm model, or facebook/dinov2-small.")] = None,
    weights: Annotated[
        str | None, option("FILE|random", "The backbone's initial weights. [default: downloaded]")
    ] = None,
    changes: Annotated[
        list[str] | None,
        option("KEY=VALUE", "Change a recipe setting, such as training.steps=500; may be repeated.", "--set"),
    ] = None,
    minutes: Annotated[
        float | None, option("N", "Shorten training to end in this time; 0 is no limit. [default: the recipe's]", min=0)
    ] = None,
    start_from: Annotated[
        Path | None, option("RUN", "Start from another run's weights and class ids, to add products.")
    ] = None,
    test: Annotated[
        Path | None, option("DIR", "Compare with --start-from on these. [default: splits/test, if products are added]")
    ] = None,
    synth: Annotated[Path | None, option("DIR", "Levels made by `synth`. [default: synth/, else on the fly]")] = None,
    hands: Annotated[Path | None, option("DIR", "Hands for levels made on the fly. [default: built-in]")] = None,
    backgrounds: Annotated[
        Path | None,
        option("DIR", "Background photos for scenes. [default: generated ones, or a project's empty frames]"),
    ] = None,
    allow_imports: AllowImportOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
    workers: Annotated[int | None, option("N", "Processes that load images. [default: 0 on a CPU]", min=0)] = None,
) -> None:
    """Train a classifier on photos, and adapt it to the cameras.

    Running it again resumes from the last checkpoint. For several GPUs: torchrun --nproc-per-node N -m retailkit adapt
    """
    from retailkit.pipeline import run_adaptation

    settings = dict(map(_setting, changes or ()))
    settings |= {f"network.{key}": value for key, value in (("backbone", backbone), ("weights", weights)) if value}
    settings |= {} if minutes is None else {"minutes": minutes}
    options: dict[str, Any] = {"method": method, "recipe": recipe, "mix": mix, "settings": settings, "seed": seed}
    options |= {"synth": synth, "hands": hands, "start_from": start_from, "device": device, "workers": workers}
    options |= {"backgrounds": backgrounds, "allow_imports": allow_imports}
    project = find_project()
    adapted = run_adaptation(
        source or (),
        target,
        out,
        project=project,
        test=test,
        say=lambda line: say(command.with_flags(line)),
        progress=command.progress,
        **options,
    )

    from retailkit.adapt.device import is_main_process

    if not is_main_process():
        return
    result = adapted.trained
    done = (
        f"Trained {result.run} in {duration(result.seconds)}."
        if result.trained
        else f"{result.run} is finished already."
    )
    fields = vars(result) | {"matched": result.matched and result.matched.folder}
    if adapted.before and adapted.after:
        fields |= {"before": adapted.before, "after": adapted.after}
        command.finish(
            fields, [done, by_product([adapted.before, adapted.after])], (*result.problems, *adapted.after.problems)
        )
    scored = f"{start_from} {result.run}" if result.added else result.run
    command.finish(fields, [done, f"Next: retailkit evaluate {scored}{'' if project else ' DIR'}"], result.problems)


def _setting(text: str) -> tuple[str, Any]:
    """The value is TOML, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise RetailkitError(f"--set takes KEY=VALUE, such as training.steps=500, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
