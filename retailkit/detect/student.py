"""The student: a small YOLOv5 that learns from a teacher's frames and from scenes of the catalogue, in two rounds."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.fingerprint import digest
from retailkit._core.hashing import file_hash
from retailkit._core.messages import logger
from retailkit._core.types import StrPath
from retailkit.data.dataset import Dataset
from retailkit.detect.detector import Detector, open_detector
from retailkit.detect.evaluate import agreement, score_boxes
from retailkit.detect.fusion import areas, as_boxes, as_rows, fuse, suppress
from retailkit.detect.scene_examples import COUNTER_EVERY, write_scenes
from retailkit.detect.teacher import CROWD
from retailkit.detect.train import METRICS, ONNX, RUN_FILES, WEIGHTS, Frames, Schedule, TrainingRun, usable_frames
from retailkit.errors import RetailkitError, count
from retailkit.imaging.images import read_image
from retailkit.imaging.sheets import evenly_spaced
from retailkit.labels.boxes import PRODUCT, LabelledImage, LabelSet
from retailkit.measure.takes import choose_validation

_HELD_OUT = 0.15  # of the frames with boxes, in whole takes
_TRIAL_SHARE = 0.4  # of the training, in which the student does not see those
_SCENES_PER_FRAME = 0.5  # of hand-held footage, so that most examples are real
_HELD_RECIPE = {"extends": "detection", "scene": {"products": [1, 2], "grip": 1.0, "span": [0.15, 0.6]}}
_SHELF_SCENES = 400  # the teacher's few frames of shelves have its mistakes, and scenes have none
_FRAMES_PER_SCENE = 0.4  # among the examples of shelves
_MIN_VISIBLE = 0.4  # of a pack in a scene, for it to get a box; people leave slivers out
_SHELF_MINUTES = 9  # with fewer, a student gets fewer scenes
# On a CPU, shelves get a number of images and no time limit. A student that a slow machine cuts short still finds the
# packs, but is too unsure of many for them to be named.
_SHELF_IMAGES = 9000
_PACK_PX = 32  # the least size of a usual pack in the student's input
_LEAST_CONFIDENCE = 0.05  # of the student's boxes that are fused with the teacher's
_AGREED = 0.4  # the mean of both confidences, from which the second round learns a box


@dataclass(frozen=True)
class Student:
    """How to train. What is None suits the hardware and the frames."""

    model: StrPath | None = None
    scratch: bool = False
    minutes: float | None = None
    size_px: int | None = None
    seed: int = 0


def train_student(
    run: TrainingRun, labels: LabelSet, takes: Sequence[Sequence[str]], packshots: Dataset | None, student: Student
) -> None:
    """Train or resume, unless the run has learnt just this. `takes` are groups of files that are held out together."""
    labels, fingerprint = usable_frames(labels.renamed({"*": PRODUCT}))
    model = student.model and (file_hash(student.model) or str(student.model))
    settings = asdict(student) | {"model": model, "labels": fingerprint}
    settings["catalogue"] = packshots and digest(sample.hash for sample in packshots)
    if run.is_finished and run.changed(settings):
        _set_model_aside(run)
    if not run.is_finished:
        _train(run, labels, takes, packshots, _schedule(run, student, labels.images), settings)


def _set_model_aside(run: TrainingRun) -> None:
    """The model also stays in place until the new one is ready."""
    aside = f"earlier/{file_hash(run.root / ONNX)}"
    logger.info(f"The labels or settings have changed. The earlier model is kept in {run.root / aside}")
    for name in RUN_FILES:
        run.write(f"{aside}/{name}", read_bytes(run.root / name))
    (run.root / METRICS).unlink()


def _schedule(run: TrainingRun, student: Student, frames: Frames) -> Schedule:
    has_gpu = run.ultralytics.call("has_gpu")
    model = student.model or ("yolov5s" if has_gpu else "yolov5n")
    minutes = student.minutes or (10 if has_gpu else None if _are_shelves(frames) else 16)
    size_px = student.size_px or _size_for_packs(frames, 640 if has_gpu else 320)
    try:
        start = run.first_weights(model, student.scratch)
    except RetailkitError:
        start = run.first_weights(model, scratch=True)
        logger.warning(f"The pretrained {start} could not be downloaded, so the student starts from random weights")
    return Schedule(start, isinstance(start, str), 100, minutes, size_px, batch=8, seed=student.seed, keep_best=False)


def _size_for_packs(frames: Frames, usual_px: int) -> int:
    """Up to twice the usual size, where the packs of crowded frames would be too small in that."""
    crowded = [frame for frame in frames if _is_crowded(frame)]
    if not crowded:
        return usual_px
    fractions = [np.sqrt(np.median(areas(as_rows(frame.boxes)))) / max(frame.size_wh or (1,)) for frame in crowded]
    return int(np.clip(32 * round(_PACK_PX / np.median(fractions) / 32), usual_px, 2 * usual_px))


def _is_crowded(frame: LabelledImage) -> bool:
    return len(frame.boxes) >= CROWD


def _are_shelves(frames: Frames) -> bool:
    return 2 * sum(map(_is_crowded, frames)) > len(frames)


def _train(
    run: TrainingRun,
    labels: LabelSet,
    takes: Sequence[Sequence[str]],
    packshots: Dataset | None,
    schedule: Schedule,
    settings: dict[str, Any],
) -> None:
    """A trial without some takes is scored on those. It then corrects the teacher, and goes on with all."""
    train, val = _hold_out_takes(labels.images, takes, schedule.seed)
    run.begin(settings, train, val)
    work = run.work / digest([settings])
    scenes = _scenes(run, labels, train, packshots, work / "scenes", schedule) if packshots else []
    if not schedule.minutes:
        schedule = replace(schedule, epochs=math.ceil(_SHELF_IMAGES / len(_examples(labels.images, scenes))))
    length = f"{schedule.minutes:g} minutes" if schedule.minutes else count(schedule.epochs, "epoch")
    examples = f"{count(len(labels.images), 'frame')} and {count(len(scenes), 'scene')}"
    name = Path(schedule.start).stem
    logger.info(f"Training {name} at {schedule.size_px} px for {length}, on {examples}; see {run.log}")

    # ultralytics insists on validation frames, although the last epoch is kept.
    trial, final = work / "trial", work / "all"
    run.fit(labels, _examples(train, scenes), evenly_spaced(train, 8), _part(schedule, _TRIAL_SHARE), trial)
    held_out = replace(labels, images=tuple(val))
    metrics = asdict(score_boxes(trial / ONNX, held_out))
    agreed = agreement(open_detector(trial / ONNX), held_out)
    metrics["agreement"] = asdict(agreed)
    student = open_detector(trial / ONNX, confidence=_LEAST_CONFIDENCE)
    frames = [_relabelled(frame, labels.root, student) if agreed.is_good else frame for frame in labels.images]
    second = replace(_part(schedule, 1 - _TRIAL_SHARE), start=trial / WEIGHTS)
    run.fit(labels, _examples(frames, scenes), evenly_spaced(frames, 8), second, final)
    run.finish(final, metrics | {"scenes": len(scenes), "held_out": sorted(set(map(_folder_of, val)))})


def _part(schedule: Schedule, share: float) -> Schedule:
    if schedule.minutes:
        return replace(schedule, minutes=share * schedule.minutes)
    return replace(schedule, epochs=max(1, round(share * schedule.epochs)))


def _hold_out_takes(frames: Frames, takes: Sequence[Sequence[str]], seed: int) -> tuple[Frames, Frames]:
    by_file = {frame.file: frame for frame in frames}
    usable = filter(None, ([file for file in take if file in by_file] for take in takes))
    split = choose_validation(list(usable), {frame.file: bool(frame.boxes) for frame in frames}, _HELD_OUT, seed)
    if split.warning and not _are_shelves(frames):  # a walk is one take, and its boxes are the teacher's guesses
        logger.warning(f"Warning: {split.warning}")
    return [by_file[file] for file in split.train], [by_file[file] for file in split.val]


def _folder_of(frame: LabelledImage) -> str:
    return frame.file.partition("/")[0]


def _scenes(
    run: TrainingRun, labels: LabelSet, train: Frames, packshots: Dataset, folder: Path, schedule: Schedule
) -> list[LabelledImage]:
    """Of the kinds that the frames are: hand-held products on the footage's empty frames, and shelves and counters."""
    crowded = sum(map(_is_crowded, labels.images))
    others = len(labels.images) - crowded
    made = []
    if others > crowded:
        empty = [labels.root / frame.file for frame in train if not frame.boxes]
        if not empty:
            logger.info("The footage has no empty frame, so the scenes have generated backgrounds")
        number = max(int(_SCENES_PER_FRAME * others), min(len(packshots), others))
        made.append(write_scenes(packshots, [_HELD_RECIPE], number, folder / "held", schedule.seed, empty))
    if crowded:
        kinds = ["shelf"] * (COUNTER_EVERY - 1) + ["counter"]
        recipes = [
            {"extends": kind, kind: {"size_px": round(1.5 * schedule.size_px), "min_visible": _MIN_VISIBLE}}
            for kind in kinds
        ]
        share = min(1, 2 * crowded / len(labels.images)) * min(1, (schedule.minutes or math.inf) / _SHELF_MINUTES)
        number = math.ceil(_SHELF_SCENES * share)
        made.append(write_scenes(packshots, recipes, number, folder / "whole", schedule.seed))
    run.problems += dict.fromkeys(problem for scenes in made for problem in scenes.problems)
    renamed = [scenes.renamed({"*": PRODUCT}) for scenes in made]
    return [replace(image, file=str(scenes.root / image.file)) for scenes in renamed for image in scenes.images]


def _examples(frames: Frames, scenes: Frames) -> list[LabelledImage]:
    """Crowded frames are few, so they are repeated."""
    crowded = [frame for frame in frames if _is_crowded(frame)]
    repeats = round(_FRAMES_PER_SCENE * sum(map(_is_crowded, scenes)) / max(len(crowded), 1))
    return [*frames, *crowded * (repeats - 1), *scenes]


def _relabelled(frame: LabelledImage, root: Path, student: Detector) -> LabelledImage:
    """Self-training. From scenes, the student knows facings that the teacher misses or takes for one pack."""
    if not (frame.model_labelled and _is_crowded(frame)) or frame.reviewed:
        return frame
    own = suppress(as_rows(student.detect(read_image(root / frame.file))))
    return replace(frame, boxes=tuple(as_boxes(fuse([as_rows(frame.boxes), own]), _AGREED)))
