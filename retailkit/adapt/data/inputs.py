"""Turns the user's folders and mix into the source and target domains."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from retailkit.adapt.data.domain import Domain, Item
from retailkit.adapt.data.loading import ImageLoader, LoadedImage
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, open_images
from retailkit.data.decisions import Decisions
from retailkit.errors import FileError, Problem, RetailkitError, first_few
from retailkit.files import StrPath
from retailkit.store.paths import name_key
from retailkit.synth import Recipe, Synthesiser, load_recipe
from retailkit.synth.bank import as_bank


@dataclass
class Inputs:
    """`target` has labels only where they were asked for."""

    classes: tuple[str, ...]
    source: Domain
    target: Domain
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def parse_mix(mix: str) -> list[Recipe | None]:
    """The levels of a mix such as O+E+MP or O+mine.toml, with None for O."""
    names = dict.fromkeys(n if n.lower().endswith(".toml") else n.upper() for n in re.split(r"\s*\+\s*", mix.strip()))
    try:
        return [None if name == "O" else load_recipe(name) for name in names]
    except FileError:
        raise
    except RetailkitError as error:
        raise RetailkitError(f"in the mix {mix!r}, {error}, or O for the photos as they are") from None


def read_inputs(
    sources: Sequence[StrPath | Dataset],
    target: Path | None,
    mix: str,
    reader: ImageLoader,
    *,
    target_labels: bool,
    first_classes: Sequence[str],
    synth: Path | None,
    hands: StrPath | None,
) -> Inputs:
    levels = parse_mix(mix)
    labelled = [each if isinstance(each, Dataset) else open_images(each) for each in sources]
    others = open_images(target) if target else None
    inputs = Inputs((), Domain(()), Domain(()))
    originals = [photo for each in labelled for photo in _read_labelled(each, reader, inputs.problems)]
    if others and target_labels:
        labelled.append(others)
        crops = _read_labelled(others, reader, [])
    else:
        crops = reader.read(others) if others else []
    labels = [photo.sample.label or "" for photo in (*originals, *(crops if target_labels else ()))]
    counts = Counter(map(name_key, labels))
    inputs.classes = merge_classes(first_classes, *(dataset.classes for dataset in labelled), sorted(set(labels)))
    ids = {name_key(name): number for number, name in enumerate(inputs.classes)}
    if len(counts) < 2:
        raise FileError(labelled[0].root, "holds one product, and a classifier needs two; use one folder per product")
    for images, cause in (
        (0, "have no image, and will not be recognised"),
        (1, "have one image, and may be learnt badly"),
    ):
        if few := [name for name in inputs.classes if counts[name_key(name)] == images]:
            inputs.notes.append(f"These products {cause}: {first_few(few)}")
    if others and not target_labels:
        strange = [name for name in others.classes if name_key(name) not in ids]
        if 0 < len(strange) < len(others.classes):
            inputs.notes.append(
                f"The target has folders for products that the source lacks: {first_few(strange)}. Only "
                "the method dcc can call an image unknown"
            )

    def items(photos: Sequence[LoadedImage], synthesiser: Synthesiser | None = None) -> list[Item]:
        return [Item(photo, ids[name_key(photo.sample.label or "")], synthesiser) for photo in photos]

    bank = as_bank(hands) if any(levels) else None
    mixed = []
    for level in levels:
        if level and (made := _from_disk(synth, level.name, originals, reader, inputs.notes)):
            mixed += items(made)
        else:
            mixed += items(originals, Synthesiser(level, bank) if level else None)
    inputs.source, inputs.target = Domain(mixed), Domain(items(crops) if target_labels else map(Item, crops))
    inputs.problems += [*reader.problems, *(bank.problems if bank else ())]
    return inputs


def _read_labelled(dataset: Dataset, reader: ImageLoader, problems: list[Problem]) -> list[LoadedImage]:
    """With the labels and rejections of `retailkit review`."""
    labelled = tuple(sample for sample in dataset if sample.label is not None)
    if not labelled:
        raise FileError(dataset.root, "has no labels; put the images into one folder per product")
    cause = "is in no product's folder, so it was left out"
    problems += [Problem(str(dataset.path(sample)), cause) for sample in dataset if sample.label is None]
    decisions = Decisions(dataset.root)
    photos = reader.read(replace(dataset, samples=labelled))
    return [replace(photo, sample=sample) for photo in photos if (sample := decisions.corrected(photo.sample))]


def _from_disk(
    synth: Path | None, level: str, originals: Sequence[LoadedImage], reader: ImageLoader, notes: list[str]
) -> list[LoadedImage]:
    """A level that `retailkit synth` made from these very photos, under their labels; nothing where it lacks any."""
    if synth is None or not (synth / level).is_dir():
        return []
    dataset = Dataset.open(synth / level)
    labels = {photo.sample.hash: photo.sample.label for photo in originals}
    made = [replace(s, label=labels[origin]) for s in dataset if (origin := s.fields.get("origin_hash")) in labels]
    if {sample.fields["origin_hash"] for sample in made} != labels.keys():
        notes.append(f"{dataset.root} lacks some of these photos, so {level} is synthesised on the fly")
        return []
    notes.append(f"Level {level} is read from {dataset.root}")
    return reader.read(replace(dataset, samples=tuple(made)))
