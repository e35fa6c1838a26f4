"""The `detector` commands, and the options of every command that runs a detector."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.evaluation import score_boxes
from retailkit.cli.labels import MAP, reads_labels
from retailkit.cli.terminal import Terminal, see, table
from retailkit.errors import RetailkitError, count, first_few
from retailkit.labels.formats import WRITTEN_FORMATS

BOX_CONFIDENCE = cli.option(
    "--min-confidence P",
    "A model's boxes below this are dropped. [default: 0.25; for open, 0]",
    cli.FRACTION,
    name="confidence",
)
PROMPT = cli.repeated(
    "--prompt TEXT", "What the open detector looks for; may be repeated. [default: ordinary goods]", name="prompts"
)
OBSCURE_FACES = cli.flag(
    "--obscure-faces/--keep-faces", help="Obscure faces before writing. [default: the project's]", default=None
)
_FRAMES_LISTED = 10  # enough to start correcting; the file of their order has all


def detector_options(
    detector: str | None, prompts: Sequence[str], obscure_faces: bool | None, needs_open: bool = False, **others: Any
) -> dict[str, Any]:
    """The options that were given, with the project's `prompts` and `obscure_faces` for those that were not.

    The library itself chooses a detector where none is given, unless the job `needs_open`-vocabulary detection.
    """
    from retailkit.detect.detector import is_open_vocabulary
    from retailkit.detect.finder import default_detector, model_in

    if detector is None and needs_open:
        usual, _ = default_detector(Path(), ())
        detector = usual if is_open_vocabulary(usual) else "open"
    project = cli.find_project()
    if project and detector and is_open_vocabulary(detector):
        prompts = prompts or project.settings.prompts
    faces = project.settings.obscure_faces if project else False
    if project and isinstance(faces, str):
        faces = model_in(project, faces)
    if obscure_faces is not None:
        faces = obscure_faces and (faces or True)
    return {"detector": detector, "prompts": prompts, "obscure_faces": faces, **others}


@cli.command("teach", "target-recordings", "clips --catalogue packshots -o model")
@cli.argument("footage", "FOOTAGE...", "Videos, recordings or folders of frames, with no labels.", nargs=-1)
@cli.out_option("MODEL", "The folder for the model. [default: runs/detector]")
@cli.option("--detector open|MODEL", "The teacher, an open-vocabulary model.")
@PROMPT
@cli.option("--catalogue DIR", "Packshots to add scenes of. [default: source/]", cli.PATH)
@cli.option("--model NAME|FILE", "The student. [default: yolov5n; with a GPU, yolov5s]")
@cli.flag("--scratch", help="Start from random weights; needs no download.")
@cli.option("--minutes M", "How long to train. [default: 16; for shelves, what they need; with a GPU, 10]", float)
@cli.option("--size PX", "Frames' longer side. [default: 320; with a GPU, 640]", int, name="size_px")
@OBSCURE_FACES
@cli.SEED
@cli.DEFAULT_DEVICE
def teach(terminal: Terminal, footage: Sequence[Path], out: Path | None, **options: Any) -> None:
    """Label footage with the open detector, and train a fast one.

    The same command resumes, and uses any labels that you have corrected in MODEL-labels.
    """
    from retailkit.data.folders import scan
    from retailkit.detect.finder import default_detector

    options = detector_options(needs_open=True, **cli.project_options(**options))
    source = cli.in_project(None, "source")
    if not options["catalogue"] and source and source.is_dir() and any(scan(source).files()):
        options["catalogue"] = source
    out = cli.project_path(out, "runs/detector")
    result = rk.teach_detector(footage, out, progress=terminal.progress, **options)
    judged = result.agreement
    is_default = Path(default_detector(Path(), ())[0]).resolve() == result.onnx.resolve()
    terminal.finish(
        result,
        f"Learnt from {count(result.frames, 'frame')}, {result.corrected:,} of them corrected and the rest "
        f"model-labelled, and {count(result.scenes, 'scene')}. Left out {count(result.doubtful, 'doubtful frame')}.",
        f"Before it had seen {count(judged.frames, 'frame')} of {first_few(result.held_out)}, the student found "
        f"{judged.recall:.0%} of their boxes, and {judged.precision:.0%} of its own boxes were among them.",
        f"Look at {result.sheet}, and correct {result.labels} in labelImg if need be. Then:",
        "  retailkit capture" + ("" if is_default else f" --detector {shlex.quote(str(result.onnx))}"),
    )


@cli.command("train", "frames -o model", "frames --model yolov5n --size 320 --minutes 27")
@cli.out_option("OUT", "The folder for the model. [default: runs/detector]")
@cli.option("--model NAME|FILE", "yolov5n, s, m, l or x, or a .pt file.", default="yolov5m")
@cli.flag("--scratch", help="Start from random weights; needs no network.")
@cli.flag("--keep-classes", help="Do not merge all to `product`.")
@cli.option("--epochs N", "Passes over the frames.", cli.FROM_1, default=100)
@cli.option("--minutes M", "As many epochs as fit in this time.", float)
@cli.option("--size PX", "Frames are scaled to this longer side.", int, name="size_px", default=640)
@cli.option("--batch N", "Frames in memory at once.", cli.FROM_1, default=8)
@cli.option("--val-share FRACTION", "The fraction of frames for validation, in whole takes.", float, default=0.15)
@cli.SEED
@cli.DEFAULT_DEVICE
@MAP
@reads_labels
def train(terminal: Terminal, out: Path | None, **options: Any) -> None:
    """Train on labelled frames. The same command resumes."""
    out = cli.project_path(out, "runs/detector")
    result = rk.train_detector(out=out, progress=terminal.progress, **cli.project_options(**options))
    scores = f"mAP50 {result.map50:.3f}, mAP50-95 {result.map50_95:.3f}"
    frames = count(result.val_images, "validation frame")
    terminal.finish(result, f"{scores} on {frames}.", f"  {result.weights}", f"  {result.onnx}")


@cli.command("evaluate", "model/detector.onnx test-frames", "labelled true-labels --map absent=unknown")
@cli.argument("model", "MODEL", "An .onnx or .pt file, a training's folder, or predicted labels.")
@cli.option("--min-confidence P", "For precision and recall. [default: 0.25; for labels, 0]", cli.FRACTION)
@cli.DEFAULT_DEVICE
@MAP
@reads_labels
def evaluate(terminal: Terminal, model: Path, **options: Any) -> None:
    """Measure precision, recall and mAP on labelled frames."""
    score_boxes(terminal, model, **options)


@cli.command("prelabel", "model/detector.onnx new-frames -o to-correct", "open shelves --standing -o to-correct")
@cli.argument("given", "[MODEL] DIR", "A model as for --detector, and frames at any depth.", str, nargs=-1)
@cli.OUT
@cli.choice("--to", of=WRITTEN_FORMATS, help="The format to write.", default="voc")
@cli.option("--detector open|MODEL", "The model, in place of the first argument.")
@PROMPT
@cli.flag("--standing", help="With open, also label what nobody holds.")
@BOX_CONFIDENCE
@cli.DEFAULT_DEVICE
def prelabel(terminal: Terminal, given: Sequence[str], out: Path, to: Any, detector: str, **options: Any) -> None:
    """Write a detector's boxes as files to correct in labelImg."""
    given = [detector, *given] if detector else given
    if len(given) != 2:
        raise RetailkitError("give one model and one folder of frames, as in: retailkit detector prelabel open frames")
    model, frames = given
    opened = rk.detect.open_detector(model, **options)
    result = rk.detect.prelabel(opened, frames, out, to=to, progress=terminal.progress)
    done = f"Labelled {count(len(result.images), 'frame')} in {out}. Least certain first, as in {result.order}:"
    rows = ([image.file, f"{image.confidence:.2f}", image.boxes] for image in result.images[:_FRAMES_LISTED])
    terminal.finish(result, done, table(["", "confidence", "boxes"], rows), see(result.sheet))


group = cli.CommandGroup(
    "detector", [teach, train, evaluate, prelabel], help="Teach, train, score and use a product detector."
)
