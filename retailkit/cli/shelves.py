"""The command that labels whole frames, and what `predict` does with --boxes."""

import shlex
from itertools import zip_longest
from pathlib import Path
from typing import Any, NoReturn

import click

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.detector import OBSCURE_FACES, PROMPT, detector_options
from retailkit.cli.terminal import Terminal, see
from retailkit.errors import count


@cli.command(
    "label",
    "shelves --catalogue packshots -o labelled",
    "more-shelves --catalogue packshots --models labelled-models -o more",
)
@cli.argument("frames", "FRAMES", "Photos or videos of shelves or a counter; they need no labels.")
@cli.option("--catalogue DIR", "A packshot of each product. [default: source/]", cli.PATH)
@cli.out_option("OUT", "The folder for the frames and their boxes. The models go to OUT-models.", required=True)
@cli.option("--minutes N", "The most time for training. [default: about 50 on one core]", click.FloatRange(0))
@cli.option("--models DIR", "Use the models that an earlier run left here, and train nothing.", cli.PATH)
@cli.option("--detector open|MODEL", "Find the packs with this, and train no detector.")
@cli.option("--classifier MODEL", "Name them with this exported model, and train no classifier.", cli.PATH)
@cli.option("--min-confidence P", "Call a pack unknown below this. [default: 0.5]", cli.FRACTION)
@PROMPT
@OBSCURE_FACES
@cli.SEED
@cli.DEFAULT_DEVICE
def label(
    terminal: Terminal, frames: Path, catalogue: Path | None, out: Path, models: Path | None, **options: Any
) -> None:
    """Find and name every product in whole frames.

    It trains what it needs from the catalogue and the frames. The same command resumes, and learns from the boxes that
    you have corrected in OUT.
    """
    if models:
        options["detector"] = options["detector"] or _detector_beside(models / "classifier.onnx") or "open"
        options["classifier"] = options["classifier"] or models / "classifier.onnx"
    catalogue = cli.project_path(catalogue, "source", "the packshots with --catalogue")
    teacher = detector_options("open", options["prompts"], options["obscure_faces"])
    options |= {key: teacher[key] for key in ("prompts", "obscure_faces")} | cli.project_options(seed=options["seed"])
    result = rk.label_frames(frames, catalogue, out, progress=terminal.progress, **options)
    kept = f"{count(result.corrected, 'frame')} kept your corrections." if result.corrected else None
    reuse = result.classifier and f"  retailkit predict {shlex.quote(str(result.classifier))} OTHER_FRAMES --boxes"
    terminal.finish(
        result,
        f"{_totals(result.images)} They are model-labelled.",
        kept,
        see(result.sheet),
        "Next:",
        f"  retailkit review {shlex.quote(str(out))}",
        reuse or None,
    )


def predict_boxes(
    terminal: Terminal, classifier: Any, model: Path, frames: Path, barcodes: bool, **options: Any
) -> NoReturn:
    """A row for each pack; and for each frame, its counts."""
    from retailkit.detect.finder import default_detector

    detector, prompts = options.pop("detector") or _detector_beside(model), options.pop("prompts")
    if detector is None:
        detector, prompts = default_detector(frames, prompts)
        detector = "open" if detector == "motion" else detector
        terminal.tell(f"Finding the packs with the detector {detector}; `detector` chooses another.")
    opened = rk.detect.open_detector(detector, prompts=prompts) if prompts else detector
    sheet = None if options["annotated"] or terminal.as_json else cli.sheet_folder(None, frames)
    result = rk.predict_boxes(classifier, frames, opened, sheet=sheet, progress=terminal.progress, **options)
    boxes = ((image.file, box) for image in result.images for box in image.boxes)
    card = classifier.card
    details = dict(zip(card.classes, zip_longest(card.barcodes, card.categories), strict=False))
    terminal.print_rows(
        [file, box.label, f"{box.confidence:.3f}", *map(str, box.box), *details.get(box.label, (None, None)) * barcodes]
        for file, box in boxes
    )
    listed = ((image.file, [f"{number} {name}" for name, number in image.counts.items()]) for image in result.images)
    counts = [f"{file}: {', '.join(products) or 'no product'}" for file, products in listed]
    terminal.finish(result, *counts, _totals(result.images), see(result.sheet or options["annotated"]))


def _detector_beside(model: Path) -> str | None:
    """`label` leaves its two models in one folder."""
    path = model.parent / "detector.onnx"
    return str(path) if path.is_file() else None


def _totals(images: "tuple[rk.predict.FrameProducts, ...]") -> str:
    labels = [box.label for image in images for box in image.boxes]
    named = f"{len(labels) - labels.count(None):,} of them, as {count(len(set(labels) - {None}), 'product')}"
    return f"Found {count(len(labels), 'pack')} in {count(len(images), 'frame')}, and named {named}."
