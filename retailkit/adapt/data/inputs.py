"""Turns the user's folders and mix into the source and target domains."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from retailkit._core.paths import name_key
from retailkit._core.types import StrPath
from retailkit.adapt.data.domain import Domain, Item
from retailkit.adapt.data.levels import is_recipe_file, load_level, mix_names, read_level
from retailkit.adapt.data.loading import ImageLoader, LoadedImage
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, as_catalogue, dataset_notes
from retailkit.data.manifest import MANIFEST
from retailkit.errors import FileError, Problem, first_few
from retailkit.project.class_ids import in_project_order
from retailkit.synth import Recipe, Synthesiser
from retailkit.synth.hand_bank import as_bank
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

    def items(self, photos: Sequence[LoadedImage], synthesiser: Synthesiser | None = None) -> list[Item]:
        ids = {name_key(name): number for number, name in enumerate(self.classes)}
        return [Item(photo, ids[name_key(photo.sample.label or "")], synthesiser) for photo in photos]


class Synthesis(NamedTuple):
    """The levels of the `mix` are read from `folder` or made on the fly. Scenes are at least the fraction `scenes` of
    the source images."""

    mix: str
    scenes: float
    folder: Path | None
    hands: StrPath | None
    backgrounds: StrPath | None
    allow_imports: Sequence[str]


def read_inputs(
    sources: Sequence[Dataset],
    matched: Dataset | None,
    target: Dataset | None,
    synthesis: Synthesis,
    reader: ImageLoader,
    *,
    target_labels: bool,
    first_classes: Sequence[str],
) -> Inputs:
    """`matched` are the target images that matching has labelled."""
    names = mix_names(synthesis.mix)
    levels = {name: load_level(name, synthesis.mix, synthesis.folder) for name in names if name != "O"}
    has_scenes = any(level.scene.enabled for level in levels.values())
    if (has_scenes or matched is not None) and not any(sample.label for sample in sources[0]):
        sources = [as_catalogue(sources[0]), *sources[1:]]
    inputs = Inputs((), Domain(()), Domain(()))
    for dataset in filter(None, (*sources, matched, target)):
        inputs.notes += [note[0].upper() + note[1:] for note in dataset_notes(dataset)]

    photos = [photo for source in sources for photo in _read_labelled(source, reader, inputs.problems)]
    matches = _read_labelled(matched, reader, inputs.problems) if matched else []
    crops = [] if target is None else _read_labelled(target, reader, []) if target_labels else reader.read(target)
    labelled = [*sources, *filter(None, (matched, target if target_labels else None))]
    labels = [photo.sample.label or "" for photo in (*photos, *matches, *(crops if target_labels else ()))]
    own_classes = merge_classes(*(dataset.classes for dataset in labelled), sorted(set(labels)))
    inputs.classes = merge_classes(first_classes, in_project_order(sources[0].root, own_classes))
    counts = Counter(map(name_key, labels))
    if len(counts) < 2:
        raise FileError(sources[0].root, "holds one product, and a classifier needs two; use one folder per product")
    absent = [name for name in inputs.classes if counts[name_key(name)] == 0]
    if absent:
        inputs.notes.append(f"These products have no image, and will not be recognised: {first_few(absent)}")
    single = [name for name in inputs.classes if counts[name_key(name)] == 1]
    if single and not has_scenes:
        inputs.notes.append(f"These products have one image, and may be learnt badly: {first_few(single)}")

    originals = inputs.items([*photos, *matches]) if "O" in names else []
    inputs.source = Domain(_mixed(inputs, originals, levels, photos, matches, synthesis, reader))
    inputs.target = Domain(inputs.items(crops) if target_labels else map(Item, crops))
    inputs.problems += reader.problems
    return inputs


def _mixed(
    inputs: Inputs,
    originals: list[Item],
    levels: dict[str, Recipe],
    photos: Sequence[LoadedImage],
    matches: Sequence[LoadedImage],
    synthesis: Synthesis,
    reader: ImageLoader,
) -> list[Item]:
    """The originals, and the photos at each level. `matches` are held in a hand already, and get no scene."""
    if not levels:
        return originals
    bank, imports = as_bank(synthesis.hands), synthesis.allow_imports
    inputs.problems += bank.problems
    mixed, scenes = list(originals), list[Item]()
    for name, level in levels.items():
        if level.scene.enabled:  # scenes on disk are few, where those made on the fly never repeat
            catalogue = Packshots(Dataset(Path(), tuple(replace(p.sample, file=str(p.path)) for p in photos), ()))
            inputs.notes += whole_notes([p.sample.file for p in photos if catalogue.pack(p.sample.hash).is_whole])
            inputs.uses_hands = inputs.uses_backgrounds = True
            synthesiser = Synthesiser(level, bank, synthesis.backgrounds, catalogue=catalogue, allow_imports=imports)
            scenes += inputs.items(photos, synthesiser)
            continue
        folder = synthesis.folder / level.name if synthesis.folder else None
        made = folder and _from_disk(folder, level if is_recipe_file(name) else None, photos, inputs)
        if made:
            mixed += inputs.items(reader.read(made))
        else:
            inputs.uses_hands |= level.uses_hands
            mixed += inputs.items([*photos, *matches], Synthesiser(level, bank, allow_imports=imports))
    wanted = synthesis.scenes / (1 - synthesis.scenes) * len(mixed)
    return mixed + scenes * max(1, round(wanted / max(len(scenes), 1)))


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
    folder: Path, own_recipe: Recipe | None, photos: Sequence[LoadedImage], inputs: Inputs
) -> Dataset | None:
    if not (folder / MANIFEST).is_file():
        return None
    level, reasons = read_level(folder, own_recipe, photos)
    if reasons:
        inputs.notes.append(f"{folder} is outdated ({'; '.join(reasons)}), so {folder.name} is synthesised on the fly")
        return None
    inputs.notes.append(f"Level {folder.name} is read from {folder}")
    inputs.levels_read.append(folder)
    return level
