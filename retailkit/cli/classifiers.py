"""The commands that train, export, extend and run a classifier."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import click

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.capture import watch
from retailkit.cli.detector import PROMPT, detector_options
from retailkit.cli.evaluation import MIN_CONFIDENCE, RUN, by_product
from retailkit.cli.shelves import predict_boxes
from retailkit.cli.terminal import Terminal, at_most, duration, see
from retailkit.errors import RetailkitError, count

_SETTINGS = {"backbone": "network.backbone", "weights": "network.weights", "minutes": "minutes"}
"""The recipe's settings that have flags of their own."""
_PAIRS_LISTED = 20  # so that the summary fits a screen


@cli.command(
    "adapt", "", "--source packshots -o run --minutes 10", "--source photos --target crops --mix O+E+MP -o run"
)
@cli.repeated("--source DIR", "Packshots, labelled folders or a list; may be repeated. [default: source/]", cli.PATH)
@cli.option("--target DIR", "What the cameras see; needs no labels. [default: splits/train]", cli.PATH)
@cli.repeated("--mix O+E+MP", "The synthesis levels to train on. [default: the recipe's, with the levels in synth/]")
@cli.repeated(
    "--method NAME", "Such as source-only, supervised, sdat or dcc. [default: sdat-nvc; with no target, source-only]"
)
@cli.option("--recipe NAME|FILE", "The training recipe. [default: catalogue, packshots or photos, by the source]")
@cli.out_option("RUN", "The folder for the run. [default: runs/<method>, or runs/ablation]")
@cli.option("--backbone NAME", "A timm model, or facebook/dinov2-small.")
@cli.option("--weights FILE|random", "The backbone's initial weights. [default: downloaded]")
@cli.repeated("--set KEY=VALUE", "Change a recipe setting, such as training.steps=500; may be repeated.")
@cli.option(
    "--minutes N", "Shorten training to end in this time; 0 is no limit. [default: the recipe's]", click.FloatRange(0)
)
@cli.option("--start-from RUN", "Start from another run's weights and class ids, to add products.", cli.PATH)
@cli.option("--test DIR", "Compare with --start-from on these. [default: splits/test, if products are added]", cli.PATH)
@cli.option("--synth DIR", "Levels made by `synth`. [default: synth/, else on the fly]", cli.PATH)
@cli.option("--hands DIR", "Hands for levels made on the fly. [default: built-in]", cli.PATH)
@cli.option(
    "--backgrounds DIR",
    "Background photos for scenes. [default: generated ones, or a project's empty frames]",
    cli.PATH,
)
@cli.ALLOW_IMPORT
@cli.repeated("--seed N", "The random seed. [default: the project's, or 0]", cli.FROM_0)
@cli.DEVICE
@cli.option("--workers N", "Processes that load images. [default: 0 on a CPU]", cli.FROM_0)
def adapt(terminal: Terminal, **options: Any) -> None:
    """Train a classifier on photos, and adapt it to the cameras.

    Repeat --mix, --method or --seed for an ablation: a run for each combination, with all else equal.

    Running it again resumes from the last checkpoint. For several GPUs: torchrun --nproc-per-node N -m retailkit adapt
    """
    settings = dict(map(_setting, options.pop("set")))
    for name, key in _SETTINGS.items():
        value = options.pop(name)
        if value not in (None, ""):
            settings[key] = value
    project = cli.find_project()
    factors = {name: options[name] for name in ("mix", "method", "seed")}
    options |= {name: values[0] if len(values) == 1 else None for name, values in factors.items()}
    options |= {"settings": settings, "progress": terminal.progress}
    if any(len(values) > 1 for values in factors.values()):
        return _ablate(terminal, project, factors, **options)
    adapted = rk.pipeline.run_adaptation(project=project, **options)

    from retailkit.adapt.device import is_main_process

    if not is_main_process():
        return
    result = adapted.trained
    run = result.run
    done = f"Trained {run} in {duration(result.seconds)}." if result.trained else f"{run} is finished already."
    fields = vars(result) | {"matched": result.matched and result.matched.folder}
    if adapted.before and adapted.after:
        fields |= {"before": adapted.before, "after": adapted.after}
        result = replace(result, problems=result.problems + adapted.after.problems)
        terminal.finish(result, done, by_product([adapted.before, adapted.after]), fields=fields)
    scored = f"{options['start_from']} {run}" if result.added else run
    terminal.finish(result, done, f"Next: retailkit evaluate {scored}{'' if project else ' DIR'}", fields=fields)


def _ablate(
    terminal: Terminal, project: "rk.Project | None", factors: dict[str, Any], out: Path | None, **options: Any
) -> None:
    from retailkit.adapt.device import is_main_process
    from retailkit.pipeline.training import training_arguments

    if options.pop("test"):
        raise RetailkitError("`test` is for one run; give an ablation's folder to `retailkit evaluate`")
    sources, target, options = training_arguments(options.pop("source"), options.pop("target"), project, options)
    options |= {"mixes": factors["mix"], "methods": factors["method"], "seeds": factors["seed"]}
    result = rk.adapt.train_ablation(sources, target, out, **options)
    if is_main_process():
        done = f"{result.folder} has {count(len(result.runs), 'finished run')} of these."
        runs = [vars(run) | {"matched": run.matched and run.matched.folder} for run in result.runs]
        following = f"Next: retailkit evaluate {result.folder}{'' if project else ' DIR'}"
        terminal.finish(result, done, following, fields=vars(result) | {"runs": runs})


def _setting(text: str) -> tuple[str, Any]:
    """The value is TOML, or else plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise RetailkitError(f"--set takes KEY=VALUE, such as training.steps=500, not {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


@cli.command("export", "run", "run -o model.onnx")
@RUN
@cli.out_option("MODEL", "The file to write. [default: RUN/model.onnx]")
@cli.flag("--int8/--no-int8", help="Quantise it, for speed on a CPU. [default: if it loses little]", default=None)
def export(terminal: Terminal, run: Path, out: Path | None, int8: bool | None) -> None:
    """Write a run as one ONNX file, and check it against torch."""
    result = rk.export_run(run, out or run / "model.onnx", int8=int8)
    checked = f"on {count(result.checked, 'image')} it is within {result.difference:.0e} of torch"
    loss = f"costs about {100 * (result.int8_loss or 0):.1f} points of accuracy"
    choice = f"It is quantised, which {loss}; see --no-int8." if result.int8 else f"Quantising {loss}, so it is exact."
    terminal.finish(
        result,
        f"Wrote {result.model}, for {count(len(result.classes), 'product')}; {checked}.",
        None if result.int8_loss is None else choice,
        None if result.finished else "The run is not finished; this is its last healthy checkpoint.",
        None if result.calibrated else "It is not calibrated; see `retailkit calibrate`.",
    )


@cli.command("enrol", "model.onnx new-packshots -o model-2.onnx", 'model.onnx --remove "Cola 1 l" -o model-2.onnx')
@cli.argument("model", "MODEL", "An exported model.")
@cli.argument("catalogue", "[CATALOGUE]", "Packshots or a few crops of each product to add or replace.")
@cli.out_option("NEW_MODEL", "The file to write.", required=True)
@cli.repeated("--remove PRODUCT", "A name or a barcode, whose packs become unknown; may be repeated.")
@cli.repeated("--rename OLD=NEW", "Rename a product, or merge it into another; may be repeated.")
@cli.option("--seed N", "The random seed for the scenes.", cli.FROM_0, default=0)
def enrol(terminal: Terminal, rename: Sequence[str], **options: Any) -> None:
    """Add, remove or rename a model's products, with no training."""
    names: dict[str, str] = {}
    for pair in rename:
        old, equals, new = pair.partition("=")
        if not equals or names.setdefault(old, new) != new:
            raise RetailkitError(f"--rename takes OLD=NEW, once for each product, not {pair!r}")
    result = rk.enrol_products(rename=names, progress=terminal.progress, **options)
    pairs = [f"{new} may be taken for {other}." for new, other in result.close]
    terminal.remark(warnings=at_most(pairs, _PAIRS_LISTED))
    advice = "Training tells such products apart better: see `retailkit adapt --start-from`." if pairs else None
    changes = {key: len(getattr(result, key)) for key in ("removed", "renamed", "merged", "added", "replaced")}
    done = [f"{verb.capitalize()} {count(number, 'product')}." for verb, number in changes.items() if number]
    moved = sum(new not in (old, None) for old, new in enumerate(result.ids))
    renumbered = f"{count(moved, 'product')} got another class id; --json has them all." if moved else None
    terminal.finish(result, advice, " ".join([*done, f"{result.model} has {len(result.classes):,}."]), renumbered)


@cli.command(
    "predict",
    "model.onnx crops --barcodes",
    "model.onnx till.mp4",
    "model.onnx --camera 0",
    "labelled-models/classifier.onnx shelves --boxes",
)
@cli.argument("model", "RUN|MODEL", "A run, or an exported model, which needs no torch.")
@cli.argument("images", "[IMAGES|VIDEO]", "A folder, a list or one image; or a video or a recording.")
@cli.flag("--boxes", help="Find and name every product in whole frames.")
@MIN_CONFIDENCE
@cli.choice("--vote", of=("track", "cameras"), help="One answer per track, or across the cameras as well.")
@cli.flag("--barcodes", help="Add columns for the barcode and the category.")
@cli.repeated(
    "--camera SRC",
    "A camera to watch, as for capture; or with VIDEO, another camera's video of that time. May be repeated.",
    name="cameras",
)
@cli.option("--allowed FILE", "The products that a pass may be, with a name or a barcode on each line.", cli.PATH)
@cli.option("--threads N", "Threads for an exported model. [default: every core]", cli.FROM_1)
@cli.option(
    "--detector open|motion|MODEL",
    "Finds the products. [default: the project's, or open, or live, motion; with --boxes, first the one beside MODEL]",
)
@PROMPT
@cli.option(
    "--annotated FILE.mp4|DIR", "Write the video with its boxes and labels; with --boxes, each frame.", cli.PATH
)
@cli.KEEP_FACES
@cli.DEVICE
def predict(
    terminal: Terminal, model: Path, images: Path | None, boxes: bool, vote: Any, barcodes: bool, **options: Any
) -> None:
    """Name the products in images, whole frames, a video or live cameras.

    With --camera alone, it prints a line of JSON for each product that passes, until Ctrl-C.
    """
    from retailkit._core.files import read_text
    from retailkit.predict.video_prediction import is_footage

    device, cameras, threads, listed = map(options.pop, ("device", "cameras", "threads", "allowed"))
    least, allowed = options["min_confidence"], read_text(listed).splitlines() if listed else None
    if not (images or cameras):
        raise RetailkitError("give images or a video after the model, or `cameras` to watch")
    if boxes and (cameras or vote or listed):
        raise RetailkitError("`boxes` takes each frame by itself, so it goes with none of `cameras`, `vote`, `allowed`")
    if threads and model.is_dir():
        raise RetailkitError("`threads` needs an exported model; see `retailkit export`")
    classifier = rk.open_run(model, device) if model.is_dir() else rk.open_model(model, threads=threads)
    if least != 0 and not classifier.card.finds_unknown:
        terminal.tell("This model has no threshold for unknown products; calibrate its run, and export it again.")
    if images is None:
        if options["annotated"] or options["prompts"]:
            raise RetailkitError("`annotated` and `prompts` are for a video; `retailkit capture --record` makes one")
        till = rk.Till(classifier, detector=options["detector"], allowed=allowed, min_confidence=least, threads=threads)
        watch(terminal, till, cameras)
    if boxes:
        predict_boxes(terminal, classifier, model, images, barcodes, **options)
    if is_footage(images) or cameras or options["detector"] or options["annotated"]:
        _predict_video(terminal, classifier, [images, *cameras], allowed=allowed, **options)
    if listed:
        raise RetailkitError("`allowed` is for the passes of a video or of cameras")
    result = rk.predict_images(classifier, images, vote=vote, min_confidence=least, progress=terminal.progress)
    rows = ([each.file, each.label, f"{each.confidence:.3f}", each.barcode, each.category] for each in result.images)
    terminal.print_rows(row if barcodes else row[:3] for row in rows)
    named, total = sum(bool(image.label) for image in result.images), len(result.images)
    advice = "If these are the model's products, train with such images as --target, or `retailkit calibrate`."
    is_mostly_unknown = least is None and total > 1 and named < total / 2
    terminal.finish(result, f"Labelled {named:,} of {count(total, 'image')}.", advice if is_mostly_unknown else None)


def _predict_video(terminal: Terminal, classifier: Any, footage: Sequence[Path | str], **options: Any) -> NoReturn:
    options["prompts"] = detector_options(obscure_faces=False, **options)["prompts"]
    result = rk.predict_video(classifier, footage, progress=terminal.progress, **options)
    passes = result.passes
    terminal.print_rows([f"{p.start:.2f}", f"{p.end:.2f}", p.label, p.barcode, f"{p.confidence:.3f}"] for p in passes)
    named = sum(bool(each.label) for each in passes)
    terminal.finish(result, f"Labelled {named:,} of {count(len(passes), 'pass')}.", *map(see, result.annotated))
