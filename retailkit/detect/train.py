"""Trains a YOLOv5 detector on copies of labelled frames."""

import json
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from retailkit.data.layouts import manifest_fields
from retailkit.data.output import OutputFolder
from retailkit.detect.evaluate import evaluate_detector
from retailkit.detect.isolation import UltralyticsProcess, require_modern, require_ultralytics
from retailkit.detect.pretrained import fetch_pretrained
from retailkit.detect.validation import FrameSplit, choose_validation
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.files import StrPath, read_bytes
from retailkit.imaging.images import decode_image, encode_image, shrink
from retailkit.labels.boxes import PRODUCT, LabelledImage, LabelSet
from retailkit.labels.formats import yolo
from retailkit.labels.reading import as_labels, record_labels_job
from retailkit.measure.takes import group_by_take
from retailkit.parallel.map import Progress, parallel_map
from retailkit.store.hashing import content_hash, file_hash
from retailkit.store.provenance import changed_settings
from retailkit.store.records import RecordFormat

DETECTOR_RUN = RecordFormat("detector-run", "choose another output folder")
_RUN, _METRICS, _WORK = "run.json", "metrics.json", ".retailkit-training"
_MODEL = re.compile(r"yolov5[nsmlx]")
_CACHED_PIXELS = 10**9


@dataclass(frozen=True)
class TrainResult:
    """`map50` and `map50_95` are the ONNX file's, on the validation frames."""

    folder: Path
    weights: Path
    onnx: Path
    train_images: int
    val_images: int
    map50: float
    map50_95: float
    problems: tuple[Problem, ...]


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
    stock = _check_settings(model, scratch, size_px, val_share, min(epochs, batch, 1 if minutes is None else minutes))
    given, root = as_labels(labels), Path(out)
    labels = given if keep_classes else given.renamed({"*": PRODUCT})
    problems = list(labels.problems)
    frames, fingerprint = _usable_frames(labels, problems)
    takes = group_by_take(list(frames), manifest_fields(labels.root))
    sides = choose_validation(takes, {file: bool(frame.boxes) for file, frame in frames.items()}, val_share, seed)
    if sides.warning:
        say(f"Warning: {sides.warning}")
    settings: dict[str, Any] = {"model": stock or file_hash(model), "scratch": scratch, "classes": list(labels.classes)}
    settings |= {"epochs": epochs, "minutes": minutes, "size_px": size_px, "val_share": val_share, "seed": seed}
    settings |= {"labels": fingerprint}

    with OutputFolder(root, "detector train", labels.root, keep_outdated=True) as output:
        work = (root / _WORK).absolute()
        _require_same(root, settings, started=(work / "last.pt").exists() or (root / _METRICS).exists())
        if not all((root / name).exists() for name in (_METRICS, "detector.pt", "detector.onnx")):
            if (root / _METRICS).exists():
                raise FileError(root, "held a finished training whose model was moved; choose another output folder")
            output.write(_RUN, DETECTOR_RUN.encode({"settings": settings, "train": sides.train, "val": sides.val}))
            work.mkdir(exist_ok=True)
            start = Path(model) if not stock else None if scratch else fetch_pretrained(stock, work)
            say(f"Training on {len(sides.train):,} frames, validating on {len(sides.val):,}; see {root / 'train.log'}")
            problems += _copy_frames(labels, frames, sides, work / "data", size_px)
            options = _options(settings, batch, len(frames)) | {"data": str(work / "data" / "data.yaml")}
            _train(output, work, start or f"{stock}.yaml", options, progress)
            held_out = replace(labels, images=tuple(frames[file] for file in sides.val), problems=())
            scores = asdict(evaluate_detector(root / "detector.onnx", held_out))
            output.write(
                _METRICS, DETECTOR_RUN.encode({key: value for key, value in scores.items() if key != "problems"})
            )
        shutil.rmtree(work, ignore_errors=True)
    arguments = {"model": stock or Path(model), "keep_classes": keep_classes, "batch": batch}
    arguments |= {key: settings[key] for key in ("scratch", "epochs", "minutes", "size_px", "val_share", "seed")}
    record_labels_job(given, root, "detector train", arguments)
    metrics = DETECTOR_RUN.read(root / _METRICS)
    files = root, root / "detector.pt", root / "detector.onnx"
    return TrainResult(*files, len(sides.train), len(sides.val), metrics["map50"], metrics["map50_95"], tuple(problems))


def _check_settings(model: StrPath, scratch: bool, size_px: int, val_share: float, least: float) -> str | None:
    """The name of a stock model, or None for a file."""
    require_ultralytics()
    if size_px < 64 or size_px % 32:
        raise RetailkitError(f"the size must be a multiple of 32 from 64, not {size_px}")
    if not 0 < val_share <= 0.5 or least <= 0:
        raise RetailkitError("`val_share` must be above 0 and at most 0.5; epochs, minutes and batch above 0")
    if _MODEL.fullmatch(name := str(model).lower().removesuffix("u")):
        return name
    if not Path(model).is_file():
        raise FileError(model, "no such model; give yolov5n, yolov5s, yolov5m, yolov5l, yolov5x or a .pt file")
    if scratch:
        raise RetailkitError(f"`scratch` would throw away the weights in {model}; leave it out or name a stock model")
    require_modern(Path(model))
    return None


def _usable_frames(labels: LabelSet, problems: list[Problem]) -> tuple[dict[str, LabelledImage], str]:
    """Each frame whose labels are whole, once; and a digest of them all."""
    frames: dict[str | None, LabelledImage] = {}
    for image in labels.images:
        if image.found and image.label_file and not image.sound:
            problems.append(Problem(image.file, "is left out of training until its labels are mended"))
        elif image.found and image.sound:
            twin = frames.setdefault(file_hash(labels.root / image.file), image)
            if twin is not image:
                problems.append(Problem(image.file, f"is a duplicate of {twin.file}, and is left out of training"))
    if (count := sum(bool(image.boxes) for image in frames.values())) < 2:
        first = "".join(f" ({problem})" for problem in problems[:1])
        raise FileError(labels.root, f"has {count} usable frames with boxes{first}; training needs at least 2")
    listed = [(digest, image.file, [(b.label, b.corners) for b in image.boxes]) for digest, image in frames.items()]
    return {image.file: image for image in frames.values()}, content_hash(json.dumps(listed).encode())


def _require_same(root: Path, settings: Mapping[str, Any], started: bool) -> None:
    before = DETECTOR_RUN.read(root / _RUN)["settings"] if started else settings
    if changed := changed_settings(before, settings):
        cause = f"holds a training with other {', '.join(changed)} (see {_RUN})"
        raise FileError(root, f"{cause}; repeat those to resume it, or choose another output folder")


def _copy_frames(
    labels: LabelSet, frames: Mapping[str, LabelledImage], sides: FrameSplit, folder: Path, size_px: int
) -> list[Problem]:
    """ultralytics rewrites some JPEGs and leaves caches, so it gets upright copies under plain names."""
    shutil.rmtree(folder, ignore_errors=True)
    tasks = []
    for side, files in ("train", sides.train), ("val", sides.val):
        for kind in "images", "labels":
            (folder / kind / side).mkdir(parents=True)
        tasks += [(frames[file], f"{side}/{number:07}") for number, file in enumerate(files)]
    ids = {name: index for index, name in enumerate(labels.classes)}
    described = {"path": str(folder), "train": "images/train", "val": "images/val", "names": labels.classes}
    (folder / "data.yaml").write_text(json.dumps(described, ensure_ascii=False), "utf-8")
    return list(filter(None, parallel_map(partial(_copy_frame, labels.root.absolute(), folder, ids, size_px), tasks)))


def _copy_frame(
    source: Path, folder: Path, ids: Mapping[str, int], size_px: int, task: tuple[LabelledImage, str]
) -> Problem | None:
    image, name = task
    try:
        pixels = decode_image(read_bytes(source / image.file), image.file)
    except FileError as error:
        return error.problem(image.file)
    (folder / "images" / f"{name}.jpg").write_bytes(encode_image(shrink(pixels, 2 * size_px)))
    (folder / "labels" / f"{name}.txt").write_bytes(yolo.write([image], ids))
    return None


def _options(settings: Mapping[str, Any], batch: int, frames: int) -> dict[str, Any]:
    options = {"epochs": settings["epochs"], "imgsz": settings["size_px"], "seed": settings["seed"], "batch": batch}
    # ultralytics gathers 64 images for each step. A small set then gets too few steps to learn from.
    options |= {"nbs": max(batch, min(64, frames // 50)), "patience": 0}
    options |= {
        "optimizer": "AdamW",
        "lr0": 0.002 if settings["scratch"] else 0.0005,
        "warmup_bias_lr": 0.0,
        "momentum": 0.9,
    }
    options |= {"cache": "ram" if frames * settings["size_px"] ** 2 < _CACHED_PIXELS else False}
    return options | ({"time": settings["minutes"] / 60} if settings["minutes"] else {})


def _train(
    output: OutputFolder, work: Path, start: Path | str, options: dict[str, Any], progress: Progress | None
) -> None:
    for left in work.glob("retailkit-*"):
        shutil.rmtree(left, ignore_errors=True)
    process = UltralyticsProcess(work, output.root / "train.log")
    try:
        process.send("train", process.lend(start) if isinstance(start, Path) else start, str(work), options)
        while done := process.receive():
            if progress:
                progress(*done)
        process.send("export", str(work / "best.pt"), options["imgsz"])
        for name, made in zip(("detector.pt", "detector.onnx"), process.receive(), strict=True):
            output.write(name, read_bytes(process.scratch / made))
    finally:
        process.close()
