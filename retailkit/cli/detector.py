from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import project_options, project_path
from retailkit.cli.labels import (
    VOC,
    ClassesOption,
    EncodingOption,
    FormatName,
    FromOption,
    LabelsArgument,
    MapOption,
    OutOption,
    read,
)
from retailkit.cli.options import argument, group, option, out_option
from retailkit.cli.terminal import Command, as_command, say, table
from retailkit.errors import count

app = group("Train, score and use a YOLOv5 product detector.")

ModelArgument = Annotated[Path, argument("MODEL", "An .onnx or .pt file, or a training's folder.")]
ConfidenceOption = Annotated[
    float,
    option("P", "A model's boxes below this are dropped.", "--min-confidence", "--confidence", min=0, max=1),
]


@app.command()
@as_command
def train(
    command: Command,
    folder: LabelsArgument,
    out: Annotated[Path | None, out_option("OUT", "Gets the model. [default: runs/detector]")] = None,
    model: Annotated[str, option("NAME|FILE", "yolov5n, s, m, l or x, or a .pt file.")] = "yolov5m",
    scratch: Annotated[bool, typer.Option("--scratch", help="Start from random weights; needs no network.")] = False,
    keep_classes: Annotated[bool, typer.Option("--keep-classes", help="Do not merge all to `product`.")] = False,
    epochs: Annotated[int, option("N", "Passes over the frames.", min=1)] = 100,
    minutes: Annotated[float | None, option("M", "As many epochs as fit in this time.")] = None,
    size: Annotated[int, option("PX", "Frames are scaled to this longer side.")] = 640,
    batch: Annotated[int, option("N", "Frames in memory at once.", min=1)] = 8,
    val_share: Annotated[float, option("FRACTION", "Held out, in whole takes.")] = 0.15,
    seed: Annotated[int | None, option("N", "[default: the project's, or 0]", min=0)] = None,
    mapped: MapOption = None,
    format: FromOption = None,
    encoding: EncodingOption = None,
    classes: ClassesOption = None,
) -> None:
    """Train on labelled frames. The same command resumes."""
    from retailkit.detect import train_detector

    result = train_detector(
        read(folder, format, encoding, classes, mapped),
        project_path(out, "runs/detector", "an output folder with -o"),
        model=model,
        scratch=scratch,
        keep_classes=keep_classes,
        epochs=epochs,
        minutes=minutes,
        size_px=size,
        batch=batch,
        val_share=val_share,
        **project_options(seed=seed),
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
@as_command
def evaluate(
    command: Command,
    model: ModelArgument,
    folder: LabelsArgument,
    mapped: MapOption = None,
    format: FromOption = None,
    encoding: EncodingOption = None,
    classes: ClassesOption = None,
) -> None:
    """Give mAP50 and mAP50-95 on labelled frames."""
    from retailkit.detect import evaluate_detector

    result = evaluate_detector(model, read(folder, format, encoding, classes, mapped), progress=command.progress)
    rows = [
        [name, f"{r['boxes']:,}", f"{r['map50']:.3f}", f"{r['map50_95']:.3f}"] for name, r in result.classes.items()
    ]
    total = f"mAP50 {result.map50:.3f}, mAP50-95 {result.map50_95:.3f} on {count(result.images, 'image')}."
    command.finish(result, [table(["", "boxes", "mAP50", "mAP50-95"], rows), total], result.problems)


@app.command()
@as_command
def prelabel(
    command: Command,
    model: ModelArgument,
    folder: Annotated[Path, argument("DIR", "Frames, at any depth.")],
    out: OutOption,
    to: Annotated[FormatName, typer.Option(case_sensitive=False, help="The format to write.")] = VOC,
    confidence: ConfidenceOption = 0.25,
) -> None:
    """Write a detector's boxes as files to correct in labelImg."""
    from retailkit import detect

    detector = detect.open_detector(model, confidence=confidence)
    result = detect.prelabel(detector, folder, out, to=to.value, progress=command.progress)
    summary = [f"Labelled {count(len(result.images), 'frame')} in {out}. Least certain first, as in {result.order}:"]
    rows = [[image.file, f"{image.confidence:.2f}", image.boxes] for image in result.images[:10]]
    summary.append(table(["", "confidence", "boxes"], rows))
    command.finish(result, summary + ([f"See {result.sheet}"] if result.sheet else []), result.problems)
