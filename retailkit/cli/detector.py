"""The `detector` commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import find_project, open_detector_options, project_options, project_path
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
from retailkit.cli.options import SeedOption, argument, group, option, out_option
from retailkit.cli.terminal import Command, as_command, say, table
from retailkit.errors import RetailkitError, count, first_few

app = group("detector", "Teach, train, score and use a product detector.")

ModelArgument = Annotated[Path, argument("MODEL", "An .onnx or .pt file, or a training's folder.")]
ConfidenceOption = Annotated[
    float | None,
    option(
        "P",
        "A model's boxes below this are dropped. [default: 0.25; for open, 0]",
        "--min-confidence",
        min=0,
        max=1,
    ),
]
PromptOption = Annotated[
    list[str] | None,
    option("TEXT", "What the open detector looks for; may be repeated. [default: ordinary goods]", "--prompt"),
]
FacesOption = Annotated[
    bool | None,
    typer.Option("--obscure-faces/--keep-faces", help="Obscure faces before writing. [default: the project's]"),
]


@app.command()
@as_command
def teach(
    command: Command,
    footage: Annotated[list[Path], argument("FOOTAGE...", "Videos, recordings or folders of frames, with no labels.")],
    out: Annotated[Path | None, out_option("MODEL", "The folder for the model. [default: runs/detector]")] = None,
    detector: Annotated[str | None, option("open|MODEL", "The teacher, an open-vocabulary model.")] = None,
    prompts: PromptOption = None,
    catalogue: Annotated[Path | None, option("DIR", "Packshots to add scenes of. [default: source/]")] = None,
    model: Annotated[str | None, option("NAME|FILE", "The student. [default: yolov5n; with a GPU, yolov5s]")] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="Start from random weights; needs no download.")] = False,
    minutes: Annotated[float | None, option("M", "How long to train. [default: 16; with a GPU, 10]")] = None,
    size_px: Annotated[
        int | None, option("PX", "Frames' longer side. [default: 320; with a GPU, 640]", "--size")
    ] = None,
    obscure_faces: FacesOption = None,
    seed: SeedOption = None,
) -> None:
    """Label footage with the open detector, and train a fast one on that.

    The same command resumes, and uses any labels that you have corrected in MODEL-labels.
    """
    from retailkit.data.folders import scan
    from retailkit.detect.choosing import default_detector
    from retailkit.pipeline import teach_detector

    source = project.root / "source" if (project := find_project()) else None
    result = teach_detector(
        footage,
        project_path(out, "runs/detector", "an output folder with -o"),
        **open_detector_options(detector, prompts, obscure_faces),
        catalogue=catalogue or (source if source and source.is_dir() and any(scan(source).files()) else None),
        model=model,
        scratch=scratch,
        minutes=minutes,
        size_px=size_px,
        **project_options(seed=seed),
        progress=command.progress,
        say=say,
    )
    judged = result.agreement
    is_default = Path(default_detector(Path(), ())[0]).resolve() == result.onnx.resolve()
    summary = [
        f"Learnt from {count(result.frames, 'frame')}, {result.corrected:,} of them corrected and the rest "
        f"model-labelled, and {count(result.scenes, 'scene')}. Left out {count(result.doubtful, 'doubtful frame')}.",
        f"Before it had seen {count(judged.frames, 'frame')} of {first_few(result.held_out)}, the student found "
        f"{judged.recall:.0%} of their boxes, and {judged.precision:.0%} of its own boxes were among them.",
        f"Look at {result.sheet}, and correct {result.labels} in labelImg if need be. Then:",
        "  retailkit capture" + ("" if is_default else f" --detector {shlex.quote(str(result.onnx))}"),
    ]
    command.finish(result, summary, result.problems)


@app.command()
@as_command
def train(
    command: Command,
    folder: LabelsArgument,
    out: Annotated[Path | None, out_option("OUT", "The folder for the model. [default: runs/detector]")] = None,
    model: Annotated[str, option("NAME|FILE", "yolov5n, s, m, l or x, or a .pt file.")] = "yolov5m",
    scratch: Annotated[bool, typer.Option("--scratch", help="Start from random weights; needs no network.")] = False,
    keep_classes: Annotated[bool, typer.Option("--keep-classes", help="Do not merge all to `product`.")] = False,
    epochs: Annotated[int, option("N", "Passes over the frames.", min=1)] = 100,
    minutes: Annotated[float | None, option("M", "As many epochs as fit in this time.")] = None,
    size: Annotated[int, option("PX", "Frames are scaled to this longer side.")] = 640,
    batch: Annotated[int, option("N", "Frames in memory at once.", min=1)] = 8,
    val_share: Annotated[float, option("FRACTION", "The fraction of frames for validation, in whole takes.")] = 0.15,
    seed: SeedOption = None,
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
    """Measure mAP50 and mAP50-95 on labelled frames."""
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
    given: Annotated[list[str], argument("[MODEL] DIR", "A model as for --detector, and frames at any depth.")],
    out: OutOption,
    to: Annotated[FormatName, typer.Option(case_sensitive=False, help="The format to write.")] = VOC,
    detector: Annotated[str | None, option("open|MODEL", "The model, in place of the first argument.")] = None,
    prompts: PromptOption = None,
    standing: Annotated[bool, typer.Option("--standing", help="With open, also label what nobody holds.")] = False,
    confidence: ConfidenceOption = None,
) -> None:
    """Write a detector's boxes as files to correct in labelImg."""
    from retailkit import detect

    if len(given := [*([detector] if detector else []), *given]) != 2:
        raise RetailkitError("give one model and one folder of frames, as in: retailkit detector prelabel open frames")
    opened = detect.open_detector(given[0], confidence=confidence, prompts=prompts or (), standing=standing)
    result = detect.prelabel(opened, given[1], out, to=to.value, progress=command.progress)
    summary = [f"Labelled {count(len(result.images), 'frame')} in {out}. Least certain first, as in {result.order}:"]
    rows = [[image.file, f"{image.confidence:.2f}", image.boxes] for image in result.images[:10]]
    summary.append(table(["", "confidence", "boxes"], rows))
    command.finish(result, summary + ([f"See {result.sheet}"] if result.sheet else []), result.problems)
