"""Synthesises whole datasets."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from retailkit._core.parallel import Workers, choose_workers, map_batches
from retailkit._core.paths import relative_path, sibling_path
from retailkit._core.types import Progress, StrPath
from retailkit.data.classes import CLASSES
from retailkit.data.dataset import Dataset, as_catalogue, dataset_notes, open_input
from retailkit.data.folders import require_image_limit
from retailkit.data.results import Result, cached_result
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter, Staged, remove_all, require_same_source, require_separate
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import ImageFormat
from retailkit.imaging.sheets import save_dataset_sheet
from retailkit.labels.boxes import Corners
from retailkit.project.class_ids import number_classes
from retailkit.project.details import ProductDetails
from retailkit.project.inputs import IMAGES, WHOLE, details_input, file_input
from retailkit.project.stages import Stage
from retailkit.synth.hand_bank import HandBank, as_bank
from retailkit.synth.recipe import (
    LEVELS,
    Recipe,
    RecipeLike,
    load_recipe,
    recipe_file,
    recipe_in_file,
    recipe_table,
    recipe_words,
    with_recipe_from_file,
)
from retailkit.synth.scenes.backgrounds import as_backgrounds
from retailkit.synth.scenes.packs import Packshots, whole_notes
from retailkit.synth.source_boxes import read_source_boxes
from retailkit.synth.transform import Synthesiser, with_steps
from retailkit.synth.worker import Task, Worker, output_file, output_stem

Recipes = RecipeLike | Iterable[RecipeLike]


@dataclass(frozen=True)
class SynthResult(Result):
    """`datasets` and `sheets` are by recipe name. `kept` images were up to date, and `removed` ones outdated."""

    datasets: dict[str, Path]
    sheets: dict[str, Path]
    written: int
    kept: int
    removed: int


def synthesise_dataset(
    source: StrPath,
    out: StrPath,
    recipes: Recipes = LEVELS,
    *,
    pad: bool = False,
    hands: StrPath | HandBank | None = None,
    backgrounds: StrPath | None = None,
    copies: int = 1,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    format: ImageFormat = "jpg",
    classes: Sequence[str] = (),
    masks: bool = False,
    steps: Sequence[object] = (),
    allow_imports: Sequence[str] = (),
    progress: Progress | None = None,
) -> SynthResult:
    """Make a synthetic dataset for each recipe, with a contact sheet beside it.

    Only what is missing or outdated is made, so the same call finishes an interrupted one.

    Args:
        source: The clean photos.
        out: Gets `<recipe>/<class>/`.
        recipes: Levels by name, TOML files or `Recipe`s.
        pad: Whether to centre each image on a black square, which makes M into MP.
        hands: A folder of RGBA cut-outs or a `HandBank`. The default is the built-in hands.
        backgrounds: A folder of photos. Every recipe then makes scenes, on these and not on generated backgrounds.
        copies: The number of images for each photo and recipe.
        seed: Decides everything that is random.
        workers: The number of processes. The default is one for each core.
        scheduler: The address of a Dask cluster to work on instead.
        format: "jpg" or "png".
        classes: Class names that are to have the first ids, as from a project's product list.
        masks: Whether to add the outlines of each product's visible part to the manifest.
        steps: Your own `Step`s or Albumentations transforms, which run after each recipe's and before padding.
        allow_imports: The modules from which the steps that a recipe names may be imported.
        progress: Receives the number of items done, and their total.

    Returns:
        The datasets and counts. Photos that cannot be read are among its problems.

    Raises:
        RetailkitError: A recipe is wrong, there are no photos, or `out` holds something else or is being written.

    Examples:
        >>> synthesise_dataset("photos", "synth", ["E", "MP"], copies=2).problems
        ()
        >>> len(retailkit.data.Dataset.open("synth/MP"))
        24
    """
    if copies < 1 or seed < 0 or format not in ("jpg", "png"):
        raise RetailkitError(f"expected copies from 1, a seed from 0 and jpg or png, got {copies}, {seed}, {format!r}")
    chosen = {
        with_steps(r.in_scene() if backgrounds else r, steps): None if steps else file
        for r, file in resolve_recipes(recipes, pad).items()
    }
    classes = [classes] if isinstance(classes, str) else classes
    hands_folder, scenes = hands.folder if isinstance(hands, HandBank) else hands, backgrounds and Path(backgrounds)
    shared: dict[str, Any] = {
        "source": Path(source),
        "hands": hands_folder and Path(hands_folder),
        "backgrounds": scenes,
    }
    shared |= {"copies": copies, "seed": seed, "format": format, "classes": list(classes), "masks": masks}
    levels = {
        Path(out, recipe.name): shared
        | {"recipe": recipe_table(recipe), "recipe_file": file, "pad": bool(pad and file)}
        for recipe, file in chosen.items()
    }
    for folder in levels:
        require_separate(Path(source), folder)
    pool = choose_workers(workers, scheduler, source, out, *filter(None, [backgrounds]))
    job = partial(
        _synthesise,
        levels,
        list(chosen),
        hands,
        partial(Synthesiser, steps=steps, allow_imports=allow_imports),
        pool,
        progress,
    )
    if any(recipe.steps for recipe in chosen):  # the files of their code are known only once they are imported
        return job()
    reads = STAGE.paths_read(Path(out), shared)
    writes = [*levels, *(sibling_path(folder, "sheet.jpg") for folder in levels)]
    call = levels, hands.hash if isinstance(hands, HandBank) else None
    return cached_result(job, source, SynthResult, call, reads, writes, repeated=_all_kept)


def remake_level(
    out: Path,
    recipe: dict[str, Any],
    recipe_file: Path | None,
    workers: int | None,
    progress: Progress | None,
    allow_imports: Sequence[str],
    **options: Any,
) -> SynthResult:
    """Make the level in the folder `out` again, from its recorded arguments."""
    recipes = (
        recipe_file
        if recipe_file and recipe_in_file(recipe_file, out, options["pad"])
        else Recipe(name=out.name, **recipe)
    )
    return synthesise_dataset(
        out=out.parent, recipes=recipes, workers=workers, progress=progress, allow_imports=allow_imports, **options
    )


STAGE = Stage(
    "synth",
    remake_level,
    "dataset",
    inputs={"source": (*WHOLE, "label files"), "hands": IMAGES, "backgrounds": IMAGES},
    positional=("source",),
    settings=("copies", "seed", "format", "hands", "backgrounds", "masks"),
    follows=("seed", "hands", "classes"),
    has_class_ids=True,
    arguments_now=with_recipe_from_file,
    words=recipe_words,
)


def _save_sheet(writer: DatasetWriter) -> Path | None:
    def caption(file: str) -> str:
        [sample] = writer.samples([file])
        return f"{sample.visible:.0%}  {sample.label or file}" if sample.visible is not None else file

    return save_dataset_sheet(writer.root, writer.files(), caption)


def _all_kept(result: SynthResult) -> SynthResult:
    return replace(result, written=0, kept=result.written + result.kept, removed=0)


def _synthesise(
    levels: dict[Path, dict[str, Any]],
    recipes: Sequence[Recipe],
    hands: StrPath | HandBank | None,
    synthesiser: Callable[..., Synthesiser],
    workers: Workers,
    progress: Progress | None,
) -> SynthResult:
    """`levels` has each folder's arguments, which differ only in the recipe."""
    first, given = next(iter(levels.items()))
    copies, seed, format = given["copies"], given["seed"], given["format"]
    photos = open_input(given["source"])
    dataset: Dataset = photos
    require_image_limit(len(dataset) * copies, first, "would hold")
    bank, backgrounds = as_bank(hands), as_backgrounds(given["backgrounds"])
    has_scenes = any(recipe.scene.enabled for recipe in recipes)
    dataset = as_catalogue(dataset) if has_scenes else dataset
    catalogue = Packshots(dataset if has_scenes else None)
    boxes, box_notes = read_source_boxes(dataset)
    stems, problems = _name_outputs(dataset, format)
    problems += [*bank.problems, *(backgrounds.problems if backgrounds else ())]
    makers = {
        str(f.absolute()): synthesiser(r, bank, backgrounds, catalogue=catalogue)
        for f, r in zip(levels, recipes, strict=True)
    }
    worker = Worker(str(dataset.root.absolute()), makers, copies, seed, format, given["masks"])
    records = [
        STAGE.record(
            folder,
            arguments | {"source": photos},
            unused=[] if recipe.uses_hands else ["hands"],
            further=[*details_input(photos.root, dataset.classes), *map(file_input, maker.code_files)],
        )
        for (folder, arguments), recipe, maker in zip(levels.items(), recipes, makers.values(), strict=True)
    ]
    written = kept = removed = 0
    with ExitStack() as stack:
        writers = [stack.enter_context(DatasetWriter(folder, STAGE.name)) for folder in levels]
        wanted = {output_file(stem, copy, format) for stem in stems for copy in range(copies)}
        for writer in writers:
            _require_same_photos(writer, dataset, wanted)
        for writer, recipe, record in zip(writers, recipes, records, strict=True):
            record.save()
            own_order = dataset.classes if (dataset.root / CLASSES).exists() else writer.classes
            about = {
                "source": relative_path(dataset.root, writer.root),
                "hands": bank.folder and relative_path(bank.folder, writer.root),
                "seed": seed,
                "recipe": recipe.model_dump(),
            }
            if backgrounds:
                about["backgrounds"] = relative_path(backgrounds.folder, writer.root)
            listed, used = [*own_order, *dataset.classes], (sample.label for sample in dataset)
            writer.describe(about, number_classes(writer.root, dataset.root, listed, used, first=given["classes"]))

        details = ProductDetails(dataset.root, dataset)
        tasks = [
            _task(details.added_to(sample), boxes.get(sample.file), stem, writers, copies, format)
            for stem, sample in stems.items()
        ]
        unread, whole, left = set(), [], iter(tasks)
        for outcomes in stack.enter_context(closing(map_batches(worker, tasks, workers=workers, progress=progress))):
            batches: list[list[Staged]] = [[] for _ in writers]
            for (staged, current, problem, used_whole), task in zip(outcomes, left, strict=False):
                kept += current
                whole += [task.file] if used_whole else []
                if problem:
                    problems.append(problem)
                    unread.add(problem.file)
                for index, item in staged:
                    batches[index].append(item)
            for writer, batch in zip(writers, batches, strict=True):
                refused = writer.commit(batch)
                written += len(batch) - len(refused)
                problems += refused
        for writer in writers:
            outdated = [s.file for s in writer.samples(set(writer.files()) - wanted) if s.origin not in unread]
            problems += (edited := remove_all(writer, sorted(outdated)))
            removed += len(outdated) - len(edited)
        # Before the records are finished, so that `build` makes a sheet for which there was no room.
        sheets = {w.root.name: sheet for w in writers if (sheet := _save_sheet(w))}
        for record in records:
            record.finish(problems)
    datasets = {folder.name: folder for folder in levels}
    return SynthResult(
        datasets,
        sheets,
        written,
        kept,
        removed,
        problems=tuple(problems),
        notes=(*dataset_notes(dataset), *box_notes, *whole_notes(whole)),
    )


def resolve_recipes(recipes: Recipes, pad: bool) -> dict[Recipe, Path | None]:
    """Each distinct recipe, with the user's file that it was read from, if any."""
    items = [recipes] if isinstance(recipes, str | os.PathLike | Recipe | Mapping) else recipes
    files = {load_recipe(item).padded() if pad else load_recipe(item): recipe_file(item) for item in items}
    for name, uses in Counter(recipe.name.casefold() for recipe in files).items():
        if uses > 1:
            raise RetailkitError(f"two different recipes are named {name!r}; give one another `name`")
    if not files:
        raise RetailkitError("no recipe was given; name a level or a recipe file")
    return files


def _name_outputs(dataset: Dataset, format: str) -> tuple[dict[str, Sample], list[Problem]]:
    stems: dict[str, Sample] = {}
    problems = []
    for sample in dataset:
        if (first := stems.setdefault(output_stem(sample, format), sample)) is not sample:
            problems.append(Problem(sample.file, f"would get the same output name as {first.file}; rename one"))
    return stems, problems


def _task(
    sample: Sample, box: Corners | None, stem: str, writers: list[DatasetWriter], copies: int, format: str
) -> Task:
    lines = {
        (index, copy): line
        for copy in range(copies)
        for index, writer in enumerate(writers)
        if (line := writer.line(output_file(stem, copy, format)))
    }
    return Task(sample.file, sample.label, dict(sample.fields), box, stem, lines)


def _require_same_photos(writer: DatasetWriter, dataset: Dataset, wanted: set[str]) -> None:
    """Where the earlier source is gone, these images may be all that is left of it."""
    require_same_source(writer, dataset.root)
    if (before := (writer.root / str(writer.about.get("source"))).resolve()) != dataset.root.resolve():
        files = {sample.file for sample in (*dataset, *dataset.rejected)}
        if any(sample.origin not in files for sample in writer.samples(set(writer.files()) - wanted)):
            raise FileError(writer.root, f"was made from {before}; choose another output folder")
