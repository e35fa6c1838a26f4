"""Synthesises whole datasets."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from retailkit.data.classes import CLASSES, merge_classes
from retailkit.data.dataset import Dataset, open_images, open_packshots
from retailkit.data.limits import require_image_limit
from retailkit.data.sample import Sample
from retailkit.data.writer import DatasetWriter, Staged, require_same_source, require_separate
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.files import StrPath
from retailkit.imaging.images import ImageFormat
from retailkit.parallel.map import Progress, Workers, choose_workers, map_batches
from retailkit.report.sheet import save_dataset_sheet
from retailkit.store.paths import relative_path, sibling_path
from retailkit.store.results import unless_done
from retailkit.synth.backgrounds import as_backgrounds
from retailkit.synth.bank import HandBank, as_bank
from retailkit.synth.naming import output_file, output_stem
from retailkit.synth.recipe import LEVELS, Recipe, load_recipe
from retailkit.synth.worker import Task, Worker

Recipes = StrPath | Recipe | Iterable[StrPath | Recipe]


@dataclass(frozen=True)
class SynthResult:
    """`datasets` and `sheets` are by recipe name. `kept` images were up to date, and `removed` ones outdated."""

    datasets: dict[str, Path]
    sheets: dict[str, Path]
    written: int
    kept: int
    removed: int
    problems: tuple[Problem, ...]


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
    progress: Progress | None = None,
) -> SynthResult:
    """Write `out/<recipe>/<class>/…` for each recipe, with a contact sheet beside each.

    Only what is missing or outdated is made, so the same call finishes an interrupted one. Photos that cannot be read
    are returned as problems. `classes` fixes the first ids, as a project's product list does.

    With `backgrounds`, the source is packshots, each is cut out and set in a scene, and the manifest has its `box`.
    `scheduler` is the address of a Dask cluster to work on.
    """
    if copies < 1 or seed < 0 or format not in ("jpg", "png"):
        raise RetailkitError(f"expected copies from 1, a seed from 0 and jpg or png, got {copies}, {seed}, {format!r}")
    chosen = [recipe.in_scene() if backgrounds else recipe for recipe in resolve_recipes(recipes, pad)]
    folders = [Path(out) / recipe.name for recipe in chosen]
    for folder in folders:
        require_separate(Path(source), folder)
    pool = choose_workers(workers, scheduler, source, out, *filter(None, [backgrounds]))
    options = _Options(chosen, backgrounds, copies, seed, format, tuple(classes))
    job = partial(_synthesise, source, folders, options, hands, pool, progress)
    bank_hash, bank_folder = (hands.hash, hands.folder) if isinstance(hands, HandBank) else (None, hands)
    reads = [source, *filter(None, [bank_folder, backgrounds])]
    writes = [*folders, *(sibling_path(folder, "sheet.jpg") for folder in folders)]
    return unless_done(job, SynthResult, (options, bank_hash), reads, writes, again=_all_kept)


class _Options(NamedTuple):
    recipes: list[Recipe]
    backgrounds: StrPath | None
    copies: int
    seed: int
    format: ImageFormat
    classes: tuple[str, ...]


def _all_kept(result: SynthResult) -> SynthResult:
    return replace(result, written=0, kept=result.written + result.kept, removed=0)


def _synthesise(
    source: StrPath,
    folders: Sequence[Path],
    options: _Options,
    hands: StrPath | HandBank | None,
    workers: Workers,
    progress: Progress | None,
) -> SynthResult:
    chosen, backgrounds, copies, seed, format, classes = options
    dataset = open_packshots(source) if backgrounds else open_images(source)
    require_image_limit(len(dataset) * copies, folders[0], "would hold")
    bank, backdrops = as_bank(hands), as_backgrounds(backgrounds)
    stems, problems = _name_outputs(dataset, format)
    problems += [*bank.problems, *(backdrops.problems if backdrops else ())]
    places = [str(folder.absolute()) for folder in folders]
    worker = Worker(str(dataset.root.absolute()), places, chosen, bank, backdrops, copies, seed, format)
    written = kept = removed = 0
    with ExitStack() as stack:
        writers = [stack.enter_context(DatasetWriter(folder, "synth")) for folder in folders]
        wanted = {output_file(stem, copy, format) for stem in stems for copy in range(copies)}
        for writer in writers:
            _require_same_photos(writer, dataset, wanted)
        for writer, recipe in zip(writers, chosen, strict=True):
            own_order = dataset.classes if (dataset.root / CLASSES).exists() else writer.classes
            about = {
                "source": relative_path(dataset.root, writer.root),
                "hands": bank.folder and relative_path(bank.folder, writer.root),
                "seed": seed,
                "recipe": recipe.model_dump(),
            }
            if backdrops:
                about["backgrounds"] = relative_path(backdrops.folder, writer.root)
            writer.describe(about, merge_classes(classes, own_order, dataset.classes))

        tasks = [_task(sample, stem, writers, copies, format) for stem, sample in stems.items()]
        unread = set()
        for outcomes in stack.enter_context(closing(map_batches(worker, tasks, workers=workers, progress=progress))):
            batches: list[list[Staged]] = [[] for _ in writers]
            for staged, current, problem in outcomes:
                kept += current
                if problem:
                    problems.append(problem)
                    unread.add(problem.file)
                for index, item in staged:
                    batches[index].append(item)
            for writer, batch in zip(writers, batches, strict=True):
                refused = writer.commit(batch)
                written += len(batch) - len(refused)
                problems += refused
        removed = sum(_remove_outdated(writer, wanted, unread, problems) for writer in writers)
    sheets = {w.root.name: sheet for w in writers if (sheet := save_dataset_sheet(w.root, w.files()))}
    return SynthResult({folder.name: folder for folder in folders}, sheets, written, kept, removed, tuple(problems))


def resolve_recipes(recipes: Recipes, pad: bool) -> list[Recipe]:
    named: dict[str, Recipe] = {}
    for item in [recipes] if isinstance(recipes, str | os.PathLike | Recipe) else recipes:
        recipe = load_recipe(item).padded() if pad else load_recipe(item)
        if named.setdefault(recipe.name.casefold(), recipe) != recipe:
            raise RetailkitError(f"two different recipes are named {recipe.name!r}; give one another `name`")
    if not named:
        raise RetailkitError("no recipe was given; name a level or a recipe file")
    return list(named.values())


def _name_outputs(dataset: Dataset, format: str) -> tuple[dict[str, Sample], list[Problem]]:
    stems: dict[str, Sample] = {}
    problems = []
    for sample in dataset:
        if (first := stems.setdefault(output_stem(sample, format), sample)) is not sample:
            problems.append(Problem(sample.file, f"would get the same output name as {first.file}; rename one"))
    return stems, problems


def _task(sample: Sample, stem: str, writers: list[DatasetWriter], copies: int, format: str) -> Task:
    lines = {
        (index, copy): line
        for copy in range(copies)
        for index, writer in enumerate(writers)
        if (line := writer.line(output_file(stem, copy, format)))
    }
    return Task(sample.file, sample.label, dict(sample.fields), stem, lines)


def _require_same_photos(writer: DatasetWriter, dataset: Dataset, wanted: set[str]) -> None:
    """Where the earlier source is gone, these images may be all that is left of it."""
    require_same_source(writer, dataset.root)
    if (before := (writer.root / str(writer.about.get("source"))).resolve()) != dataset.root.resolve():
        files, leaving = {sample.file for sample in dataset}, writer.samples(set(writer.files()) - wanted)
        if any(sample.fields.get("origin") not in files for sample in leaving):
            raise FileError(writer.root, f"was made from {before}; choose another output folder")


def _remove_outdated(writer: DatasetWriter, wanted: set[str], unread: set[str], problems: list[Problem]) -> int:
    removed = 0
    for file in writer.files():
        if file in wanted or Sample.from_line(writer.line(file) or b"").fields.get("origin") in unread:
            continue
        if writer.remove(file):
            removed += 1
        else:
            problems.append(Problem(str(writer.root / file), "is outdated but was edited, so it stays; move it away"))
    return removed
