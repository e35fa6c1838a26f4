"""The layout in which Retail-71 was published."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from retailkit._core.hashing import file_hash
from retailkit._core.paths import class_folder, name_key
from retailkit.data.classes import class_list
from retailkit.data.dataset import Dataset, open_input
from retailkit.data.lists import CATEGORIES
from retailkit.data.output import OutputFolder
from retailkit.data.sample import DIFFICULTIES, Sample
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.measure.duplicates import RepeatSearch
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.measure.takes import group_keys
from retailkit.privacy.faces import Faces
from retailkit.split.layouts import Placed, write_part

_LEVELS = ("O", "E", "M", "MP", "H")
_LISTS = {"train": "train_image_list.txt", "validation": "valid_image_list.txt"}


def digits(mix: str) -> str:
    """O+E+MP, or its digits in any order, as 013."""
    names = list(mix) if re.fullmatch("[0-4]+", mix) else re.split(r"\s*[+,]\s*", mix.strip().upper())
    if unknown := [name for name in names if name not in _LEVELS and name not in tuple("01234")]:
        raise RetailkitError(
            f"{unknown[0]!r} in the mix {mix!r} is not a level; join some of {', '.join(_LEVELS)} with +"
        )
    return "".join(sorted({str(_LEVELS.index(name)) if name in _LEVELS else name for name in names}))


def mix_words(out: Path, arguments: Mapping[str, Any]) -> list[str | Path]:
    """The flags of a split's command for its recorded `mixes`."""
    return [word for mix in arguments.get("mixes", ()) for word in ("--mix", mix)]


def open_levels(mixes: Sequence[str], source: Path | None, synth: Path | None, out: Path) -> dict[str, Dataset]:
    """The dataset of each digit that the mixes use."""
    levels: dict[str, Dataset] = {}
    for digit in sorted(set("".join(mixes))):
        level = _LEVELS[int(digit)]
        if level == "O" and source is None:
            raise RetailkitError("the Retail-71 layout holds the clean photos too; give their folder as `source`")
        if level != "O" and (synth is None or not (synth / level).is_dir()):
            remedy = f"run `retailkit synth --level {level}`, and give its output folder as `synth`"
            raise FileError((synth or Path("synth")) / level, f"is needed for a mix, and is not there; {remedy}")
        levels[digit] = open_input(synth / level if synth and level != "O" else source or "", out)
    return levels


def clear_sources(
    levels: Mapping[str, Dataset], crops: Measurements, held_out: Sequence[int], workers: int | None
) -> tuple[dict[str, list[Placed]], list[Problem]]:
    """Each level's labelled images, less those that are, or were made from, a held-out view. `held_out` are places
    in `crops`."""
    barred, problems, placed = {key for index in held_out for key in group_keys(crops.samples[index])}, [], {}
    for digit, dataset in levels.items():
        samples = list(dataset.samples)
        if digit == "0":
            measured = measure_images(dataset, workers=workers, blur=False)
            samples, problems = measured.samples, list(measured.problems)
            barred |= _showing(measured, crops, held_out)
        placed[digit] = list[Placed]()
        for sample in samples:
            sample = Sample(sample.file, sample.label, sample.hash or file_hash(dataset.path(sample)), sample.fields)
            if not barred.isdisjoint(group_keys(sample)):
                problems.append(
                    Problem(str(dataset.path(sample)), "shows a held-out view, so it is left out of train/")
                )
            elif sample.label is not None:
                prefix = "" if digit == "0" else f"{_LEVELS[int(digit)]}_"
                placed[digit].append(Placed(dataset.root, sample, class_folder(sample.label), prefix))
    return placed, problems


def _showing(photos: Measurements, crops: Measurements, held_out: Sequence[int]) -> set[str]:
    """The hashes of the photos that repeat a held-out view."""
    count = len(photos.samples)
    search = RepeatSearch(photos + crops)
    pairs = search.pairs(range(count), [count + index for index in held_out], lambda *_: False)
    return {str(photos.samples[index].hash) for index, *_ in pairs}


def write_layout(
    output: OutputFolder,
    parts: Mapping[str, Sequence[Placed]],
    sources: Mapping[str, Sequence[Placed]],
    mixes: Sequence[str],
    classes: Sequence[str],
    keep: set[str],
    faces: Faces,
) -> Iterator[Problem]:
    """Our training crops become each mix's `validation/`, and the source its `train/`.

    The authors' loader skips subfolders and any suffix but `.jpg`. A split from before 0.3 keeps its names.
    """
    is_earlier = (output.root / "test/1 easy").exists()
    by_key = {name_key(name): index for index, name in enumerate(classes)}
    used = {image.label for images in (*parts.values(), *sources.values()) for image in images}
    numbers = {name: f"{by_key[name_key(name)] + 1:03}" for name in (*classes, *used)}
    keep = keep | {str(image.sample.hash) for images in sources.values() for image in images}
    yield from write_part(
        output.root / "val", parts["val"], {name: name for name in (*classes, *used)}, keep, output.root, shared=faces
    )
    layout = {
        f"test/{n} {name}" if is_earlier else f"test/{n}": {"train": [], "validation": parts[f"test/{name}"]}
        for n, name in enumerate(DIFFICULTIES, 1)
    }
    layout |= {
        f"retail71/{mix}": {"train": [i for digit in mix for i in sources[digit]], "validation": parts["train"]}
        for mix in mixes
    }
    for top, halves in layout.items():
        output.write(f"{top}/{CATEGORIES}", class_list(classes))
        for half, images in halves.items():
            (folder := output.root / top / half).mkdir(exist_ok=True)
            yield from write_part(folder, images, numbers, keep, output.root, shared=faces, flat_jpegs=not is_earlier)
            if top.startswith("retail71"):
                lines = (f"{sample.file} {int(sample.file.partition('/')[0]) - 1}" for sample in Dataset.open(folder))
                output.write(f"{top}/{half}/{_LISTS[half]}", class_list(lines))
