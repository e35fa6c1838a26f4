from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import in_project, project_seed
from retailkit.cli.labels import (
    ClassesOption,
    EncodingOption,
    Format,
    FromOption,
    LabelsArgument,
    MapOption,
    OutOption,
    read,
)
from retailkit.cli.options import DebugOption, JsonOption, group
from retailkit.cli.terminal import Command, say
from retailkit.errors import count

app = group("Train, score and use a YOLOv5 product detector.")

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .pt file, or a training's folder.")]
ConfidenceOption = Annotated[
    float,
    typer.Option(
        "--min-confidence", "--confidence", min=0, max=1, metavar="P", help="A model's boxes below this are dropped."
    ),
]


@app.command()
def train(
    folder: LabelsArgument,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="OUT", help="Gets the model. [default: runs/detector]")
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME|FILE", help="yolov5n, s, m, l or x, or a .pt file.")] = "yolov5m",
    scratch: Annotated[bool, typer.Option("--scratch", help="Start from random weights; needs no network.")] = False,
    keep_classes: Annotated[bool, typer.Option("--keep-classes", help="Do not merge all to `product`.")] = False,
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over the frames.")] = 100,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="As many epochs as fit in this time.")] = None,
    size: Annotated[int, typer.Option(metavar="PX", help="Frames are scaled to this longer side.")] = 640,
    batch: Annotated[int, typer.Option(min=1, metavar="N", help="Frames in memory at once.")] = 8,
    val_share: Annotated[float, typer.Option(metavar="SHARE", help="Held out, in whole takes.")] = 0.15,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="[default: the project's, or 0]")] = None,
    mapped: MapOption = None,
    format: FromOption = None,
    encoding: EncodingOption = None,
    classes: ClassesOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Train on labelled frames. The same command resumes."""
    with Command(as_json, debug) as command:
        from retailkit.data import Project
        from retailkit.detect import train_detector

        project = Project.find()
        result = train_detector(
            read(folder, format, encoding, classes, mapped),
            in_project(out, project, "runs/detector", "an output folder with -o"),
            model=model,
            scratch=scratch,
            keep_classes=keep_classes,
            epochs=epochs,
            minutes=minutes,
            size_px=size,
            batch=batch,
            val_share=val_share,
            seed=project_seed(seed, project),
            progress=command.progress,
            say=say,
        )
        scores = f"mAP50 {result.map50:.3f}, mAP50-95 {result.map50_95:.3f}"
        summary = [
            f"{scores} on {count(result.val_images, 'validation frame')}.",
            f"  {result.weights}",
            f"  {result.onnx}",
        ]
        command.finish(result, summary, result.problems)


@app.command()
def evaluate(
    model: ModelArgument,
    folder: LabelsArgument,
    mapped: MapOption = None,
    format: FromOption = None,
    encoding: EncodingOption = None,
    classes: ClassesOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Give mAP50 and mAP50-95 on labelled frames."""
    with Command(as_json, debug) as command:
        from retailkit.detect import evaluate_detector

        result = evaluate_detector(model, read(folder, format, encoding, classes, mapped), progress=command.progress)
        rows = [
            f"{row['boxes']:>7,}{row['map50']:>8.3f}{row['map50_95']:>10.3f}  {name}"
            for name, row in result.classes.items()
        ]
        total = f"mAP50 {result.map50:.3f}, mAP50-95 {result.map50_95:.3f} on {count(result.images, 'image')}."
        command.finish(result, ["  boxes   mAP50  mAP50-95", *rows, total], result.problems)


@app.command()
def prelabel(
    model: ModelArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Frames, at any depth.")],
    out: OutOption,
    to: Annotated[Format, typer.Option(case_sensitive=False, help="The format to write.")] = Format.voc,
    confidence: ConfidenceOption = 0.25,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Write a detector's boxes as files to correct in labelImg."""
    with Command(as_json, debug) as command:
        from retailkit import detect

        detector = detect.open_detector(model, confidence=confidence)
        result = detect.prelabel(detector, folder, out, to=to.value, progress=command.progress)
        summary = [
            f"Labelled {count(len(result.images), 'frame')} in {out}. Least certain first, as in {result.order}:"
        ]
        summary += [
            f"  {image.confidence:.2f}  {count(image.boxes, 'box'):<9} {image.file}" for image in result.images[:10]
        ]
        command.finish(result, summary + ([f"See {result.sheet}"] if result.sheet else []), result.problems)
