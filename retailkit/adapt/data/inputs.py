"""Turns the user's folders and mix into the source and target domains."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from retailkit.adapt.data.domain import Domain, Item
from retailkit.adapt.data.loading import ImageLoader, LoadedImage
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, as_catalogue, dataset_notes, open_images, require_images
from retailkit.data.manifest import MANIFEST
from retailkit.errors import FileError, Problem, RetailkitError, first_few
from retailkit.files import StrPath
from retailkit.project.class_ids import in_project_order
from retailkit.project.products import PRODUCTS_FILE
from retailkit.project.provenance import arguments_now, why_outdated
from retailkit.store.paths import name_key
from retailkit.synth import Recipe, Synthesiser, load_recipe
from retailkit.synth.hands.bank import as_bank
from retailkit.synth.provenance import read_level_record, recipe_table
from retailkit.synth.recipe import recipe_file
from retailkit.synth.scenes.packs import Packshots, whole_notes
from retailkit.synth.source_boxes import read_source_boxes


@dataclass
class Inputs:
    """`target` has labels only where they were asked for."""

    classes: tuple[str, ...]
    source: Domain
    target: Domain
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    levels_read: list[Path] = field(default_factory=list)
    uses_hands: bool = False
    uses_backgrounds: bool = False


class Scenes(NamedTuple):
    """How scenes are made on the fly: on which photos, if any; as at least what `fraction` of the source images; and
    whether the other sources are photos of held products, and no packshots."""

    backgrounds: StrPath | None
    fraction: float
    first_source_only: bool


def mix_names(mix: str) -> list[str]:
    return list(
        dict.fromkeys(n if n.lower().endswith(".toml") else n.upper() for n in re.split(r"\s*\+\s*", mix.strip()))
    )


def _load_level(name: str, mix: str) -> Recipe:
    try:
        return load_recipe(name)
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
    scenes: Scenes,
    allow_imports: Sequence[str],
) -> Inputs:
    levels = {name: None if name == "O" else _load_level(name, mix) for name in mix_names(mix)}
    labelled = [require_images(each) if isinstance(each, Dataset) else open_images(each) for each in sources]
    has_scenes = any(level and level.scene.enabled for level in levels.values())
    if has_scenes and not any(sample.label for sample in labelled[0]):
        labelled[0] = as_catalogue(labelled[0])
    others = open_images(target) if target else None
    inputs = Inputs((), Domain(()), Domain(()))
    inputs.notes += [note[0].upper() + note[1:] for each in (*labelled, others) if each for note in dataset_notes(each)]
    by_source = [_read_labelled(each, reader, inputs.problems) for each in labelled]
    originals = [photo for photos in by_source for photo in photos]
    if others and target_labels:
        labelled.append(others)
        crops = _read_labelled(others, reader, [])
    else:
        crops = reader.read(others) if others else []
    labels = [photo.sample.label or "" for photo in (*originals, *(crops if target_labels else ()))]
    counts = Counter(map(name_key, labels))
    own_classes = merge_classes(*(dataset.classes for dataset in labelled), sorted(set(labels)))
    inputs.classes = merge_classes(first_classes, in_project_order(labelled[0].root, own_classes))
    ids = {name_key(name): number for number, name in enumerate(inputs.classes)}
    if len(counts) < 2:
        raise FileError(labelled[0].root, "holds one product, and a classifier needs two; use one folder per product")
    for images, cause in (
        (0, "have no image, and will not be recognised"),
        (1, "have one image, and may be learnt badly"),
    )[: 1 if has_scenes else 2]:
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

    bank = as_bank(hands) if any(levels.values()) else None
    mixed, in_scenes = [], []
    for name, level in levels.items():
        own_recipe = level if recipe_file(name) else None
        # Scenes on disk are few, where those made on the fly never repeat.
        if (
            level
            and synth
            and not level.scene.enabled
            and (made := _from_disk(synth / level.name, own_recipe, originals, inputs))
        ):
            mixed += items(reader.read(made))
        elif level and level.scene.enabled:
            packshots = by_source[0] if scenes.first_source_only else originals
            catalogue = Packshots(Dataset(Path(), tuple(replace(p.sample, file=str(p.path)) for p in packshots), ()))
            whole = [photo.sample.file for photo in packshots if catalogue.pack(photo.sample.hash).is_whole]
            inputs.notes += whole_notes(whole)
            inputs.uses_hands = inputs.uses_backgrounds = True
            in_scenes += items(
                packshots,
                Synthesiser(level, bank, scenes.backgrounds, catalogue=catalogue, allow_imports=allow_imports),
            )
        else:
            inputs.uses_hands |= bool(level and level.uses_hands)
            mixed += items(originals, Synthesiser(level, bank, allow_imports=allow_imports) if level else None)
    mixed += in_scenes * max(1, round(scenes.fraction / (1 - scenes.fraction) * len(mixed) / max(len(in_scenes), 1)))
    inputs.source, inputs.target = Domain(mixed), Domain(items(crops) if target_labels else map(Item, crops))
    inputs.problems += [*reader.problems, *(bank.problems if bank else ())]
    return inputs


def _read_labelled(dataset: Dataset, reader: ImageLoader, problems: list[Problem]) -> list[LoadedImage]:
    labelled = tuple(sample for sample in dataset if sample.label is not None)
    if not labelled:
        raise FileError(dataset.root, "has no labels; put the images into one folder per product")
    cause = "is in no product's folder, so it was left out"
    problems += [Problem(str(dataset.path(sample)), cause) for sample in dataset if sample.label is None]
    boxes = read_source_boxes(dataset).boxes
    photos = reader.read(replace(dataset, samples=labelled))
    return [replace(photo, box=boxes.get(photo.sample.file)) for photo in photos]


def _from_disk(
    folder: Path, own_recipe: Recipe | None, originals: Sequence[LoadedImage], inputs: Inputs
) -> Dataset | None:
    """A level that is up to date and covers these very photos, under their labels. `own_recipe` is the user's file,
    where the mix names one."""
    if not (folder / MANIFEST).is_file():
        return None
    record, level = read_level_record(folder), Dataset.open(folder)
    wanted = dict(arguments_now(record))
    if own_recipe:
        wanted["recipe"] = recipe_table(own_recipe.in_scene() if wanted["backgrounds"] else own_recipe)
    # The photos are compared one by one below, since a level may serve a part of those that it was made from.
    others = [item for item in record.inputs if item.path != wanted["source"] and item.path.name != PRODUCTS_FILE]
    reasons = why_outdated(replace(record, inputs=others), wanted)
    labels = {photo.sample.hash: photo.sample.label for photo in originals}
    if not labels.keys() <= {sample.origin_hash for sample in (*level, *level.rejected)}:
        reasons.append("it lacks some of these photos")
    if reasons:
        inputs.notes.append(f"{folder} is outdated ({'; '.join(reasons)}), so {folder.name} is synthesised on the fly")
        return None
    inputs.notes.append(f"Level {folder.name} is read from {folder}")
    inputs.levels_read.append(folder)
    made = (replace(sample, label=labels[sample.origin_hash]) for sample in level if sample.origin_hash in labels)
    return replace(level, samples=tuple(made))
