"""`teach_detector`: the open-vocabulary detector labels footage, and a small YOLOv5 learns from that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from retailkit._core.messages import Listener, messages_to
from retailkit._core.paths import sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.opening import as_catalogue, open_input
from retailkit.data.output import OutputFolder
from retailkit.data.results import DatasetResult
from retailkit.detect.detector import Detector, as_detector
from retailkit.detect.evaluate import Agreement
from retailkit.detect.finder import face_detector
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.student import Student, train_student
from retailkit.detect.teacher import Teacher
from retailkit.detect.train import (
    METRICS,
    ONNX,
    TrainingRun,
    check_settings,
    usable_frames,
)
from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.sheets import evenly_spaced, save_sheet_beside
from retailkit.labels.boxes import PRODUCT, SHEET_IMAGES, LabelSet, boxes_sheet
from retailkit.labels.reading import read_labels
from retailkit.project.inputs import file_input
from retailkit.project.stages import Stage
from retailkit.video.whole_frames import open_footage

_EXPECTED = ("is an orphan", "is a duplicate")  # the causes of problems with deleted frames, and with still ones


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

    In hand-held footage it labels what is handled, and in footage of shelves or a counter every pack.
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
    sources = open_footage(footage)
    packshots = None if catalogue is None else as_catalogue(open_input(catalogue))
    with messages_to(say), TrainingRun(root, STAGE.name, folder, progress) as run:
        opened = as_detector(detector, None, prompts)
        if not isinstance(opened, OpenDetector):
            raise RetailkitError("the teacher must be an open-vocabulary detector; give `detector='open'`")
        teacher = Teacher(opened, face_detector(obscure_faces, opened), progress)
        with OutputFolder(folder, f"{STAGE.name} labels", root, keep_outdated=True) as output:
            teacher.label(sources, output)
        labels = _read_frames(folder)
        drawn = boxes_sheet(folder, evenly_spaced(labels.images, SHEET_IMAGES), labels.classes)
        sheet = None if drawn is None else save_sheet_beside(drawn, folder)

        by_folder = groupby((image.file for image in labels.images), lambda file: file.partition("/")[0])
        takes = [list(files) for _, files in by_folder]
        train_student(run, labels, takes, packshots, Student(model, scratch, minutes, size_px, seed))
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


def _read_frames(folder: Path) -> LabelSet:
    """With any corrections. Deleting either a frame or its label file leaves it out."""
    labels = read_labels(folder, format="voc").renamed({"*": PRODUCT}) if any(folder.glob("*/*.xml")) else None
    if labels is None or not any(image.boxes for image in labels.images):
        raise FileError(folder, "has no box: no handled product was found; say what it is with `prompts`")
    frames, _ = usable_frames(labels)
    problems = (problem for problem in frames.problems if not problem.cause.startswith(_EXPECTED))
    return replace(frames, problems=tuple(problems))
