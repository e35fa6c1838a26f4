"""`teach_detector`: the open-vocabulary detector labels footage, and a small YOLOv5 learns from that."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.fingerprint import digest
from retailkit._core.hashing import file_hash
from retailkit._core.paths import sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit._core.writing import write_atomic
from retailkit.data.dataset import Dataset, as_catalogue, open_input
from retailkit.data.output import OutputFolder
from retailkit.data.results import Result
from retailkit.detect.detector import Detector, as_detector, open_detector
from retailkit.detect.evaluate import Agreement, agreement, evaluate_detector
from retailkit.detect.finder import face_detector
from retailkit.detect.isolation import has_gpu
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.teacher import Teacher, footage_sources
from retailkit.detect.train import DETECTOR_RUN, METRICS, RUN_FILE, WORK, check_settings, stock_model
from retailkit.detect.training_run import (
    MODEL_FILES,
    PRETRAINED_RATE,
    SCRATCH_RATE,
    Schedule,
    fetch_pretrained,
    fit_detector,
    usable_frames,
)
from retailkit.errors import FileError, Problem, RetailkitError, count
from retailkit.imaging.images import decode_packshot, encode_image
from retailkit.imaging.sheets import evenly_spaced, save_sheet_beside
from retailkit.labels.boxes import PRODUCT, SHEET_IMAGES, Box, LabelledImage, LabelSet, boxes_sheet
from retailkit.labels.reading import read_labels
from retailkit.measure.takes import FrameSplit, choose_validation
from retailkit.project.inputs import file_input
from retailkit.project.stages import Stage
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.scenes.packs import Packshots
from retailkit.synth.transform import make

_RECIPE = {"extends": "detection", "scene": {"products": [1, 2], "grip": 1.0, "span": [0.15, 0.6]}}
_MIN_VISIBLE = 0.1


def write_scenes(
    catalogue: Dataset, empty_frames: Sequence[Path], number: int, folder: Path, seed: int, problems: list[Problem]
) -> Iterator[LabelledImage]:
    """Each image's `file` is its absolute path in `folder`. With no empty frames, backgrounds are generated."""
    shutil.rmtree(folder, ignore_errors=True)
    (backgrounds := folder / "backgrounds").mkdir(parents=True)
    for at, frame in enumerate(empty_frames):
        shutil.copyfile(frame, backgrounds / f"{at}{frame.suffix}")
    synthesiser = Synthesiser(_RECIPE, None, backgrounds if empty_frames else None, catalogue=Packshots(catalogue))
    rng = np.random.default_rng(seed)
    for at, index in enumerate(np.resize(rng.permutation(len(catalogue)), number).tolist()):
        path = catalogue.path(sample := catalogue.samples[index])
        try:
            picture = Picture(decode_packshot(read_bytes(path), path), synthesiser.assets, sample.hash)
        except FileError as error:
            problems += {error.problem(str(path))} - {*problems}
            continue
        make(synthesiser, picture, rng)
        (file := folder / f"{at}.jpg").write_bytes(encode_image(picture.image))
        boxes = tuple(
            Box(PRODUCT, tuple(each.box.tolist())) for each in picture.products if each.visible >= _MIN_VISIBLE
        )
        yield LabelledImage(str(file), picture.size_wh, boxes, label_file=str(file))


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


STAGE = Stage("detector teach", None, "run")


@dataclass(frozen=True)
class TeachResult(Result):
    """`labels` holds the `frames`, of which `corrected` are no longer as the teacher labelled them; `doubtful` ones
    were left out. `agreement` is on the takes `held_out`, before the student learnt from those too."""

    folder: Path
    onnx: Path
    labels: Path
    sheet: Path | None
    frames: int
    corrected: int
    doubtful: int
    scenes: int
    held_out: tuple[str, ...]
    agreement: Agreement


def teach_detector(
    footage: Sequence[StrPath] | StrPath,
    out: StrPath,
    *,
    detector: Detector | StrPath = "open",
    prompts: Sequence[str] = (),
    catalogue: StrPath | None = None,
    model: StrPath | None = None,
    scratch: bool = False,
    minutes: float | None = None,
    size_px: int | None = None,
    obscure_faces: bool | StrPath = False,
    seed: int = 0,
    progress: Progress | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> TeachResult:
    """Label footage with the open-vocabulary detector, in `<out>-labels`, and train a YOLOv5 on that.

    The same call resumes. Once labels were corrected or footage was added, it trains again, and keeps the model that
    it replaces in `<out>/earlier`.

    Args:
        footage: Videos, recordings, folders of either, or folders of frames.
        out: The folder to write.
        detector: The teacher: the open-vocabulary detector, or what `open_detector` takes to open it.
        prompts: What it looks for. The default covers ordinary goods.
        catalogue: Packshots, of which scenes are added to the frames.
        model: The student, as for `train_detector`. This, `minutes` and `size_px` suit the hardware by default.
        scratch: Whether to start from random weights, as is also done where none can be downloaded.
        minutes: How long to train.
        size_px: The longer side to which frames are scaled; a multiple of 32.
        obscure_faces: As for `Rig`.
        seed: Decides everything that is random.
        progress: Receives the number of frames or epochs done, and their total.
        say: Receives messages on how the job is going.

    Returns:
        The model, and how well it agrees with the teacher.

    Raises:
        RetailkitError: A setting is wrong, no product is handled in the footage, or `out` holds something else.
    """
    check_settings(model or "yolov5n", scratch, size_px or 320, HELD_OUT, 1 if minutes is None else minutes)
    root, folder = Path(out), sibling_path(Path(out), "labels")
    sources = footage_sources([Path(footage)] if isinstance(footage, str | os.PathLike) else list(map(Path, footage)))
    packshots = as_catalogue(open_input(catalogue)) if catalogue else None
    with OutputFolder(root, STAGE.name, folder, keep_outdated=True) as output:
        if not isinstance(opened := as_detector(detector, None, prompts), OpenDetector):
            raise RetailkitError("the teacher must be an open-vocabulary detector; give `detector='open'`")
        teacher = Teacher(opened, face_detector(obscure_faces, opened), progress)
        with OutputFolder(folder, f"{STAGE.name} labels", root, keep_outdated=True) as frames:
            for source in sources:
                say(f"Labelling {source.shown}")
                teacher.label(source, frames)
        labels, fingerprint = _read_frames(folder, problems := teacher.problems)
        shown = boxes_sheet(folder, evenly_spaced(labels.images, SHEET_IMAGES), labels.classes)
        sheet = None if shown is None else save_sheet_beside(shown, folder)

        settings: dict[str, Any] = {
            "model": model and (file_hash(model) or str(model)),
            "scratch": scratch,
            "minutes": minutes,
        }
        settings |= {"size_px": size_px, "seed": seed, "labels": fingerprint}
        settings |= {"catalogue": packshots and digest(sample.hash for sample in packshots)}
        if not _is_taught(output, settings, say):
            work = (root / WORK / digest([settings])).absolute()
            schedule = choose_schedule(model, scratch, minutes, size_px, seed, work, say)
            problems += train_student(output, labels, packshots, schedule, settings, work, progress, say)
        shutil.rmtree(root / WORK, ignore_errors=True)
    STAGE.record_finished(root, None, [file_input(folder)])
    metrics = DETECTOR_RUN.read(root / METRICS, "scenes", "held_out", "agreement")
    counts = len(labels.images), sum(not image.model_labelled for image in labels.images), teacher.doubtful
    judged = tuple(metrics["held_out"]), Agreement(**metrics["agreement"])
    return TeachResult(
        root, root / "detector.onnx", folder, sheet, *counts, metrics["scenes"], *judged, problems=tuple(problems)
    )


def _read_frames(folder: Path, problems: list[Problem]) -> tuple[LabelSet, str]:
    """With any corrections. Deleting either a frame or its label file leaves it out."""
    labels = read_labels(folder, format="voc").renamed({"*": PRODUCT}) if any(folder.glob("*/*.xml")) else None
    if labels is None or not any(image.boxes for image in labels.images):
        raise FileError(folder, "has no box: no handled product was found; say what it is with `prompts`")
    problems += [problem for problem in labels.problems if "is an orphan" not in problem.cause]
    found: list[Problem] = []
    frames, fingerprint = usable_frames(labels, found)
    problems += [problem for problem in found if "is a duplicate" not in problem.cause]
    return replace(labels, images=tuple(frames.values()), problems=()), fingerprint


def _is_taught(output: OutputFolder, settings: dict[str, Any], say: Callable[[str], None]) -> bool:
    """Whether the folder holds the finished model for these settings. One for others is copied aside, and stays in
    place until the new one is ready."""
    root = output.root
    if not all((root / name).exists() for name in (RUN_FILE, METRICS, *MODEL_FILES)):
        return False
    if DETECTOR_RUN.read(root / RUN_FILE, "settings")["settings"] == settings:
        return True
    aside = f"earlier/{file_hash(root / 'detector.onnx')}"
    say(f"The labels or settings have changed. The earlier model is kept in {root / aside}")
    for name in RUN_FILE, METRICS, *MODEL_FILES:
        output.write(f"{aside}/{name}", read_bytes(root / name))
    (root / METRICS).unlink()
    return False
