"""The student's part. It first learns without some takes, on which it is then scored, and goes on with them all."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from retailkit._core.types import Progress, StrPath
from retailkit._core.writing import write_atomic
from retailkit.data.dataset import Dataset
from retailkit.data.output import OutputFolder
from retailkit.detect.detector import open_detector
from retailkit.detect.evaluate import agreement, evaluate_detector
from retailkit.detect.fitting import PRETRAINED_RATE, SCRATCH_RATE, Schedule, fit_detector
from retailkit.detect.isolation import has_gpu
from retailkit.detect.pretrained import fetch_pretrained
from retailkit.detect.teaching.scenes import write_scenes
from retailkit.detect.train import DETECTOR_RUN, METRICS, RUN_FILE, stock_model
from retailkit.errors import Problem, RetailkitError, count
from retailkit.imaging.sheets import evenly_spaced
from retailkit.labels.boxes import LabelSet
from retailkit.measure.validation import FrameSplit, choose_validation

HELD_OUT = 0.15
_TRIAL_TIME, _SCENES_PER_FRAME = 0.4, 0.5
_BATCH = 8
_STUDENTS = {False: ("yolov5n", 320, 16.0), True: ("yolov5s", 640, 10.0)}
"""The model, size and minutes, by whether there is a GPU."""


def choose_schedule(
    model: StrPath | None,
    scratch: bool,
    minutes: float | None,
    size_px: int | None,
    seed: int,
    work: Path,
    say: Callable[[str], None],
) -> Schedule:
    """What was not given suits the hardware."""
    usual_model, usual_px, usual_minutes = _STUDENTS[not (model and size_px and minutes) and has_gpu()]
    work.mkdir(parents=True, exist_ok=True)
    stock = stock_model(model or usual_model)
    start: Path | str = stock or Path(model or "")
    if stock and not scratch:
        try:
            start = fetch_pretrained(stock, work)
        except RetailkitError:
            say(f"The pretrained {stock} could not be downloaded, so the student starts from random weights")
    rate = PRETRAINED_RATE if isinstance(start, Path) else SCRATCH_RATE
    return Schedule(start, 100, minutes or usual_minutes, size_px or usual_px, _BATCH, seed, rate, keep_best=False)


def train_student(
    output: OutputFolder,
    labels: LabelSet,
    packshots: Dataset | None,
    schedule: Schedule,
    settings: Mapping[str, Any],
    work: Path,
    progress: Progress | None,
    say: Callable[[str], None],
) -> list[Problem]:
    """Write the model and its records. `labels` has a folder for each take."""
    sides, problems, minutes = _hold_out_takes(labels, schedule.seed, say), list[Problem](), schedule.minutes or 0
    frames = {image.file: image for image in labels.images}
    held_out = replace(labels, images=tuple(frames[file] for file in sides.val))
    output.write(RUN_FILE, DETECTOR_RUN.encode({"settings": settings, "train": sides.train, "val": sides.val}))
    empty = [labels.root / file for file in sides.train if not frames[file].boxes]
    number = max(int(_SCENES_PER_FRAME * len(labels.images)), min(len(packshots or ()), len(labels.images)))
    scenes = tuple(
        write_scenes(packshots, empty, number, work / "scenes", schedule.seed, problems) if packshots else ()
    )
    if scenes and not empty:
        say("The footage has no empty frame, so the scenes have generated backgrounds")
    name = schedule.start.stem if isinstance(schedule.start, Path) else schedule.start
    say(
        f"Training {name} at {schedule.size_px} px for {minutes:g} minutes, on {count(len(labels.images), 'frame')} "
        f"and {count(len(scenes), 'scene')}; see {output.root / 'train.log'}"
    )

    def fit(part: str, files: list[str], own: Schedule) -> dict[str, bytes]:
        # ultralytics insists on validation frames, although the last epoch is kept.
        split = FrameSplit([*files, *(scene.file for scene in scenes)], evenly_spaced(files, 8), None)
        with_scenes = replace(labels, images=(*labels.images, *scenes))
        made, unread = fit_detector(with_scenes, split, own, work / part, output.root / "train.log", progress)
        problems.extend(problem for problem in unread if problem not in problems)
        return made

    if not (trial := work / "detector.onnx").exists():
        for file, data in fit("trial", sides.train, replace(schedule, minutes=_TRIAL_TIME * minutes)).items():
            write_atomic(work / file, data)
    scores = asdict(evaluate_detector(trial, held_out)) | {
        "agreement": asdict(agreement(open_detector(trial), held_out))
    }
    rest = replace(schedule, start=work / "detector.pt", minutes=(1 - _TRIAL_TIME) * minutes)
    for file, data in fit("all", list(frames), rest).items():
        output.write(file, data)
    scores |= {"scenes": len(scenes), "held_out": sorted({file.partition("/")[0] for file in sides.val})}
    output.write(METRICS, DETECTOR_RUN.encode({key: value for key, value in scores.items() if key != "problems"}))
    return problems


def _hold_out_takes(labels: LabelSet, seed: int, say: Callable[[str], None]) -> FrameSplit:
    takes = defaultdict[str, list[str]](list)
    for image in labels.images:
        takes[image.file.partition("/")[0]].append(image.file)
    has_boxes = {image.file: bool(image.boxes) for image in labels.images}
    if (sides := choose_validation(list(takes.values()), has_boxes, HELD_OUT, seed)).warning:
        say(f"Warning: {sides.warning}")
    return sides
