"""Fits a YOLOv5 to labelled frames, through ultralytics, in a work folder from which it resumes."""

import json
import os
import shutil
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash, file_hash
from retailkit._core.parallel import parallel_map
from retailkit._core.types import Progress
from retailkit._core.writing import write_atomic
from retailkit.detect.isolation import UltralyticsProcess
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import decode_image, encode_image, shrink
from retailkit.labels.boxes import LabelledImage, LabelSet
from retailkit.labels.formats import yolo
from retailkit.measure.takes import FrameSplit

MODEL_FILES = "detector.pt", "detector.onnx"
SCRATCH_RATE, PRETRAINED_RATE = 0.002, 0.0005
_CACHED_PIXELS = 10**9


@dataclass(frozen=True)
class Schedule:
    """`start` is a file of weights, or a stock model's name for random ones. `minutes` overrides `epochs`. Without
    `keep_best`, the last epoch is kept, and the validation frames play no part. `loader_workers` is left to
    ultralytics by default, which uses some with a GPU only."""

    start: Path | str
    epochs: int
    minutes: float | None
    size_px: int
    batch: int
    seed: int
    rate: float
    keep_best: bool = True
    loader_workers: int | None = None


def fit_detector(
    labels: LabelSet, sides: FrameSplit, schedule: Schedule, work: Path, log: Path, progress: Progress | None
) -> tuple[dict[str, bytes], list[Problem]]:
    """The contents of `detector.pt` and `detector.onnx` by name, and the frames that could not be read."""
    work.mkdir(parents=True, exist_ok=True)
    for left in work.glob("retailkit-*"):
        shutil.rmtree(left, ignore_errors=True)
    problems = _copy_frames(labels, sides, work / "data", schedule.size_px)
    options = _options(schedule, len(sides.train) + len(sides.val)) | {"data": str(work / "data" / "data.yaml")}
    process, start = UltralyticsProcess(work, log), schedule.start
    try:
        process.send("train", process.lend(start) if isinstance(start, Path) else f"{start}.yaml", str(work), options)
        while done := process.receive():
            if progress:
                progress(*done)
        process.send("export", str(work / ("best.pt" if schedule.keep_best else "last.pt")), schedule.size_px)
        made = (read_bytes(process.scratch / file) for file in process.receive())
        return dict(zip(MODEL_FILES, made, strict=True)), problems
    finally:
        process.close()


def _options(schedule: Schedule, frames: int) -> dict[str, Any]:
    options: dict[str, Any] = {"epochs": schedule.epochs, "imgsz": schedule.size_px, "seed": schedule.seed}
    # ultralytics gathers 64 images for each step. A small set then gets too few steps to learn from.
    options |= {"batch": schedule.batch, "nbs": max(schedule.batch, min(64, frames // 50)), "patience": 0}
    options |= {"optimizer": "AdamW", "lr0": schedule.rate, "warmup_bias_lr": 0.0, "momentum": 0.9}
    options |= {"cache": "ram" if frames * schedule.size_px**2 < _CACHED_PIXELS else False, "val": schedule.keep_best}
    if schedule.loader_workers is not None:
        options["workers"] = schedule.loader_workers
    return options | ({"time": schedule.minutes / 60} if schedule.minutes else {})


def usable_frames(labels: LabelSet, problems: list[Problem]) -> tuple[dict[str, LabelledImage], str]:
    """Each frame whose labels are whole, once; and a digest of them all."""
    frames: dict[str | None, LabelledImage] = {}
    for image in labels.images:
        if image.found and image.label_file and not image.sound:
            problems.append(Problem(image.file, "is left out of training until its labels are corrected"))
        elif image.found and image.sound:
            twin = frames.setdefault(file_hash(labels.root / image.file), image)
            if twin is not image:
                problems.append(Problem(image.file, f"is a duplicate of {twin.file}, and is left out of training"))
    if (count := sum(bool(image.boxes) for image in frames.values())) < 2:
        first = "".join(f" ({problem})" for problem in problems[:1])
        raise FileError(labels.root, f"has {count} usable frames with boxes{first}; training needs at least 2")
    listed = [(digest, image.file, [(b.label, b.corners) for b in image.boxes]) for digest, image in frames.items()]
    return {image.file: image for image in frames.values()}, content_hash(json.dumps(listed).encode())


def _copy_frames(labels: LabelSet, sides: FrameSplit, folder: Path, size_px: int) -> list[Problem]:
    """ultralytics rewrites some JPEGs and leaves caches, so it gets upright copies under plain names."""
    shutil.rmtree(folder, ignore_errors=True)
    frames, tasks = {image.file: image for image in labels.images}, []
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


MIRROR_VARIABLE = "RETAILKIT_YOLO_WEIGHTS"
_RELEASE = "https://github.com/ultralytics/assets/releases/download/v8.3.0"


def fetch_pretrained(model: str, folder: Path) -> Path:
    """The anchor-free weights of a model such as "yolov5m", trained on COCO, downloaded once into `folder`."""
    path = folder / f"{model}u.pt"
    if not path.exists():
        address = f"{os.environ.get(MIRROR_VARIABLE, _RELEASE).rstrip('/')}/{path.name}"
        try:
            with urllib.request.urlopen(address, timeout=20) as response:
                data = response.read()
            if not data.startswith(b"PK"):
                raise ValueError("the answer is not a checkpoint")
        except (OSError, HTTPException, ValueError) as error:
            raise RetailkitError(
                f"the pretrained {path.name} could not be downloaded ({error}); fetch it elsewhere and give it as "
                "`model`, or use `scratch` to start from random weights"
            ) from error
        write_atomic(path, data)
    return path
