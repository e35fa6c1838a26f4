"""The commands that synthesise training images."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from retailkit.cli.defaults import find_project, project_options, project_path
from retailkit.cli.labels import VOC, FormatName
from retailkit.cli.options import (
    AllowImportOption,
    SchedulerOption,
    SeedOption,
    WorkersOption,
    argument,
    group,
    option,
    out_option,
)
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import RetailkitError, count


class Format(StrEnum):
    jpg = "jpg"
    png = "png"


@as_command
def synth(
    command: Command,
    source: Annotated[Path | None, argument("[SRC]", "Clean photos, <class>/<image>. [default: source/]")] = None,
    out: Annotated[Path | None, out_option("OUT", "The folder for the levels. [default: synth/]")] = None,
    level: Annotated[
        list[str] | None,
        option(
            "E|M|MP|H", "A level to make; may be repeated. [default: all four; with --backgrounds, the recipe scene]"
        ),
    ] = None,
    pad: Annotated[bool, typer.Option("--pad", help="Centre on a black square: M becomes MP.")] = False,
    recipe: Annotated[
        list[str] | None, option("NAME|FILE", "A level, scene, detection or a TOML file; may be repeated.")
    ] = None,
    hands: Annotated[Path | None, option("DIR", "RGBA cut-outs, as from `hands import`. [default: built-in]")] = None,
    backgrounds: Annotated[
        Path | None,
        option("DIR", "Make scenes on these photos. [default: generated ones, or a project's empty frames]"),
    ] = None,
    labels: Annotated[Path | None, option("DIR", "The folder for the scenes' boxes, for `detector train`.")] = None,
    to: Annotated[FormatName, typer.Option(case_sensitive=False, help="The format of those boxes.")] = VOC,
    masks: Annotated[
        bool, typer.Option("--masks", help="Write COCO with segmentation, to --labels or OUT-labels.")
    ] = False,
    allow_imports: AllowImportOption = None,
    fit: Annotated[Path | None, option("TARGET", "Only write a recipe that imitates these crops, and a sheet.")] = None,
    copies: Annotated[int, option("N", "Images per photo and level.", min=1)] = 1,
    seed: SeedOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="The image format. JPEG has quality 95.")
    ] = Format.jpg,
    only_preview: Annotated[
        bool, typer.Option("--preview", help="Only draw a sheet of photos beside each level.")
    ] = False,
) -> None:
    """Synthesise training images with hands, blur and scenes.

    Running it again makes only what is missing or outdated.
    """
    from retailkit._core.paths import sibling_path
    from retailkit.project.project import empty_frames
    from retailkit.synth import preview, synthesise_dataset
    from retailkit.synth.recipe import LEVELS, load_recipe

    project = find_project()
    source = project_path(source, "source", "a folder of photos")
    options = project_options(hands=hands, seed=seed, allow_imports=allow_imports or ())
    named = [*(level or ()), *(recipe or ())]
    recipes = named or (["scene"] if backgrounds else list(LEVELS))
    if not backgrounds and not fit and all(load_recipe(name).scene.enabled for name in recipes):
        backgrounds = empty_frames(project)
    if fit is not None:
        if backgrounds or len(named) > 1:
            raise RetailkitError("--fit takes at most one level, for its hands, and no --backgrounds")
        _fit(command, source, fit, out or (project.root / "synth" if project else Path()), named, options["hands"])
    if only_preview:
        out = out or (project.root / "synth" if project else Path())
        sheet, problems = preview(source, out, recipes, pad=pad, backgrounds=backgrounds, **options)
        command.finish({"sheet": sheet}, [f"See {sheet}"], problems)
    result = synthesise_dataset(
        source,
        out := project_path(out, "synth", "an output folder with -o"),
        recipes,
        pad=pad,
        backgrounds=backgrounds,
        copies=copies,
        masks=masks,
        workers=workers,
        scheduler=scheduler,
        format="png" if format is Format.png else "jpg",
        **options | project_options(source, classes=None),
        progress=command.progress,
    )
    done = f"Wrote {count(result.written, 'image')}"
    done += f"; {result.kept:,} up to date" if result.kept else ""
    done += f"; removed {result.removed:,} outdated" if result.removed else ""
    made = [f"  {result.datasets[name]}  (see {sheet})" for name, sheet in result.sheets.items()]
    problems = list(result.problems)
    if labels := labels or (sibling_path(out, "labels") if masks else None):
        from retailkit.labels.convert import write_listed_boxes

        problems += write_listed_boxes(list(result.datasets.values()), labels, "coco" if masks else to.value).problems
        made.append(f"  {labels}  (the boxes)")
    command.finish(result, [f"{done}.", *made, *(f"Note: {note}" for note in result.notes)], problems)


def _fit(command: Command, source: Path, target: Path, out: Path, level: list[str], hands: Path | None) -> NoReturn:
    from retailkit.synth import fit_recipe

    result = fit_recipe(source, target, out, level=level[0] if level else None, hands=hands)
    lines = [
        f"Wrote {result.recipe} from {count(result.images, 'crop')}; see {result.sheet}",
        f"Use it with `retailkit synth --recipe {result.recipe}` or `retailkit adapt --mix O+{result.recipe}`.",
    ]
    command.finish(result, lines, result.problems)


hands_app = group("hands", "Prepare your own hands for synthesis.")


@hands_app.command("import")
@as_command
def import_(
    command: Command,
    folder: Annotated[Path, argument("DIR", "A folder of hand photos. Its subfolders are searched too.")],
    out: Annotated[Path, out_option("OUT", "The folder to give to `synth --hands`.")],
    most: Annotated[int, option("N", "How many hands to keep.", "--count", min=1)] = 392,
    workers: WorkersOption = None,
) -> None:
    """Cut hands out of photos, and keep a varied set.

    Reads an Ego2Hands tree, RGBA cut-outs, photos with masks (a_mask.png or masks/a.png) and green-screen photos.
    """
    from retailkit.synth import import_hands

    result = import_hands(folder, out, count=most, workers=workers, progress=command.progress)
    summary = [f"Kept {result.kept:,} of {count(result.found, 'hand')} in {out}; see {result.sheet}"]
    command.finish(result, summary, result.problems)
