"""The commands that synthesise training images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, see
from retailkit.errors import RetailkitError, count

_PREVIEW_OPTIONS = ("pad", "hands", "backgrounds", "seed", "allow_imports")


@cli.command(
    "synth", "photos --preview", "photos -o synth --level M --pad", "packshots -o synth --recipe scene --copies 20"
)
@cli.argument("source", "[SRC]", "Clean photos, <class>/<image>. [default: source/]")
@cli.out_option("OUT", "The folder for the levels. [default: synth/]")
@cli.repeated(
    "--level E|M|MP|H", "A level to make; may be repeated. [default: all four; with --backgrounds, the recipe scene]"
)
@cli.flag("--pad", help="Centre on a black square: M becomes MP.")
@cli.repeated(
    "--recipe NAME|FILE", "A level, a shipped recipe such as scene or shelf, or a TOML file; may be repeated."
)
@cli.option("--hands DIR", "RGBA cut-outs, as from `hands import`. [default: built-in]", cli.PATH)
@cli.option(
    "--backgrounds DIR", "Make scenes on these photos. [default: generated ones, or a project's empty frames]", cli.PATH
)
@cli.option("--labels DIR", "The folder for the scenes' boxes, for `detector train`.", cli.PATH)
@cli.BOX_FORMAT
@cli.flag("--masks", help="Write COCO with segmentation, to --labels or OUT-labels.")
@cli.ALLOW_IMPORT
@cli.option("--fit TARGET", "Only write a recipe that imitates these crops, and a sheet.", cli.PATH)
@cli.option("--copies N", "Images per photo and level.", cli.FROM_1, default=1)
@cli.SEED
@cli.WORKERS
@cli.SCHEDULER
@cli.choice("--format", of=("jpg", "png"), help="The image format. JPEG has quality 95.", default="jpg")
@cli.flag("--preview", help="Only draw a sheet of photos beside each level, and one of scenes' cut-outs.")
def synth(terminal: Terminal, source: Path | None, out: Path | None, fit: Path, preview: bool, **options: Any) -> None:
    """Synthesise training images with hands, blur and scenes.

    Running it again makes only what is missing or outdated.
    """
    source = cli.project_path(source, "source", "a folder of photos")
    options = cli.project_options(**options)
    from retailkit.project.inputs import empty_frames
    from retailkit.synth.recipe import LEVELS

    recipes = [*options.pop("level"), *options.pop("recipe")]
    sheets = cli.in_project(out, "synth") or Path()
    if fit:
        if options["backgrounds"] or len(recipes) > 1:
            raise RetailkitError("--fit takes at most one level, for its hands, and no --backgrounds")
        _fit(terminal, source, fit, sheets, level=recipes[0] if recipes else None, hands=options["hands"])
    recipes = recipes or (["scene"] if options["backgrounds"] else list(LEVELS))
    if not options["backgrounds"] and all(rk.synth.load_recipe(name).scene.enabled for name in recipes):
        options["backgrounds"] = empty_frames(cli.find_project())
    if preview:
        _preview(terminal, source, sheets, recipes, options)
    options |= cli.project_options(source, classes=None)
    _synthesise(terminal, source, cli.project_path(out, "synth"), recipes, **options)


def _synthesise(
    terminal: Terminal, source: Path, out: Path, recipes: Sequence[str], labels: Path | None, to: Any, **options: Any
) -> NoReturn:
    from retailkit._core.paths import sibling_path

    result = rk.synthesise_dataset(source, out, recipes, progress=terminal.progress, **options)
    done = f"Wrote {count(result.written, 'image')}"
    done += f"; {result.kept:,} up to date" if result.kept else ""
    done += f"; removed {result.removed:,} outdated" if result.removed else ""
    made = [f"  {result.datasets[name]}  (see {sheet})" for name, sheet in result.sheets.items()]
    if options["masks"]:
        labels = labels or sibling_path(out, "labels")
        to = "coco"
    if labels:
        from retailkit.labels.convert import write_listed_boxes

        boxes = write_listed_boxes(list(result.datasets.values()), labels, to)
        result = replace(result, problems=result.problems + boxes.problems)
        made.append(f"  {labels}  (the boxes)")
    terminal.finish(result, f"{done}.", *made)


def _preview(terminal: Terminal, source: Path, out: Path, recipes: Sequence[str], options: dict[str, Any]) -> NoReturn:
    sheet, problems = rk.synth.preview(source, out, recipes, **{key: options[key] for key in _PREVIEW_OPTIONS})
    if not options["backgrounds"] and not any(rk.synth.load_recipe(name).uses_packshots for name in recipes):
        terminal.finish(rk.Result(problems=tuple(problems)), see(sheet), fields={"sheet": sheet})
    cut_outs = rk.synth.preview_cut_outs(source, out, workers=options["workers"], progress=terminal.progress)
    result = replace(cut_outs, problems=tuple(dict.fromkeys([*problems, *cut_outs.problems])))
    fields = {"sheet": sheet, "cut_outs_sheet": result.sheet, "doubtful": result.doubtful}
    terminal.finish(result, see(f"{sheet} and {result.sheet}"), fields=fields)


def _fit(terminal: Terminal, source: Path, target: Path, out: Path, **options: Any) -> NoReturn:
    result = rk.synth.fit_recipe(source, target, out, **options)
    terminal.finish(
        result,
        f"Wrote {result.recipe} from {count(result.images, 'crop')}; see {result.sheet}",
        f"Use it with `retailkit synth --recipe {result.recipe}` or `retailkit adapt --mix O+{result.recipe}`.",
    )


@cli.command("import", "hand-photos -o my-hands --count 392")
@cli.argument("folder", "DIR", "A folder of hand photos. Its subfolders are searched too.")
@cli.out_option("OUT", "The folder to give to `synth --hands`.", required=True)
@cli.option("--count N", "How many hands to keep.", cli.FROM_1, default=392)
@cli.WORKERS
def import_hands(terminal: Terminal, folder: Path, out: Path, **options: Any) -> None:
    """Cut hands out of photos, and keep a varied set.

    Reads an Ego2Hands tree, RGBA cut-outs, photos with masks (a_mask.png or masks/a.png) and green-screen photos.
    """
    result = rk.synth.import_hands(folder, out, progress=terminal.progress, **options)
    terminal.finish(result, f"Kept {result.kept:,} of {count(result.found, 'hand')} in {out}; see {result.sheet}")


hands = cli.CommandGroup("hands", [import_hands], help="Prepare your own hands for synthesis.")
