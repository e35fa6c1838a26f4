"""The registry of stages. Resuming, `status`, `build` and a dataset card's commands all read it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from retailkit.data.fingerprint import LABELLED, WHOLE
from retailkit.project.runs import CALIBRATION, MODEL

FILES = ("files",)
"""In place of a dataset's aspects: the bytes of a file, or of every file in a folder."""
IMAGES = ("images",)


@dataclass(frozen=True)
class Stage:
    """What a stage reads, is set by, and writes. Functions are named as "module:name", and imported when needed.

    Attributes:
        function: Makes the output again, from the recorded arguments and `out`. None where nothing can.
        output: A run is never made again in its own folder, and a published folder keeps no record in itself.
        inputs: For each argument that names files, the aspects of them that bear on the output. A key such as
            `run/model.safetensors` is a file in that argument's folder, or an entry in its table.
        positional: The arguments that its command takes first. A stage with none is left out of a card's commands.
        settings: The arguments that its command takes as flags of the same name.
        follows: The arguments that change with the project, if they had the project's values.
        has_class_ids: Whether its datasets number their classes as the project does.
        arguments_now: Brings recorded arguments up to date with files that they were read from.
        words: Gives its command's words for the arguments that no plain flag spells.
    """

    function: str | None
    output: Literal["dataset", "folder", "file", "run", "published"]
    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    positional: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    follows: tuple[str, ...] = ()
    has_class_ids: bool = False
    arguments_now: str | None = None
    words: str | None = None


def imported(function: str) -> Callable[..., Any]:
    return resolve_name(f"retailkit.{function}")


_LABEL_FILES = {"labels/folder": FILES, "labels/classes": FILES}
_WEIGHTS = {f"run/{MODEL}": FILES, f"run/{CALIBRATION}": FILES}
# What a classifier reads depends on its method and its mix, so its job lists the inputs itself.
_CLASSIFIER = Stage("pipeline.adaptation:retrain", "run", follows=("seed", "hands", "classes"))

STAGES: dict[str, Stage] = {
    "synth": Stage(
        "synth.dataset_synthesis:remake_level",
        "dataset",
        inputs={"source": (*WHOLE, "label files"), "hands": IMAGES, "backgrounds": IMAGES},
        positional=("source",),
        settings=("copies", "seed", "format", "hands", "backgrounds", "masks"),
        follows=("seed", "hands", "classes"),
        has_class_ids=True,
        arguments_now="synth.provenance:with_recipe_from_file",
        words="synth.provenance:recipe_words",
    ),
    "match": Stage(
        "match:match_images",
        "dataset",
        inputs={"catalogue": (*LABELLED, "names"), "images": ("images", "names", "fields", "reviewed labels")},
        positional=("catalogue", "images"),
        settings=("min_confidence",),
        follows=("classes",),
        has_class_ids=True,
    ),
    "split": Stage(
        "split:split_dataset",
        "folder",
        inputs={"folder": (*WHOLE, "difficulties", "thresholds")},
        positional=("folder",),
        settings=("train", "val", "test", "thirds", "protocol", "layout", "source", "synth", "keep_faces", "seed"),
        follows=("products",),
        has_class_ids=True,
        words="split.retail71:mix_words",
    ),
    "listed boxes": Stage("labels.listed_boxes:write_listed_boxes", "folder", inputs={"folders": WHOLE}),
    "labels convert": Stage(
        "labels:convert_labels",
        "folder",
        inputs=_LABEL_FILES,
        positional=("labels/folder",),
        settings=("to",),
        words="labels.reading:reading_words",
    ),
    "labels crop": Stage(
        "labels:crop_labels",
        "dataset",
        inputs=_LABEL_FILES,
        positional=("labels/folder",),
        settings=("margin",),
        has_class_ids=True,
        words="labels.reading:reading_words",
    ),
    "publish": Stage(
        "publish:publish_dataset",
        "published",
        inputs={"folder": (*WHOLE, "difficulties"), "include": WHOLE, "packshots": IMAGES},
        positional=("folder",),
        settings=("to", "include", "keep_faces", "packshots"),
    ),
    "detector train": Stage("detect:train_detector", "run", inputs=_LABEL_FILES),
    "detector teach": Stage(None, "run"),
    "adapt": _CLASSIFIER,
    "catalogue": _CLASSIFIER,
    "calibrate": Stage("adapt:calibrate_run", "file", inputs={f"run/{MODEL}": FILES, "folder": LABELLED}),
    "evaluate": Stage(
        "adapt:evaluate_run", "file", inputs={**_WEIGHTS, "folder": (*LABELLED, "names", "difficulties")}
    ),
    "export": Stage("adapt:export_run", "file", inputs=_WEIGHTS),
}
