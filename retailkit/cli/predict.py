from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from retailkit.cli.options import ConfidenceOption, DeviceOption, argument
from retailkit.cli.terminal import Command, as_command, printable
from retailkit.errors import count


class Vote(StrEnum):
    track = "track"
    cameras = "cameras"


@as_command
def predict(
    command: Command,
    model: Annotated[Path, argument("RUN|MODEL", "A run, or an exported model, which needs no torch.")],
    images: Annotated[Path, argument("IMAGES", "A folder, a list or one image.")],
    min_confidence: ConfidenceOption = 0.0,
    vote: Annotated[
        Vote | None, typer.Option(case_sensitive=False, help="One answer per track, or across the cameras as well.")
    ] = None,
    barcodes: Annotated[bool, typer.Option("--barcodes", help="Add columns for the barcode and the category.")] = False,
    device: DeviceOption = None,
) -> None:
    """Predict the product in each image."""
    from retailkit.predict import open_model, predict_images

    if model.is_dir():
        from retailkit.adapt import open_run

        classifier = open_run(model, device)
    else:
        classifier = open_model(model)
    over: Literal["track", "cameras"] | None = None if vote is None else "track" if vote is Vote.track else "cameras"
    result = predict_images(classifier, images, min_confidence=min_confidence, vote=over, progress=command.progress)
    command.end_progress()
    for image in () if command.as_json else result.images:
        cells = [image.file, image.label, f"{image.confidence:.3f}", *([image.barcode, image.category] * barcodes)]
        print(*(printable(cell or "-").replace("\n", "\\n") for cell in cells), sep="\t")
    named = sum(image.label is not None for image in result.images)
    lines = [f"Named {named:,} of {count(len(result.images), 'image')}."]
    if min_confidence and not result.calibrated:
        lines.append("The confidences are not calibrated, and may be too high; see `retailkit calibrate`.")
    command.finish(result, lines, result.problems)
