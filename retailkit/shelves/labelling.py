"""`label_frames`: from a catalogue and unlabelled frames to a detection dataset, with the models that it needs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retailkit._core.messages import logger
from retailkit._core.paths import name_key, relative_path, sibling_path
from retailkit._core.provenance import Provenance
from retailkit._core.types import Progress, StrPath
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, DatasetLike, StageInput
from retailkit.data.opening import as_catalogue, dataset_notes, open_input, path_of
from retailkit.data.results import DatasetResult
from retailkit.data.writer import require_separate
from retailkit.detect.detector import Detector
from retailkit.detect.finder import face_detector
from retailkit.errors import FileError, RetailkitError, first_few
from retailkit.imaging.sheets import evenly_spaced, save_sheet_beside
from retailkit.labels.boxes import SHEET_IMAGES, UNKNOWN_PRODUCT, LabelledImage, boxes_sheet
from retailkit.predict.box_prediction import FrameProducts, as_pack_detector, checked_confidence, require_frames
from retailkit.predict.classifier import Classifier, open_model
from retailkit.project.class_ids import number_classes
from retailkit.project.inputs import IMAGES, LABELLED, dataset_input, file_input
from retailkit.project.stages import Stage
from retailkit.shelves.frames import FrameFolder
from retailkit.shelves.models import ShelfModels
from retailkit.shelves.naming import TrackedPacks
from retailkit.video.whole_frames import Footage, open_footage, whole_frames


@dataclass(frozen=True)
class LabelResult(DatasetResult):
    """`images` have each frame's boxes. `corrected` counts the frames that keep what somebody made of them.
    `detector` and `classifier` are the models that were trained, for `predict_boxes`, or None where one was given."""

    images: tuple[FrameProducts, ...]
    corrected: int
    detector: Path | None
    classifier: Path | None
    sheet: Path | None


def label_frames(
    frames: DatasetLike,
    catalogue: DatasetLike,
    out: StrPath,
    *,
    detector: Detector | StrPath | None = None,
    classifier: Classifier | StrPath | None = None,
    prompts: Sequence[str] = (),
    min_confidence: float | None = None,
    minutes: float | None = None,
    obscure_faces: bool | StrPath = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> LabelResult:
    """Find and name every product in whole frames. It trains the models that it is not given, into `<out>-models`.

    The same call resumes. Frames whose boxes were corrected in `out` keep them, and the models learn from those too.

    Args:
        frames: A photo, a video, a folder of either, or a dataset. Of a video, frames that differ are taken.
        catalogue: A folder of packshots for each product, or one file named for each.
        out: Gets copies of the frames, each with a model-labelled VOC file.
        detector: What finds the packs: a `Detector`, or what `retailkit.detect.open_detector` takes.
        classifier: What names them: a `Classifier`, or an exported model.
        prompts: What the open-vocabulary detector, which teaches the detector, looks for.
        min_confidence: Below this confidence a box is "unknown"; 0 forces an answer. The default is 0.5.
        minutes: The most time for training both models. The default suits the hardware and the catalogue.
        obscure_faces: As for `Rig`.
        seed: Decides everything that is random.
        progress: Receives the number of items done, and their total.

    Returns:
        Each frame's boxes, and the models. Frames and packshots that cannot be read are among its problems.

    Raises:
        RetailkitError: No frame can be read, an extra that training needs is missing, or `out` holds something else.
    """
    root, least = Path(out), checked_confidence(min_confidence)
    if minutes is not None and minutes <= 0:
        raise RetailkitError(f"`minutes` must be above 0, not {minutes}")
    _require_outside(root, frames, catalogue)
    footage, given_packshots = open_footage(frames), open_input(catalogue)
    packshots = _named_packshots(given_packshots)
    models = ShelfModels(sibling_path(root, "models"), root, packshots, minutes, seed, progress)
    models.require_extras(trains_detector=detector is None, trains_classifier=classifier is None)
    finder = None if detector is None else as_pack_detector(detector, prompts)
    namer = open_model(classifier) if isinstance(classifier, str | os.PathLike) else classifier
    faces = face_detector(obscure_faces, None)
    arguments: dict[str, Any] = {"catalogue": given_packshots, "detector": detector, "classifier": classifier}
    arguments |= {"prompts": list(prompts), "seed": seed}
    arguments |= {"min_confidence": min_confidence, "minutes": minutes, "obscure_faces": obscure_faces}

    with FrameFolder(root, STAGE.name, path_of(frames)) as output:
        record = _record(root, frames, footage, arguments)
        record.save()
        logger.info(f"Reading the frames of {path_of(frames)}")
        output.add_frames(
            (each for source in footage for each in whole_frames(source, output.problems, progress)), faces
        )
        require_frames(output.frames, frames, output.problems)
        packs = TrackedPacks(output, finder or models.detector(output, prompts), models.work / "crops", progress)
        if packs.crops:
            packs.match(packshots)
            namer = namer or models.classifier(packs.examples)
        images = packs.named(namer, least)
        classes = _classes(root, packshots, output, images)
        output.write_labels(images, classes)
        paths = {"source": path_of(frames), "catalogue": packshots.root}
        output.write_manifest({key: relative_path(path, root) for key, path in paths.items()}, packs.takes)
        problems = tuple(dict.fromkeys([*output.problems, *models.problems, *packs.problems]))
        record.finish(problems)
    drawn = boxes_sheet(root, evenly_spaced(images, SHEET_IMAGES), classes)
    return LabelResult(
        root,
        tuple(FrameProducts.of(image.file, image.boxes) for image in images),
        corrected=sum(image.file in output.corrected for image in images),
        detector=models.trained_detector,
        classifier=models.trained_classifier,
        sheet=None if drawn is None else save_sheet_beside(drawn, root),
        problems=problems,
        notes=(*dataset_notes(packshots), *models.notes, *_catalogue_notes(packshots, images)),
    )


STAGE = Stage(
    "label",
    label_frames,
    "folder",
    inputs={"catalogue": (*LABELLED, "names")},
    positional=("frames",),
    settings=("catalogue", "detector", "classifier", "min_confidence", "minutes", "seed"),
    trains=True,
)


def _require_outside(root: Path, *inputs: DatasetLike) -> None:
    """The next run would take the output's frames and the models' crops for its input."""
    for given in map(path_of, inputs):
        require_separate(given, root)
        if root.resolve().is_relative_to(given.resolve()):
            raise FileError(root, f"lies inside the input {given}; choose an output folder beside it")


def _named_packshots(given: Dataset) -> Dataset:
    packshots = as_catalogue(given)
    if any(name_key(name).casefold() == UNKNOWN_PRODUCT for name in packshots.classes):
        cause = f"has a product called {UNKNOWN_PRODUCT}, which is the class of packs that cannot be named; rename it"
        raise FileError(packshots.root, cause)
    return packshots


def _record(root: Path, frames: DatasetLike, footage: Sequence[Footage], arguments: dict[str, Any]) -> Provenance:
    """A job with a dataset or a model that a program made cannot be repeated."""
    photos = footage[0] if len(footage) == 1 and isinstance(footage[0], StageInput) else None
    if photos and photos.opened_from:
        arguments["frames"], read = (
            photos,
            [dataset_input(photos if photos.is_selection else path_of(photos), (*IMAGES, "names"), root)],
        )
    else:
        arguments["frames"], read = path_of(frames), [file_input(path_of(frames))]
    models = {key: arguments[key] for key in ("detector", "classifier") if arguments[key] is not None}
    if not all(isinstance(model, str | os.PathLike) for model in models.values()):
        return STAGE.record(root, None, further=read)
    files = {key: Path(model) for key, model in models.items() if Path(model).exists()}
    is_made = isinstance(frames, Dataset) and not frames.opened_from
    return STAGE.record(root, None if is_made else arguments | files, further=[*read, *map(file_input, files.values())])


def _classes(root: Path, packshots: Dataset, output: FrameFolder, images: Sequence[LabelledImage]) -> tuple[str, ...]:
    """The products keep the ids that they have elsewhere, so "unknown" comes last."""
    used = sorted({box.label for image in images for box in image.boxes} - {UNKNOWN_PRODUCT})
    earlier = [name for name in output.earlier_classes if name != UNKNOWN_PRODUCT]
    listed = merge_classes(packshots.classes, used)
    return merge_classes(number_classes(root, packshots.root, listed, used, earlier=earlier), [UNKNOWN_PRODUCT])


def _catalogue_notes(packshots: Dataset, images: Sequence[LabelledImage]) -> Iterator[str]:
    named = {box.label for image in images for box in image.boxes}
    unseen = [name for name in packshots.classes if name not in named]
    if unseen:
        yield f"{len(unseen):,} of the catalogue's products were found in no frame: {first_few(unseen)}"
    unlisted = sorted(named - {*packshots.classes, UNKNOWN_PRODUCT})
    if unlisted:
        yield f"the classifier or your corrections name products that the catalogue lacks: {first_few(unlisted)}"
