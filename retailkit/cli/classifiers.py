"""The commands that train, export, extend and run a classifier."""

import tomllib
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retailkit.cli.defaults import detector_options, find_project
from retailkit.cli.detector import PromptOption
from retailkit.cli.evaluation import by_product
from retailkit.cli.options import (
    AllowImportOption,
    ConfidenceOption,
    DeviceOption,
    KeepFacesOption,
    SeedOption,
    argument,
    option,
    out_option,
)
from retailkit.cli.terminal import Command, as_command, at_most, duration, say
from retailkit.errors import RetailkitError, count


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


@as_command
def export(
    command: Command,
    run: Annotated[Path, argument("RUN", "A training run's folder.")],
    out: Annotated[Path | None, out_option("MODEL", "The file to write. [default: RUN/model.onnx]")] = None,
    int8: Annotated[bool, typer.Option("--int8", help="Quantise it: a ViT becomes twice as fast on a CPU.")] = False,
) -> None:
    """Write a run as one ONNX file, and check it against torch."""
    from retailkit.adapt import export_run

    result = export_run(run, out or run / "model.onnx", int8=int8)
    checked = f"on {count(result.checked, 'image')} it is within {result.difference:.0e} of torch"
    lines = [f"Wrote {result.model}, for {count(len(result.classes), 'product')}; {checked}."]
    lines += [] if result.finished else ["The run is not finished; this is its last healthy checkpoint."]
    lines += [] if result.calibrated else ["It is not calibrated; see `retailkit calibrate`."]
    command.finish(result, lines)


_PAIRS_LISTED = 20


@as_command
def enrol(
    command: Command,
    model: Annotated[Path, argument("MODEL", "An exported model.")],
    catalogue: Annotated[Path, argument("CATALOGUE", "Packshots or a few crops of each product to add or replace.")],
    out: Annotated[Path, out_option("NEW_MODEL", "The file to write.")],
    seed: Annotated[int, option("N", "The random seed for the scenes.", min=0)] = 0,
) -> None:
    """Add products to an exported model, with no training."""
    from retailkit.predict import enrol_products

    result = enrol_products(model, catalogue, out, seed=seed, progress=command.progress)
    lines = [f"Note: {note}" for note in result.notes]
    lines += at_most([f"Warning: {new} may be taken for {other}." for new, other in result.close], _PAIRS_LISTED)
    if result.close:
        lines.append("Training tells such products apart better: see `retailkit adapt --start-from`.")
    done = f"Added {count(len(result.added), 'product')} and replaced {len(result.replaced):,}."
    command.finish(result, [*lines, f"{done} {out} has {len(result.classes):,}."], result.problems)


class Vote(StrEnum):
    track = "track"
    cameras = "cameras"


@as_command
def predict(
    command: Command,
    model: Annotated[Path, argument("RUN|MODEL", "A run, or an exported model, which needs no torch.")],
    images: Annotated[Path, argument("IMAGES|VIDEO", "A folder, a list or one image; or a video or a recording.")],
    min_confidence: ConfidenceOption = None,
    vote: Annotated[
        Vote | None, typer.Option(case_sensitive=False, help="One answer per track, or across the cameras as well.")
    ] = None,
    barcodes: Annotated[bool, typer.Option("--barcodes", help="Add columns for the barcode and the category.")] = False,
    cameras: Annotated[
        list[Path] | None, option("VIDEO", "Another camera's video of the same time; may be repeated.", "--camera")
    ] = None,
    detector: Annotated[
        str | None, option("open|motion|MODEL", "Finds the products in a video. [default: the project's, or open]")
    ] = None,
    prompts: PromptOption = None,
    annotated: Annotated[Path | None, option("FILE.mp4", "Write the video with its boxes and labels.")] = None,
    keep_faces: KeepFacesOption = False,
    device: DeviceOption = None,
) -> None:
    """Classify images, or each pass of a product in a video."""
    from retailkit.predict import open_model, predict_images
    from retailkit.predict.video_prediction import is_footage, predict_video

    if model.is_dir():
        from retailkit.adapt import open_run

        classifier = open_run(model, device)
    else:
        classifier = open_model(model)
    options: dict[str, Any] = {"min_confidence": min_confidence, "progress": command.progress}
    notes = []
    if min_confidence != 0 and not classifier.card.finds_unknown:
        notes.append("This model has no threshold for unknown products; calibrate its run, and export it again.")
    if is_footage(images) or cameras or detector or annotated:
        options |= {key: value for key, value in detector_options(detector, prompts, False).items() if value}
        video = predict_video(
            classifier, [images, *(cameras or ())], annotated=annotated, keep_faces=keep_faces, **options
        )
        rows = ([f"{p.start:.2f}", f"{p.end:.2f}", p.label, p.barcode, f"{p.confidence:.3f}"] for p in video.passes)
        command.print_rows(rows)
        named = f"Labelled {sum(bool(each.label) for each in video.passes):,} of {count(len(video.passes), 'pass')}."
        notes += [*(f"Warning: {warning}" for warning in video.warnings), *(f"See {path}" for path in video.annotated)]
        command.finish(video, [named, *notes], video.problems)
    over: Any = vote and vote.value
    result = predict_images(classifier, images, vote=over, **options)
    rows = ([i.file, i.label, f"{i.confidence:.3f}", *([i.barcode, i.category] * barcodes)] for i in result.images)
    command.print_rows(rows)
    named = f"Labelled {sum(bool(image.label) for image in result.images):,} of {count(len(result.images), 'image')}."
    if min_confidence is None and 2 * sum(not image.label for image in result.images) > len(result.images) > 1:
        notes.append("If these are the model's products, train with such images as --target, or `retailkit calibrate`.")
    command.finish(result, [named, *notes], result.problems)
