"""Trains a YOLOv5 detector on copies of labelled frames."""

import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from retailkit._core.hashing import file_hash
from retailkit._core.provenance import changed_settings
from retailkit._core.records import RecordFormat
from retailkit._core.types import Progress, StrPath
from retailkit.data.output import OutputFolder
from retailkit.data.results import Result
from retailkit.detect.evaluate import evaluate_detector
from retailkit.detect.isolation import require_modern, require_ultralytics
from retailkit.detect.training_run import (
    MODEL_FILES,
    PRETRAINED_RATE,
    SCRATCH_RATE,
    Schedule,
    fetch_pretrained,
    fit_detector,
    usable_frames,
)
from retailkit.errors import FileError, RetailkitError, count
from retailkit.labels.boxes import PRODUCT, LabelSet
from retailkit.labels.convert import choose_subsets
from retailkit.labels.reading import LABEL_FILES, as_labels, reading_again, record_labels_job
from retailkit.measure.takes import FrameSplit
from retailkit.project.stages import Stage

DETECTOR_RUN = RecordFormat("detector-run", "choose another output folder")
RUN_FILE, METRICS, WORK = "run.json", "metrics.json", ".retailkit-training"
_MODEL = re.compile(r"yolov5[nsmlx]")


@dataclass(frozen=True)
class TrainResult(Result):
    """`map50` and `map50_95` are the ONNX file's, on the validation frames."""

    folder: Path
    weights: Path
    onnx: Path
    train_images: int
    val_images: int
    map50: float
    map50_95: float


def train_detector(
    labels: LabelSet | StrPath,
    out: StrPath,
    *,
    model: StrPath = "yolov5m",
    scratch: bool = False,
    keep_classes: bool = False,
    epochs: int = 100,
    minutes: float | None = None,
    size_px: int = 640,
    batch: int = 8,
    val_share: float = 0.15,
    seed: int = 0,
    progress: Progress | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> TrainResult:
    """Train a YOLOv5 detector and export it to ONNX. The same call resumes an interrupted training.

    Args:
        labels: A folder of labelled images, or what `read_labels` made of one.
        out: The folder to write.
        model: "yolov5" and one of n, s, m, l or x; or a `.pt` file to start from.
        scratch: Whether to start from random weights, which needs no download.
        keep_classes: Whether to keep the labels' classes. If not, every box is a "product".
        epochs: The number of passes over the frames.
        minutes: Train for this long instead.
        size_px: The longer side to which frames are scaled; a multiple of 32.
        batch: The number of frames in a batch.
        val_share: The fraction of frames to validate on, in whole takes.
        seed: Decides everything that is random.
        progress: Receives the number of epochs done, and their total.
        say: Receives messages on how the job is going.

    Returns:
        The two model files, and the scores on the validation frames.

    Raises:
        RetailkitError: A setting is wrong, too few frames are usable, or `out` holds another training.
    """
    stock = check_settings(model, scratch, size_px, val_share, min(epochs, batch, 1 if minutes is None else minutes))
    given, root = as_labels(labels), Path(out)
    labels = given if keep_classes else given.renamed({"*": PRODUCT})
    problems = list(labels.problems)
    frames, fingerprint = usable_frames(labels, problems)
    warnings: list[str] = []
    subsets = choose_subsets(labels, frames, warnings, val_share, seed)
    if not {"train", "val"} <= subsets.keys():
        raise FileError(labels.root, "has too few frames with boxes outside its validation and test folders")
    sides = FrameSplit(subsets["train"], subsets["val"], None)
    for warning in warnings:
        say(f"Warning: {warning}")
    if unchecked := sum(frame.model_labelled for frame in frames.values()):
        say(f"Warning: {count(unchecked, 'frame')} still have a model's boxes, which nobody has saved from labelImg")
    settings: dict[str, Any] = {"model": stock or file_hash(model), "scratch": scratch, "classes": list(labels.classes)}
    settings |= {"epochs": epochs, "minutes": minutes, "size_px": size_px, "val_share": val_share, "seed": seed}
    settings |= {"labels": fingerprint}

    with OutputFolder(root, "detector train", labels.root, keep_outdated=True) as output:
        work = (root / WORK).absolute()
        _require_same(root, settings, started=(work / "last.pt").exists() or (root / METRICS).exists())
        if not all((root / name).exists() for name in (METRICS, *MODEL_FILES)):
            if (root / METRICS).exists():
                raise FileError(root, "held a finished training whose model was moved; choose another output folder")
            output.write(RUN_FILE, DETECTOR_RUN.encode({"settings": settings, "train": sides.train, "val": sides.val}))
            work.mkdir(exist_ok=True)
            start = Path(model) if not stock else None if scratch else fetch_pretrained(stock, work)
            say(f"Training on {len(sides.train):,} frames, validating on {len(sides.val):,}; see {root / 'train.log'}")
            rate = SCRATCH_RATE if scratch else PRETRAINED_RATE
            schedule = Schedule(start or str(stock), epochs, minutes, size_px, batch, seed, rate)
            made, unread = fit_detector(labels, sides, schedule, work, root / "train.log", progress)
            problems += unread
            for name, data in made.items():
                output.write(name, data)
            held_out = replace(labels, images=tuple(frames[file] for file in sides.val), problems=())
            scores = asdict(evaluate_detector(root / "detector.onnx", held_out))
            output.write(
                METRICS, DETECTOR_RUN.encode({key: value for key, value in scores.items() if key != "problems"})
            )
        shutil.rmtree(work, ignore_errors=True)
    arguments = {"model": stock or Path(model), "keep_classes": keep_classes, "batch": batch}
    arguments |= {key: settings[key] for key in ("scratch", "epochs", "minutes", "size_px", "val_share", "seed")}
    record_labels_job(given, root, STAGE, arguments)
    metrics = DETECTOR_RUN.read(root / METRICS)
    files = root, root / "detector.pt", root / "detector.onnx"
    return TrainResult(
        *files, len(sides.train), len(sides.val), metrics["map50"], metrics["map50_95"], problems=tuple(problems)
    )


def stock_model(model: StrPath) -> str | None:
    return name if _MODEL.fullmatch(name := str(model).lower().removesuffix("u")) else None


def check_settings(model: StrPath, scratch: bool, size_px: int, val_share: float, least: float) -> str | None:
    """The name of a stock model, or None for a file."""
    require_ultralytics()
    if size_px < 64 or size_px % 32:
        raise RetailkitError(f"the size must be a multiple of 32 from 64, not {size_px}")
    if not 0 < val_share <= 0.5 or least <= 0:
        raise RetailkitError("`val_share` must be above 0 and at most 0.5; epochs, minutes and batch above 0")
    if name := stock_model(model):
        return name
    if not Path(model).is_file():
        raise FileError(model, "no such model; give yolov5n, yolov5s, yolov5m, yolov5l, yolov5x or a .pt file")
    if scratch:
        raise RetailkitError(f"`scratch` would throw away the weights in {model}; leave it out or name a stock model")
    require_modern(Path(model))
    return None


def _require_same(root: Path, settings: Mapping[str, Any], started: bool) -> None:
    before = DETECTOR_RUN.read(root / RUN_FILE)["settings"] if started else settings
    if changed := changed_settings(before, settings):
        cause = f"holds a training with other {', '.join(changed)} (see {RUN_FILE})"
        raise FileError(root, f"{cause}; repeat those to resume it, or choose another output folder")


STAGE = Stage("detector train", reading_again(train_detector), "run", LABEL_FILES)
