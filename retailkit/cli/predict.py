from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retailkit.cli.defaults import detector_options
from retailkit.cli.detector import PromptOption
from retailkit.cli.options import ConfidenceOption, DeviceOption, KeepFacesOption, argument, option
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import count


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
