"""The `data.yaml` by which ultralytics trains on a folder of YOLO labels."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from retailkit.data.layouts import manifest_fields
from retailkit.data.output import OutputFolder
from retailkit.data.subsets import Subset, subsets_by_folder
from retailkit.labels.boxes import LabelledImage, LabelSet
from retailkit.measure.takes import group_by_take, thumbnails_in
from retailkit.measure.validation import choose_validation

DATA_YAML = "data.yaml"
_VALIDATION = 0.2  # of the frames with boxes, where no folder is named for validation


def data_yaml(subsets: Mapping[str, str], classes: Sequence[str], notes: list[str]) -> bytes:
    """With no `path`, so that the subsets' paths start at the file, wherever it is moved."""
    import yaml

    if not {"train", "val"} <= subsets.keys():
        notes.append(f"ultralytics needs both train and val, so {DATA_YAML} trains and validates on the same images")
        subsets = {**subsets, **dict.fromkeys(("train", "val"), next(iter(subsets.values())))}
    document = {**subsets, "names": dict(enumerate(classes))}
    return yaml.safe_dump(document, allow_unicode=True, sort_keys=False).encode()


def choose_subsets(
    labels: LabelSet,
    images: Mapping[str, LabelledImage],
    notes: list[str],
    val_share: float = _VALIDATION,
    seed: int = 0,
) -> dict[Subset, list[str]]:
    """Of images by their files in `labels`. Folders named for subsets are kept to; else whole takes validate."""
    files = [file for file, image in images.items() if image.found]
    named = subsets_by_folder(files, {PurePosixPath(file).parent.name for file in files})
    subsets: dict[Subset, list[str]] = {"train": [], "val": [], "test": []}
    for file in files:
        subsets[named.get(file, "train")].append(file)
    has_boxes = {file: bool(images[file].boxes) for file in subsets["train"]}
    if not subsets["val"] and sum(has_boxes.values()) > 1:
        takes = group_by_take(subsets["train"], manifest_fields(labels.root), thumbnails_in(labels.root))
        subsets["train"], subsets["val"], warning = choose_validation(takes, has_boxes, val_share, seed)
        notes += [warning] if warning else []
    return {subset: files for subset, files in subsets.items() if files}


def write_data_yaml(
    output: OutputFolder,
    labels: LabelSet,
    written: Mapping[str, LabelledImage],
    classes: Sequence[str],
    notes: list[str],
) -> None:
    """`written` has the converted images by their files in `labels`. Only they are listed, since ultralytics would take
    an image with no labels for background."""
    subsets = choose_subsets(labels, written, notes)
    for subset, files in subsets.items():
        lines = "".join(f"./{written[file].file}\n" for file in sorted(files))
        output.write(f"{subset}.list", lines.encode(errors="surrogateescape"))
    if subsets:
        output.write(DATA_YAML, data_yaml({subset: f"{subset}.list" for subset in subsets}, classes, notes))
