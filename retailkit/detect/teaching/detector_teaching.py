"""`teach_detector`: from footage with no labels to a detector that keeps up with live cameras."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from retailkit._core.files import read_bytes
from retailkit._core.fingerprint import digest
from retailkit._core.hashing import file_hash
from retailkit._core.paths import sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.capture.cropping import face_detector
from retailkit.data.dataset import as_catalogue, open_input
from retailkit.data.output import OutputFolder
from retailkit.data.results import Result
from retailkit.detect.detector import Detector, as_detector
from retailkit.detect.evaluate import Agreement
from retailkit.detect.fitting import MODEL_FILES, usable_frames
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.teaching.labelling import Teacher, footage_sources
from retailkit.detect.teaching.student import HELD_OUT, choose_schedule, train_student
from retailkit.detect.train import DETECTOR_RUN, METRICS, RUN_FILE, WORK, check_settings
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.sheets import evenly_spaced, save_sheet_beside
from retailkit.labels.boxes import PRODUCT, LabelSet
from retailkit.labels.drawing import SHEET_IMAGES, boxes_sheet
from retailkit.labels.reading import read_labels
from retailkit.project.inputs import file_input
from retailkit.project.stages import Stage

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
