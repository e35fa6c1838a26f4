"""Trains the detector and the classifier of `label_frames`, into the folder beside its output."""

import math
import shutil
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import retailkit
from retailkit._core.files import read_bytes
from retailkit._core.fingerprint import digest
from retailkit._core.messages import logger
from retailkit._core.types import Progress
from retailkit.data.dataset import Dataset
from retailkit.data.output import OutputFolder
from retailkit.detect.detector import Detector
from retailkit.detect.evaluate import agreement
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.scene_examples import COUNTER_EVERY, write_scenes
from retailkit.detect.student import Student, train_student
from retailkit.detect.teacher import WHOLE_FRAMES, every_pack
from retailkit.detect.train import ONNX, TrainingRun
from retailkit.errors import FileError, Problem, count, missing_extra
from retailkit.imaging.images import read_image
from retailkit.imaging.sheets import evenly_spaced
from retailkit.labels.boxes import LabelSet
from retailkit.labels.crop import crop_labels
from retailkit.measure.takes import group_by_take, thumbnails_in
from retailkit.predict.box_prediction import CROP_MARGIN, as_pack_detector
from retailkit.predict.classifier import Classifier, open_model
from retailkit.shelves.frames import FrameFolder

CLASSIFIER = "classifier.onnx"
_STAGE = "label models"
_TOO_FEW = "fewer than two frames show packs, so no detector was trained, and the boxes are the open detector's"
_NOT_LEARNT = "the detector did not learn these frames, so the boxes are the open detector's; give it more `minutes`"
_DETECTOR_SHARE = 0.35  # of the `minutes`
_SCENES_SHARE = 0.5  # of them, for the classifier to learn from scenes; it has the rest for real crops
_FINE_TUNING = {"training.steps": 150, "training.lr": 0.001}
_SCENES = 90  # times the root of the number of products, as the classifier's steps grow
_SCENES_PER_MINUTE = 60  # of training, which would not get through more
_REAL_SHARE = 0.25  # of the classifier's examples; the real ones are repeated up to this
_MOST_REPEATS = 16
# Closer, sharper and brighter than the shelves for a detector: print must be legible, and phones deepen colours.
_CLOSE_FRAME = {"size_px": 720, "aspect": [0.8, 1.25], "glare": 0.1}
_CLOSE_CAMERA = {
    "blur": {"length": [0, 0, [0.002, 0.015]]},
    "colour": {"brightness": [0.9, 1.5], "contrast": [0.9, 1.35], "saturation": [0.8, 1.3]},
}
_CLOSE_SHELF = {"extends": "shelf", "shelf": _CLOSE_FRAME | {"rows": [2.5, 4.0], "fridges": 0.05, "facings": [1, 3]}}
_CLOSE_COUNTER = {"extends": "counter", "counter": _CLOSE_FRAME}


class ShelfModels:
    """Each model is trained again only where what it learns from has changed.

    Attributes:
        work: A hidden folder of crops and training runs, from which a killed job resumes.
        trained_detector: The detector's file, once `detector` has made it; and likewise `trained_classifier`.
    """

    def __init__(
        self,
        folder: Path,
        labels: Path,
        packshots: Dataset,
        minutes: float | None,
        seed: int,
        progress: Progress | None,
    ) -> None:
        self._folder, self._labels, self._packshots = folder, labels, packshots
        self._minutes, self._seed, self._progress = minutes, seed, progress
        self.work = folder / ".retailkit-work"
        self.trained_detector: Path | None = None
        self.trained_classifier: Path | None = None
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def require_extras(self, trains_detector: bool, trains_classifier: bool) -> None:
        """Before any work is done, and not half an hour into it."""
        needed = {"open": "transformers", "detect": "ultralytics"} if trains_detector else {}
        needed |= {"adapt": "timm"} if trains_classifier else {}
        if not all(map(find_spec, needed.values())):
            raise missing_extra(",".join(needed), "training the models that label frames")
        if trains_classifier and len({sample.label for sample in self._packshots}) < 2:
            raise FileError(self._packshots.root, "holds one product, and a classifier needs two; add any other")

    def detector(self, output: FrameFolder, prompts: Sequence[str]) -> Detector:
        """The open detector labels some frames, and a student learns from those. Where that fails, it serves itself."""
        teacher = OpenDetector(prompts=prompts)
        chosen = evenly_spaced(
            [sample for sample in output.frames if sample.file not in output.corrected], WHOLE_FRAMES
        )
        logger.info(f"Looking for packs in {count(len(chosen), 'frame')} with the open detector")
        images = [image for image in output.corrected.values() if image.sound]
        for done, sample in enumerate(chosen, 1):
            images.append(output.labelled(sample, every_pack(teacher, read_image(output.root / sample.file))))
            if self._progress:
                self._progress(done, len(chosen))
        images.sort(key=lambda image: image.file)
        hashes = {sample.file: sample.hash for sample in output.frames}
        if len({hashes.get(image.file) for image in images if image.boxes}) < 2:
            self.notes.append(_TOO_FEW)
            return teacher
        labels = LabelSet(output.root, tuple(images), tuple({box.label for image in images for box in image.boxes}))
        fields = {sample.file: sample.fields for sample in output.frames}
        takes = group_by_take([image.file for image in images], fields, thumbnails_in(output.root))
        student = Student(minutes=self._minutes and _DETECTOR_SHARE * self._minutes, seed=self._seed)
        with TrainingRun(self.work / "detector", _STAGE, self._labels, self._progress) as run:
            train_student(run, labels, takes, self._packshots, student)
        self.problems += run.problems
        if not agreement(as_pack_detector(run.root / ONNX), labels).is_good:
            self.notes.append(_NOT_LEARNT)
            self._keep(ONNX, None)
            return teacher
        self.trained_detector = self._keep(ONNX, run.root / ONNX)
        return as_pack_detector(self.trained_detector)

    def classifier(self, examples: Callable[[Classifier], Dataset]) -> Classifier:
        """It learns from crops of scenes, and then briefly from the real `examples` that it can name by then too."""
        minutes = self._minutes or 0
        synthetic = self._scene_crops(_SCENES_SHARE * minutes or None)
        options: dict[str, Any] = {"recipe": "facings", "classes": self._packshots.classes, "runs": self.work / "runs"}
        options |= {"seed": self._seed, "progress": self._progress}
        train = retailkit.adapt.train_classifier
        run = train(synthetic, settings={"minutes": _SCENES_SHARE * minutes} if minutes else {}, **options).run
        real = examples(retailkit.adapt.open_run(run))
        if real:
            repeats = min(math.ceil(_REAL_SHARE * len(synthetic) / len(real)), _MOST_REPEATS)
            settings = _FINE_TUNING | {"minutes": (1 - _DETECTOR_SHARE - _SCENES_SHARE) * minutes}
            run = train([synthetic, *[real] * repeats], start_from=run, settings=settings, **options).run
        exported = run / "model.onnx"
        if not exported.exists():
            retailkit.adapt.export_run(run, exported)
        self.trained_classifier = self._keep(CLASSIFIER, exported)
        return open_model(self.trained_classifier)

    def _keep(self, name: str, model: Path | None) -> Path:
        """Put a model where the user looks for it. With none, an earlier one is taken away."""
        with OutputFolder(self._folder, _STAGE, self._labels, keep_outdated=True) as output:
            if model:
                output.write(name, read_bytes(model))
            else:
                output.remove(name)
        return self._folder / name

    def _scene_crops(self, minutes: float | None) -> Dataset:
        products = len(self._packshots)
        number = max(round(min(_SCENES * products**0.5, _SCENES_PER_MINUTE * (minutes or 1e9))), products)
        recipes = [_CLOSE_SHELF | _CLOSE_CAMERA] * (COUNTER_EVERY - 1) + [_CLOSE_COUNTER | _CLOSE_CAMERA]
        identity = digest([[(sample.hash, sample.label) for sample in self._packshots], recipes, number, self._seed])
        folder = self.work / "scene-crops" / identity
        if not folder.is_dir():
            logger.info(f"Making {count(number, 'scene')} of the catalogue")
            shutil.rmtree(folder.parent, ignore_errors=True)
            scratch = folder.parent / "scenes"
            scenes = write_scenes(self._packshots, recipes, number, scratch, self._seed, progress=self._progress)
            self.problems += scenes.problems
            crop_labels(scenes, folder.parent / "unfinished", margin=CROP_MARGIN).folder.rename(folder)
            shutil.rmtree(scratch)
        return Dataset.open(folder)
