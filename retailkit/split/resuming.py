"""Takes up the state that an earlier run left, and brings its classes into line with the project's products."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from retailkit._core.paths import class_folder
from retailkit.data.dataset import Dataset, StageInput
from retailkit.errors import FileError, RetailkitError
from retailkit.project.class_ids import number_classes
from retailkit.split.layouts import digits
from retailkit.split.state import SplitSettings, State, read_state


def open_state(root: Path, settings: SplitSettings, usual_layout: str) -> State:
    state = read_state(root)
    if state is None:
        for folder in map(root.joinpath, ("train", "val", "test", "retail71")):
            if any(folder.glob("*")):
                raise FileError(folder, "holds files of which this split has no record; choose another output folder")
        state = State(settings.protocol or "takes", settings.layout or usual_layout)
    for what, fixed in ("protocol", state.protocol), ("layout", state.layout):
        if getattr(settings, what) not in (None, fixed):
            raise FileError(root, f"is a split with the {what} {fixed}, and is frozen; choose another output folder")
    if state.layout == "retail71":
        state.mixes = sorted({*state.mixes, *map(digits, settings.mixes)}) or ["0"]
    elif settings.mixes:
        raise RetailkitError("`mixes` goes with `layout='retail71'`")
    return state


def follow_products(state: State, crops: StageInput) -> set[str] | None:
    """A renamed product keeps its quota and its frozen test set. One that is merged brings its test set along, and
    takes it away again when it is restored.

    Returns the classes into which others have been merged since the last run, or None if no class has gone.
    """
    register = crops.decisions.register
    present = cache(register.present_label)
    for label in [label for label in state.quotas if present(label) != label]:
        state.quotas.setdefault(present(label), state.quotas.pop(label))
    products = set(register.classes).union(register.retired)
    parts = Counter(map(present, {entry.label for entry in state.entries}))
    tested = {entry.file for entry in state.entries if entry.slot}
    of_products = (sample for sample in crops if sample.file in tested and sample.label in products)
    unreviewed = {sample.file: sample.label for sample in of_products if not crops.decisions.was_labelled(sample)}
    for entry in state.entries:
        entry.label = present(entry.label)
        if entry.slot:
            part, _, label = entry.slot.rpartition("/")
            own = unreviewed.get(entry.file) if present(label) == entry.label else None
            entry.slot = f"{part}/{own or present(label)}"
    if register.present_classes(state.classes) == state.classes:
        return None
    return {label for label in parts if parts[label] > 1}


def update_classes(state: State, root: Path, crops: StageInput, levels: Sequence[Dataset]) -> None:
    """A class that has lost its id loses its quota too, unless it is retired."""
    labels = {entry.label for entry in state.entries}
    listed = [class_folder(name) for dataset in (crops, *levels) for name in dataset.classes]
    listed += [label for label in state.quotas if label in labels]
    used = labels | {class_folder(sample.label) for level in levels for sample in level if sample.label}
    state.classes = list(number_classes(root, crops.root, listed, used, earlier=state.classes))
    kept = {*state.classes, *filter(crops.decisions.register.is_retired, state.quotas)}
    state.quotas = {label: quota for label, quota in state.quotas.items() if label in kept}
