"""`teach_detector`: the open-vocabulary detector labels footage, and a small YOLOv5 learns from that."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.fingerprint import digest
from retailkit._core.hashing import file_hash
from retailkit._core.messages import Listener, logger, messages_to
from retailkit._core.paths import sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.opening import as_catalogue, open_input
from retailkit.data.output import OutputFolder
from retailkit.data.results import DatasetResult
from retailkit.detect.detector import Detector, as_detector, open_detector
from retailkit.detect.evaluate import Agreement, agreement, evaluate_detector
from retailkit.detect.finder import face_detector
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.prelabel import Teacher, footage_sources
from retailkit.detect.train import (
    METRICS,
    ONNX,
    RUN_FILES,
    WEIGHTS,
    Frames,
    Schedule,
    TrainingRun,
    check_settings,
    usable_frames,
)
from retailkit.errors import FileError, Problem, RetailkitError, count
from retailkit.imaging.images import decode_packshot, encode_image
from retailkit.imaging.sheets import evenly_spaced, save_sheet_beside
from retailkit.labels.boxes import PRODUCT, SHEET_IMAGES, Box, LabelledImage, LabelSet, boxes_sheet
from retailkit.labels.convert import MIN_VISIBLE
from retailkit.labels.reading import read_labels
from retailkit.measure.takes import choose_validation
from retailkit.project.inputs import file_input
from retailkit.project.stages import Stage
from retailkit.synth import Synthesiser
from retailkit.synth.picture import Picture
from retailkit.synth.scenes.packs import Packshots
from retailkit.synth.transform import make

_HELD_OUT = 0.15  # of the frames with boxes, in whole takes
_TRIAL_SHARE = 0.4  # of the time, in which the student does not see those
_SCENES_PER_FRAME = 0.5  # so that most examples are real
_EXPECTED = ("is an orphan", "is a duplicate")  # the causes of problems with deleted frames, and with still ones
_SCENE_RECIPE = {"extends": "detection", "scene": {"products": [1, 2], "grip": 1.0, "span": [0.15, 0.6]}}


@dataclass(frozen=True)
class TeachResult(DatasetResult):
    """`folder` holds the model. `labels`, which is the `dataset`, holds the `frames`, of which `corrected` are no
    longer as the teacher labelled them; `doubtful` ones were left out. `agreement` is on the takes `held_out`, before
    the student learnt from those too."""

    onnx: Path
    labels: Path
    sheet: Path | None
    frames: int
    corrected: int
    doubtful: int
    scenes: int
    held_out: tuple[str, ...]
    agreement: Agreement

    @cached_property
    def dataset(self) -> Dataset:
        """The frames that the student learnt from."""
        return Dataset.open(self.labels)


@dataclass(frozen=True)
class _Student:
    """The arguments of `teach_detector` that say how to train."""

    model: StrPath | None
    scratch: bool
    minutes: float | None
    size_px: int | None
    seed: int


STAGE = Stage("detector teach", None, "run")


def teach_detector(
    footage: Sequence[DatasetLike] | DatasetLike,
    out: StrPath,
    *,
    detector: Detector | StrPath = "open",
    prompts: Sequence[str] = (),
    catalogue: DatasetLike | None = None,
    model: StrPath | None = None,
    scratch: bool = False,
    minutes: float | None = None,
    size_px: int | None = None,
    obscure_faces: bool | StrPath = False,
    seed: int = 0,
    progress: Progress | None = None,
    say: Listener | None = None,
) -> TeachResult:
    """Label footage with the open-vocabulary detector, in `<out>-labels`, and train a YOLOv5 on that.

    The same call resumes. Once labels were corrected or footage was added, it trains again, and keeps the model that
    it replaces in `<out>/earlier`.

    Args:
        footage: Videos, recordings, folders of either, or folders or datasets of frames.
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
        say: Receives the job's messages, as the logger does.

    Returns:
        The model, and how well it agrees with the teacher.

    Raises:
        RetailkitError: A setting is wrong, no product is handled in the footage, or `out` holds something else.
    """
    check_settings(model, scratch, size_px, minutes=minutes)
    root, folder = Path(out), sibling_path(Path(out), "labels")
    sources = footage_sources([footage] if isinstance(footage, str | os.PathLike | Dataset) else footage)
    packshots = None if catalogue is None else as_catalogue(open_input(catalogue))
    with messages_to(say), TrainingRun(root, STAGE.name, folder, progress) as run:
        opened = as_detector(detector, None, prompts)
        if not isinstance(opened, OpenDetector):
            raise RetailkitError("the teacher must be an open-vocabulary detector; give `detector='open'`")
        teacher = Teacher(opened, face_detector(obscure_faces, opened), progress)
        with OutputFolder(folder, f"{STAGE.name} labels", root, keep_outdated=True) as output:
            for source in sources:
                teacher.label(source, output)
        labels, fingerprint = _read_frames(folder)
        drawn = boxes_sheet(folder, evenly_spaced(labels.images, SHEET_IMAGES), labels.classes)
        sheet = None if drawn is None else save_sheet_beside(drawn, folder)

        student = _Student(model, scratch, minutes, size_px, seed)
        settings = asdict(student) | {"model": model and (file_hash(model) or str(model)), "labels": fingerprint}
        settings["catalogue"] = packshots and digest(sample.hash for sample in packshots)
        if run.is_finished and run.changed(settings):
            _set_model_aside(run)
        if not run.is_finished:
            _train_student(run, labels, packshots, _schedule(run, student), settings)
    STAGE.record_finished(root, None, [file_input(folder)])
    metrics = run.read(METRICS, "scenes", "held_out", "agreement")
    return TeachResult(
        root,
        root / ONNX,
        folder,
        sheet,
        frames=len(labels.images),
        corrected=sum(not image.model_labelled for image in labels.images),
        doubtful=teacher.doubtful,
        scenes=metrics["scenes"],
        held_out=tuple(metrics["held_out"]),
        agreement=Agreement(**metrics["agreement"]),
        problems=(*teacher.problems, *labels.problems, *run.problems),
    )


def _read_frames(folder: Path) -> tuple[LabelSet, str]:
    """With any corrections. Deleting either a frame or its label file leaves it out."""
    labels = read_labels(folder, format="voc").renamed({"*": PRODUCT}) if any(folder.glob("*/*.xml")) else None
    if labels is None or not any(image.boxes for image in labels.images):
        raise FileError(folder, "has no box: no handled product was found; say what it is with `prompts`")
    frames, fingerprint = usable_frames(labels)
    problems = (problem for problem in frames.problems if not problem.cause.startswith(_EXPECTED))
    return replace(frames, problems=tuple(problems)), fingerprint


def _set_model_aside(run: TrainingRun) -> None:
    """The model also stays in place until the new one is ready."""
    aside = f"earlier/{file_hash(run.root / ONNX)}"
    logger.info(f"The labels or settings have changed. The earlier model is kept in {run.root / aside}")
    for name in RUN_FILES:
        run.write(f"{aside}/{name}", read_bytes(run.root / name))
    (run.root / METRICS).unlink()


def _schedule(run: TrainingRun, student: _Student) -> Schedule:
    """What was not given suits the hardware."""
    has_gpu = run.ultralytics.call("has_gpu")
    model = student.model or ("yolov5s" if has_gpu else "yolov5n")
    minutes = student.minutes or (10 if has_gpu else 16)
    size_px = student.size_px or (640 if has_gpu else 320)
    try:
        start = run.first_weights(model, student.scratch)
    except RetailkitError:
        start = run.first_weights(model, scratch=True)
        logger.warning(f"The pretrained {start} could not be downloaded, so the student starts from random weights")
    return Schedule(start, isinstance(start, str), 100, minutes, size_px, batch=8, seed=student.seed, keep_best=False)


def _train_student(
    run: TrainingRun, labels: LabelSet, packshots: Dataset | None, schedule: Schedule, settings: dict[str, Any]
) -> None:
    """A trial without some takes is scored on those, and then goes on with all."""
    train, val = _hold_out_takes(labels.images, schedule.seed)
    run.begin(settings, train, val)
    work = run.work / digest([settings])
    scenes: list[LabelledImage] = []
    if packshots:
        empty = [labels.root / frame.file for frame in train if not frame.boxes]
        number = max(int(_SCENES_PER_FRAME * len(labels.images)), min(len(packshots), len(labels.images)))
        scenes += _write_scenes(packshots, empty, number, work / "scenes", schedule.seed, run.problems)
    minutes = schedule.minutes or 0
    examples = f"{count(len(labels.images), 'frame')} and {count(len(scenes), 'scene')}"
    name = Path(schedule.start).stem
    logger.info(f"Training {name} at {schedule.size_px} px for {minutes:g} minutes, on {examples}; see {run.log}")

    # ultralytics insists on validation frames, although the last epoch is kept.
    trial, final = work / "trial", work / "all"
    run.fit(
        labels, [*train, *scenes], evenly_spaced(train, 8), replace(schedule, minutes=_TRIAL_SHARE * minutes), trial
    )
    held_out = replace(labels, images=tuple(val))
    metrics = asdict(evaluate_detector(trial / ONNX, held_out))
    metrics["agreement"] = asdict(agreement(open_detector(trial / ONNX), held_out))
    rest = replace(schedule, start=trial / WEIGHTS, minutes=(1 - _TRIAL_SHARE) * minutes)
    run.fit(labels, [*labels.images, *scenes], evenly_spaced(labels.images, 8), rest, final)
    run.finish(final, metrics | {"scenes": len(scenes), "held_out": sorted(set(map(_take_of, val)))})


def _hold_out_takes(frames: Frames, seed: int) -> tuple[Frames, Frames]:
    takes = [[frame.file for frame in take] for _, take in groupby(frames, _take_of)]
    split = choose_validation(takes, {frame.file: bool(frame.boxes) for frame in frames}, _HELD_OUT, seed)
    if split.warning:
        logger.warning(f"Warning: {split.warning}")
    by_file = {frame.file: frame for frame in frames}
    return [by_file[file] for file in split.train], [by_file[file] for file in split.val]


def _take_of(frame: LabelledImage) -> str:
    return frame.file.partition("/")[0]


def _write_scenes(
    catalogue: Dataset, empty_frames: Sequence[Path], number: int, folder: Path, seed: int, problems: list[Problem]
) -> Iterator[LabelledImage]:
    """Each image's `file` is its absolute path in `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    backgrounds = folder / "backgrounds"
    backgrounds.mkdir(parents=True)
    if not empty_frames:
        logger.info("The footage has no empty frame, so the scenes have generated backgrounds")
    for at, frame in enumerate(empty_frames):
        shutil.copyfile(frame, backgrounds / f"{at}{frame.suffix}")
    synthesiser = Synthesiser(
        _SCENE_RECIPE, None, backgrounds if empty_frames else None, catalogue=Packshots(catalogue)
    )
    rng = np.random.default_rng(seed)
    for at, index in enumerate(np.resize(rng.permutation(len(catalogue)), number).tolist()):
        sample = catalogue[index]
        path = catalogue.path(sample)
        try:
            picture = Picture(decode_packshot(read_bytes(path), path), synthesiser.assets, sample.hash)
        except FileError as error:
            problems += {error.problem(str(path))} - {*problems}
            continue
        make(synthesiser, picture, rng)
        file = folder / f"{at}.jpg"
        file.write_bytes(encode_image(picture.image))
        visible = [product for product in picture.products if product.visible >= MIN_VISIBLE]
        boxes = tuple(Box(PRODUCT, tuple(product.box.tolist())) for product in visible)
        yield LabelledImage(str(file), picture.size_wh, boxes, label_file=str(file))
