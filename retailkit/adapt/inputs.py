"""The synthesis levels of a mix: their names, their recipes, and those that `synth` has left on disk."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from retailkit._core.paths import free_name, name_key, sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.adapt.domain import Domain, ImageLoader, Item, LoadedImage
from retailkit.data.classes import merge_classes
from retailkit.data.dataset import Dataset, as_catalogue, dataset_notes
from retailkit.data.manifest import MANIFEST, made_by, read_header
from retailkit.errors import FileError, Problem, RetailkitError, first_few
from retailkit.match import MatchResult, match_images
from retailkit.project.class_ids import in_project_order
from retailkit.project.outputs import arguments_now, read_record, why_outdated
from retailkit.project.products import PRODUCTS_FILE
from retailkit.synth import Recipe, Synthesiser, load_recipe
from retailkit.synth.hand_bank import as_bank
from retailkit.synth.recipe import SHIPPED, level_recipe, recipe_table
from retailkit.synth.scenes.packs import Packshots, whole_notes
from retailkit.synth.source_boxes import read_source_boxes

_SPELLINGS = {name.upper(): name for name in ("O", "EP", "HP", *SHIPPED)}


def mix_names(mix: str) -> list[str]:
    names = re.split(r"\s*\+\s*", mix.strip())
    return list(dict.fromkeys(_SPELLINGS.get(name.upper(), name) for name in names))


def is_recipe_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def levels_made(synth: Path, source: Path) -> list[str]:
    """The names of the levels in a folder that were made from this source, and that show one product an image."""
    folders = [folder for folder in sorted(synth.glob("*")) if made_by(folder) == ("synth", source.resolve())]
    return [folder.name for folder in folders if level_recipe(folder).scene.products[1] == 1]


def load_level(name: str, mix: str, synth: Path | None) -> Recipe:
    """A shipped recipe, a recipe's file, or the recipe of the level of that name in `synth`."""
    if synth and name.upper() not in _SPELLINGS and made_by(synth / name)[0] == "synth":
        return level_recipe(synth / name)
    try:
        return load_recipe(name)
    except FileError:
        raise
    except RetailkitError as error:
        raise RetailkitError(f"in the mix {mix!r}, {error}, or O for the photos as they are") from None


def read_level(folder: Path, own_recipe: Recipe | None, photos: Sequence[LoadedImage]) -> tuple[Dataset, list[str]]:
    """A level's images of these photos, under their labels, and any reasons why it cannot serve. `own_recipe` is the
    user's file, where the mix names one."""
    record, level = read_record(folder), Dataset.open(folder)
    if record is None or record.arguments is None:
        return level, ["its settings are not all known"]
    wanted = dict(arguments_now(record))
    if own_recipe:
        wanted["recipe"] = recipe_table(own_recipe.in_scene() if wanted["backgrounds"] else own_recipe)
    # The photos are compared one by one below, since a level may serve a part of those that it was made from.
    others = [item for item in record.inputs if item.path != wanted["source"] and item.path.name != PRODUCTS_FILE]
    reasons = why_outdated(replace(record, inputs=others), wanted)
    labels = {photo.sample.hash: photo.sample.label for photo in photos}
    if not labels.keys() <= {sample.origin_hash for sample in (*level, *level.rejected)}:
        reasons.append("it lacks some of these photos")
    made = (replace(sample, label=labels[sample.origin_hash]) for sample in level if sample.origin_hash in labels)
    return replace(level, samples=tuple(made)), reasons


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


def matches_folder(catalogue: Path, target: Path, run: Path | None, runs: Path) -> Path:
    """Beside the run. Where the run has no name yet, the runs of one catalogue and target share their matches."""

    def is_of_these(folder: Path) -> bool:
        header = read_header(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}
        read = [(folder / str(header.get(key))).resolve() for key in ("catalogue", "source")]
        return read == [catalogue.resolve(), target.resolve()]

    return sibling_path(run, "matched") if run else free_name(runs, "matched", "", is_of_these)


def match_target(
    catalogue: Path,
    target: Path,
    out: Path,
    classes: Sequence[str],
    say: Callable[[str], None],
    progress: Progress | None,
) -> MatchResult:
    say(f"Matching {target} against {catalogue}")
    matched = match_images(catalogue, target, out, classes=classes, progress=progress)
    named = sum(image.label is not None for image in matched.images)
    say(f"Labelled {named:,} of {len(matched.images):,} images, in {matched.folder}")
    return matched


def matching_notes(matched: MatchResult) -> list[str]:
    advice = "Matching found these in no image, so record and test them first"
    return [f"{advice}: {first_few(matched.unseen)}"] if matched.unseen else []


def further_problems(matched: MatchResult, target: Path, listed: Sequence[Problem]) -> list[Problem]:
    """Training lists the unreadable images again; a packshot with too little print is known only to matching."""
    files = {problem.file for problem in listed}
    return [problem for problem in matched.problems if files.isdisjoint([problem.file, str(target / problem.file)])]
